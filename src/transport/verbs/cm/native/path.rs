//! This port's side of a connection, and the queue pair's attributes that follow from both sides.

use crate::{
    error::{Error, Result},
    host::{self, VerbsPort},
    settings::number,
    transport::{
        IaAddress, QpType, ReadDepths,
        native::{Extension, Peer, Terms},
        verbs::{
            datagram::{GlobalRoute, Route, transition},
            device::Device,
            qp::{Transition, to_init},
        },
    },
};
use rdma_sys::{ibv_mtu, ibv_qp_attr_mask as Mask, ibv_qp_state::*};
use std::net::Ipv6Addr;

const GID_VARIABLE: &str = "DAPL_IB_GID_INDEX";
/// The reference starts every connection here, and does not say so.
const FIXED_PSN: u32 = 1;
const FULL_MEMBER: u16 = 0x8000;

/// An entry of the port's table.
#[derive(Clone, Copy)]
pub struct Gid {
    index: u8,
    pub raw: [u8; 16],
}

/// The variables have the reference's names and defaults.
pub struct Path {
    port_num: u8,
    /// 0 on RoCE.
    pub lid: u16,
    /// For the reference, which always uses its first.
    pub first_gid: Gid,
    /// For our own peers.
    pub best_gid: Gid,
    /// An `ibv_mtu`, as is the next.
    pub mtu: u8,
    mtu_of_old_peers: u8,
    is_global: bool,
    service_level: u8,
    hop_limit: u8,
    traffic_class: u8,
    pkey_index: u16,
    ack_timer: u8,
    ack_retries: u8,
    rnr_retries: u8,
}

fn is_ipv4(gid: [u8; 16]) -> bool {
    Ipv6Addr::from(gid).to_ipv4_mapped().is_some()
}

fn gid_at(device: &Device, index: u8) -> Result<Gid> {
    let raw = device.gid_at(index).ok();
    let raw = raw.filter(|raw| raw[8..] != [0; 8]).ok_or_else(|| {
        Error::unusable(format_args!(
            "port {} of {device} has no GID {index}; set {GID_VARIABLE} to one that \
             `ibv_devinfo -v` lists",
            device.port_num
        ))
    })?;
    Ok(Gid { index, raw })
}

fn pkey_index(device: &Device) -> u16 {
    let Some(wanted) = number("DAPL_IB_PKEY", 0..=0xffff).filter(|&key| key != 0) else {
        return 0;
    };
    let position = |wanted| device.pkeys().position(|key| key == wanted);
    let found = position(wanted as u16).or_else(|| position(wanted as u16 ^ FULL_MEMBER));
    if found.is_none() {
        log::warn!(
            "DAPL_IB_PKEY: the port of {device} is not in partition {wanted:#x}; the default is used"
        );
    }
    found.unwrap_or(0) as u16
}

/// The depths for an endpoint that has `asked` for these.
pub fn agreed_reads(asked: ReadDepths, theirs: &Terms) -> ReadDepths {
    let theirs = theirs.reads_in.map(u32::from);
    ReadDepths {
        // The reference's ucm bounds its reads by its own depth, and not by ours.
        inbound: asked.inbound.max(theirs.unwrap_or(0)),
        outbound: asked.outbound.min(theirs.unwrap_or(u32::MAX)).max(1),
    }
}

