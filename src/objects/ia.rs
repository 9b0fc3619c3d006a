//! An open interface adapter, which owns every other object.

use super::{
    Agent, Event, Handle, IaCell, Kind, activity::Ledger, cno::Cno, cr::Cr, datagram::UdPeer,
    ep::Ep, evd::Evd, handle::Handles, lending::Lending, lmr::Lmr, pz::Pz, rmr::Rmr,
    service_point::ServicePoint, srq::Srq,
};
use crate::{
    abi::*,
    adapter::Adapter,
    error::{Error, Result, ensure},
    sys::{Reactor, heap},
    table::Table,
    transport::{Cm, ConnId, Description, IaAddress, Opened, Transport, WrId},
};
use slab::Slab;
use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    thread::JoinHandle,
    time::Instant,
};

pub struct Ia<T: Transport> {
    pub handle: Handle,
    pub handles: Handles,
    pub adapter: Adapter,
    pub description: Description,
    /// Boxed, as are all addresses that C holds pointers to.
    pub address: Box<IaAddress>,
    /// Whatever `entry` must keep alive for pointers that it gave out.
    pub lent: Option<Box<dyn Any + Send>>,
    pub async_evd: Option<usize>,
    /// The async EVD of another IA, with its generation, where that is to get our events.
    pub(super) borrowed_evd: Option<(&'static IaCell<T>, Handle, u32)>,
    /// Events for it, which the event thread carries over.
    pub(super) outgoing: Vec<Event>,

    pub pzs: Slab<Pz<T>>,
    pub lmrs: Slab<Lmr<T>>,
    pub rmrs: Slab<Rmr<T>>,
    pub evds: Table<Evd<T>>,
    pub cnos: Slab<Cno>,
    pub eps: Table<Ep<T>>,
    pub srqs: Slab<Srq<T>>,
    pub service_points: Slab<ServicePoint>,
    pub crs: Slab<Cr>,
    pub ud_peers: BTreeMap<ConnId, UdPeer>,

    /// A panic has left it half changed.
    pub(super) has_failed: bool,
    pub(super) cm: Box<dyn Cm<T>>,
    pub(super) transport: T,
    pub(super) lending: Lending<T>,
    pub(super) reactor: Arc<Reactor>,
    pub(super) thread: Option<JoinHandle<()>>,
    /// The EVD or CNO whose waiter sleeps on the data descriptor.
    pub(super) leader: Option<Handle>,
    /// How many more waits are to spin without yielding.
    pub(super) unyielding_spins: u32,
    pub(super) due_agents: Vec<(Agent, Handle)>,
    pub(super) connect_deadlines: BTreeSet<(Instant, usize)>,
    pub(super) watch: super::lost_peer::Watch,
    /// Endpoints with a failed completion, which `collect` goes on to break.
    pub(super) faulted: Vec<usize>,
    pub(super) rmr_by_key: HashMap<u32, usize>,
    pub(super) ep_by_conn: HashMap<ConnId, usize>,
    pub(super) ep_by_qp_num: HashMap<u32, usize>,
    /// Above the serial number of every post to a queue that has been stopped.
    pub(super) first_serial: u64,
    pub(super) counters: [u64; DCNT_IA_ALL_COUNTERS as usize],
    pub(super) ledger: Ledger,
}

/// Fails if the process's limits leave no room for `bytes` more.
#[inline]
pub(super) fn ensure_memory(bytes: usize) -> Result<()> {
    heap::ensure_room(bytes).map_err(|error| Error::system("allocate memory", error))
}

/// Fails if `count` objects are the device's `limit`.
pub(super) fn ensure_fewer(
    count: usize,
    limit: u32,
    plural: &str,
    resource: DAT_RETURN_SUBTYPE,
) -> Result<()> {
    ensure(count < (limit as usize).min(WrId::CONTEXTS), || {
        Error::exhausted(resource).because(format_args!(
            "the adapter has its limit of {count} {plural}; free some first"
        ))
    })
}

/// Fails if `objects` is at the device's `limit`, or there is no memory for one more.
pub(super) fn ensure_room<O>(
    objects: &Slab<O>,
    limit: u32,
    plural: &str,
    resource: DAT_RETURN_SUBTYPE,
) -> Result<()> {
    ensure_fewer(objects.len(), limit, plural, resource)?;
    // The slab is about to double, and so are the transport's tables.
    let is_full = objects.len() == objects.capacity();
    ensure_memory(usize::from(is_full) * 6 * objects.len() * size_of::<O>())
}

fn indexes<O>(objects: impl Iterator<Item = (usize, O)>) -> Vec<usize> {
    objects.map(|(index, _)| index).collect()
}

impl<T: Transport> Ia<T> {
    pub(super) fn new(
        adapter: &Adapter,
        opened: Opened<T>,
        reactor: Arc<Reactor>,
        mut handles: Handles,
        cell: &'static IaCell<T>,
    ) -> Self {
        Self {
            handle: handles.issue(Kind::Ia, 0),
            handles,
            adapter: adapter.clone(),
            address: Box::new(opened.cm.addressing().local(0)),
            description: opened.description,
            lent: None,
            async_evd: None,
            borrowed_evd: None,
            outgoing: Vec::new(),
            pzs: Slab::new(),
            lmrs: Slab::new(),
            rmrs: Slab::new(),
            evds: Table::default(),
            cnos: Slab::new(),
            eps: Table::default(),
            srqs: Slab::new(),
            service_points: Slab::new(),
            crs: Slab::new(),
            ud_peers: BTreeMap::new(),
            has_failed: false,
            cm: opened.cm,
            transport: opened.transport,
            lending: Lending::new(cell),
            reactor,
            thread: None,
            leader: None,
            unyielding_spins: 0,
            due_agents: Vec::new(),
            connect_deadlines: BTreeSet::new(),
            watch: super::lost_peer::Watch::new(),
            faulted: Vec::new(),
            rmr_by_key: HashMap::new(),
            ep_by_conn: HashMap::new(),
            ep_by_qp_num: HashMap::new(),
            first_serial: 0,
            counters: [0; _],
            ledger: Ledger::new(),
        }
    }

    /// Whether anything is left that the consumer made. Endpoints, regions and shared queues
    /// imply a PZ, and service points an EVD.
    pub(super) fn has_consumer_objects(&self) -> bool {
        !self.pzs.is_empty()
            || !self.cnos.is_empty()
            || self
                .evds
                .iter()
                .any(|(_, evd)| !evd.made_by_open || evd.has_waiter())
    }

    /// Users before what they use.
    pub(super) fn destroy_everything(&mut self) {
        self.recall_lanes();
        self.destroy_each(
            indexes(self.service_points.iter()),
            Self::destroy_service_point,
        );
        self.destroy_each(indexes(self.crs.iter()), Self::refuse_cr);
        self.destroy_each(indexes(self.eps.iter()), Self::destroy_ep);
        self.destroy_each(indexes(self.srqs.iter()), Self::destroy_srq);
        self.destroy_each(indexes(self.rmrs.iter()), Self::destroy_rmr);
        self.destroy_each(indexes(self.lmrs.iter()), Self::destroy_lmr);
        self.destroy_each(indexes(self.pzs.iter()), Self::destroy_pz);
        self.destroy_each(indexes(self.evds.iter()), Self::destroy_evd);
        self.destroy_each(indexes(self.cnos.iter()), Self::destroy_cno);
        self.handles.retire(self.handle);
    }

    fn destroy_each(&mut self, indexes: Vec<usize>, destroy: fn(&mut Self, usize)) {
        indexes.into_iter().for_each(|index| destroy(self, index));
    }
}
