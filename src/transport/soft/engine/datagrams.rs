//! Datagrams on a link. Each is a send that starts with the number of the queue pair that it is for.

use super::{Common, Deferred, Receives, resolve};
use crate::{
    abi::*,
    transport::{
        Access, GRH_BYTES, Wc,
        soft::{
            message::{Frame, TerminateCode},
            shared_segment::SharedSegment,
            span::{Span, scatter},
        },
    },
};

/// Programs size their buffers by it, and expect one of InfiniBand's.
pub const MTU: u32 = 4096;
const QP_NUM_BYTES: usize = size_of::<u32>();

/// Holds a datagram until all of it has come, so that a slow peer holds no receive.
pub struct Staging {
    bytes: [u8; QP_NUM_BYTES + MTU as usize],
    /// The peer has freed its address handle, which it says with an empty send.
    pub is_released: bool,
}

/// The send that carries `length` bytes to `qp_num`, as far as it is known without them.
pub fn datagram_head(qp_num: u32, length: u32) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(QP_NUM_BYTES + length as usize);
    bytes.extend(qp_num.to_be_bytes());
    bytes
}

impl Staging {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            bytes: [0; _],
            is_released: false,
        })
    }

    /// Where `frame`'s payload goes from byte `done` on.
    pub fn target(&mut self, frame: &Frame, done: u32) -> Result<Span, TerminateCode> {
        let start = frame.address as usize;
        let range = start + done as usize..start + frame.length as usize;
        let rest = self.bytes.get_mut(range).ok_or(TerminateCode::TOO_LONG)?;
        // SAFETY: the link fills the span before it calls us again, and we outlive that.
        Ok(unsafe { Span::new(rest.as_mut_ptr().expose_provenance(), rest.len()) })
    }

    /// Gives the send of `length` bytes to its queue pair's oldest receive, if there is one.
    #[cold]
    pub fn deliver(&mut self, length: u32, solicited: bool, link: usize, common: &mut Common) {
        let Some((qp_num, data)) = self.bytes[..length as usize].split_first_chunk() else {
            if !std::mem::replace(&mut self.is_released, true) {
                common.deferred.push(Deferred::Released(link));
            }
            return;
        };
        let Some(receives) = common.ud_qps.get_mut(&u32::from_be_bytes(*qp_num)) else {
            return;
        };
        let Some(status) = place(data, receives, &common.shared_segment) else {
            return;
        };
        if let Some(wr_id) = receives.pop() {
            common.wcs.push(Wc {
                length: GRH_BYTES + data.len() as u32,
                solicited,
                ..Wc::new(wr_id, status)
            });
        }
    }
}

fn place(
    data: &[u8],
    receives: &Receives,
    segment: &SharedSegment,
) -> Option<DAT_DTO_COMPLETION_STATUS> {
    let ((receive, segments), length) = (receives.oldest()?, data.len() as u32);
    if GRH_BYTES + length > receive.capacity {
        return Some(DAT_DTO_ERR_LOCAL_LENGTH);
    }
    // SAFETY: `data` outlives the copy.
    let fill = scatter(unsafe { Span::reading(data) }, false);
    let permit = (receives.scope, Access::LOCAL_WRITE);
    let placed = resolve(
        segment.memory(),
        permit,
        segments,
        (GRH_BYTES, length),
        fill,
    );
    Some(placed.map_or(DAT_DTO_ERR_LOCAL_PROTECTION, |()| DAT_DTO_SUCCESS))
}