impl Path {
    pub fn new(device: &Device, place: &VerbsPort) -> Result<Self> {
        let byte = |name, most, usual| number(name, 0..=most).unwrap_or(usual) as u8;
        let is_roce = device.is_ethernet();
        let given = number(GID_VARIABLE, 0..=255).map(|index| index as u8);
        let best = given.or_else(|| is_roce.then(|| host::best_gid_index(place))?);
        let best_gid = gid_at(device, best.unwrap_or(0))?;
        let active_mtu = device.port.active_mtu.clamp(1, 5) as u8;
        let given_mtu = number("DAPL_IB_MTU", 256..=4096).map(|bytes| (bytes / 128).ilog2() as u8);
        Ok(Self {
            port_num: device.port_num,
            lid: if is_roce { 0 } else { device.port.lid },
            first_gid: gid_at(device, given.unwrap_or(0)).unwrap_or(best_gid),
            best_gid,
            mtu: given_mtu.unwrap_or(active_mtu).min(active_mtu),
            mtu_of_old_peers: given_mtu.unwrap_or(ibv_mtu::IBV_MTU_2048 as u8),
            is_global: is_roce || device.requires_grh() || byte("DAPL_GLOBAL_ROUTING", 1, 0) == 1,
            service_level: byte("DAPL_IB_SL", 15, 0),
            hop_limit: byte("DAPL_HOP_LIMIT", 255, 255),
            traffic_class: byte("DAPL_TCLASS", 255, 0),
            pkey_index: pkey_index(device),
            ack_timer: byte("DAPL_ACK_TIMER", 31, 20).max(device.attributes.local_ca_ack_delay),
            ack_retries: byte("DAPL_ACK_RETRY", 7, 7)
                .min(7 - u8::from(device.quirks.seven_retries_never_end)),
            rnr_retries: byte("DAPL_RNR_RETRY", 7, 7),
        })
    }

    /// Those of the adapter at `address`, before an endpoint's are filled in.
    pub fn terms(&self, address: &IaAddress) -> Terms {
        Terms {
            lid: self.lid,
            gid: self.first_gid.raw,
            qp_num: 0,
            qp_type: QpType::Rc,
            reads_in: None,
            mtu: Some(self.mtu),
            extension: Some(Extension {
                is_active: false,
                psn: FIXED_PSN,
                gid: self.best_gid.raw,
                address: *address.bytes(),
            }),
        }
    }

    pub fn mtu_with(&self, theirs: &Terms) -> u8 {
        self.mtu.min(theirs.mtu.unwrap_or(self.mtu_of_old_peers))
    }

    fn route(&self, lid: u16, gids: Option<(Gid, [u8; 16])>) -> Route {
        Route {
            port_num: self.port_num,
            lid,
            service_level: self.service_level,
            global: gids.map(|(source, gid)| GlobalRoute {
                gid,
                source_index: source.index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
            }),
        }
    }

    /// Both sides come to the same pair of GIDs.
    pub fn route_to_endpoint(&self, theirs: &Terms) -> Route {
        let best = theirs.extension.map(|it| (self.best_gid, it.gid));
        let best = best.filter(|&(own, gid)| is_ipv4(own.raw) == is_ipv4(gid));
        let gids = best.unwrap_or((self.first_gid, theirs.gid));
        self.route(theirs.lid, self.is_global.then_some(gids))
    }

    pub fn route_to_adapter(&self, peer: Peer) -> Route {
        self.route(
            peer.lid,
            (peer.lid == 0).then_some((self.best_gid, peer.gid)),
        )
    }

    pub fn to_init(&self, device: &Device) -> Transition {
        to_init(device, self.pkey_index)
    }

    /// To RTR and RTS, but for what `Verbs::make_ready` fills in.
    pub fn to_ready(&self, ours: &Terms, theirs: &Terms) -> [Transition; 2] {
        let both = ours.extension.zip(theirs.extension);
        let psns = both.map_or((FIXED_PSN, FIXED_PSN), |(own, peer)| (own.psn, peer.psn));
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let inbound = Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let (mut rtr, rtr_mask) = transition(IBV_QPS_RTR, path | inbound | Mask::IBV_QP_RQ_PSN);
        rtr.ah_attr = self.route_to_endpoint(theirs).attributes();
        (rtr.path_mtu, rtr.dest_qp_num) = (self.mtu_with(theirs).into(), theirs.qp_num);
        rtr.rq_psn = psns.1;

        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let outbound = Mask::IBV_QP_MAX_QP_RD_ATOMIC | Mask::IBV_QP_SQ_PSN;
        let (mut rts, rts_mask) = transition(IBV_QPS_RTS, retries | outbound);
        (rts.timeout, rts.retry_cnt) = (self.ack_timer, self.ack_retries);
        (rts.rnr_retry, rts.sq_psn) = (self.rnr_retries, psns.0);
        [(rtr, rtr_mask), (rts, rts_mask)]
    }
}
