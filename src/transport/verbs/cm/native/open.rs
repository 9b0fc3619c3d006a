//! Opening an scm or ucm adapter.

use super::{
    NativeCm, UCM_TOKEN,
    cm_qp::CmQp,
    path::Path,
    scm::Scm,
    ucm::{Ucm, queue_depth},
};
use crate::{
    abi::DAT_RESOURCE_TEP,
    adapter::{Api, Wire},
    error::{Error, Result},
    host::VerbsPort,
    rank,
    sys::{Reactor, Readiness, Timers, seeded_random},
    transport::{
        Addressing, CM_TOKEN, CmDescription, IaAddress, Opened,
        native::{Machine, NativeAddressing, PRIVATE_DATA, Peer, Timing, job_size},
        verbs::{
            Verbs,
            device::{Device, opening_failed},
        },
    },
};
use rand_chacha::rand_core::RngCore;
use slab::Slab;
use std::{collections::BTreeMap, net::Ipv6Addr, sync::Arc, time::Instant};

/// Returns it with the adapter's address.
fn start_ucm(
    verbs: &Verbs,
    path: &Arc<Path>,
    (place, api): (&VerbsPort, Api),
    seed: u64,
) -> Result<(Ucm, IaAddress)> {
    let (device, reactor, ranks) = (&verbs.device, &verbs.reactor, job_size());
    let qp = CmQp::new(device, path.to_init(device), queue_depth(ranks))
        .map_err(|error| device.refused("ucm's queue pair", DAT_RESOURCE_TEP, error))?;
    let own = Peer::new(path.lid, path.best_gid.raw, qp.qp_num());
    let own = own.ok_or_else(|| no_lid(place))?;
    let must_be_ipv4 = api == Api::Dat1 || rank::in_open_mpi_job().is_some();
    let address = own.address(must_be_ipv4, path.first_gid.raw, place.address.ip());
    let (terms, timing) = (path.terms(&address), Timing::from_environment(ranks));
    let machine = Machine::new(qp.qp_num(), terms, timing, seed, Instant::now());
    (reactor
        .control()
        .add(qp.descriptor(), CM_TOKEN | UCM_TOKEN, Readiness::IN))
    .map_err(|error| opening_failed("watch the device", error))?;
    Ok((
        Ucm::new(machine, qp, path.clone(), reactor.clone()),
        address,
    ))
}

fn no_lid(place: &VerbsPort) -> Error {
    Error::unusable(format_args!(
        "port {} of {} has no LID; check the subnet manager with `sminfo`",
        place.port, place.device
    ))
}

pub fn open(
    wire: Wire,
    place: VerbsPort,
    api: Api,
    reactor: Arc<Reactor>,
) -> Result<Opened<Verbs>> {
    let device = Device::open(place.device.clone(), place.port)?;
    let path = Arc::new(Path::new(&device, &place)?);
    if path.lid == 0 && !device.is_ethernet() {
        return Err(no_lid(&place));
    }
    // ucm finds a peer on InfiniBand by its LID alone.
    let wire = if device.requires_grh() {
        Wire::Scm
    } else {
        wire
    };
    // The reference's names and defaults.
    let (provider_name, inline_bytes) = match wire {
        Wire::Ucm => ("UCM", 64),
        _ => ("SCM", 200),
    };
    let to_init = path.to_init(&device);
    let verbs = Verbs::new(device, to_init, inline_bytes, reactor.clone())?;
    let mut random = seeded_random().map_err(|error| Error::system("seed a generator", error))?;
    let ucm =
        (wire == Wire::Ucm).then(|| start_ucm(&verbs, &path, (&place, api), random.next_u64()));
    let (ucm, address) = ucm.transpose()?.unzip();
    let addressing = NativeAddressing {
        ip: place.address,
        ucm: address,
    };
    let (terms, title) = (
        path.terms(&addressing.local(0)),
        format!("{} port {}", place.device, place.port),
    );
    let cm = CmDescription {
        provider_name,
        interface: title.clone(),
        connect_data: PRIVATE_DATA,
        accept_data: PRIVATE_DATA,
        reject_data: PRIVATE_DATA,
        datagrams: api == Api::Dat2,
    };
    let mut description = verbs.device.describe(&verbs.tuning, cm);
    description.mtu = 128 << path.mtu;
    description.attributes.extend([
        ("DAPL_GID", Ipv6Addr::from(path.best_gid.raw).to_string()),
        ("DAPL_SCM_ADDRESS", place.address.ip().to_string()),
    ]);
    Ok(Opened {
        description,
        transport: verbs,
        cm: Box::new(NativeCm {
            path,
            terms,
            addressing,
            place: title,
            is_rank: rank::in_job().is_some(),
            scm: Scm::new(place.address, place.interface, terms, reactor.clone()),
            ucm,
            listeners: Slab::new(),
            last_picked_port: 0,
            requests: BTreeMap::new(),
            connections: BTreeMap::new(),
            timers: Timers::new(reactor),
            random,
        }),
    })
}
