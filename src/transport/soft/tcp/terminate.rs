//! The payload of a Terminate message (RFC 5040, section 4.8).

use super::wire::LONGEST_HEADER;
use crate::transport::soft::{engine::ReadRequest, message::TerminateCode};
use arrayvec::ArrayVec;

const HAS_LENGTH: u16 = 0x8000;
const HAS_DDP_HEADER: u16 = 0x4000;
const HAS_READ_REQUEST: u16 = 0x2000;

/// What is known of the frame at fault, by which its sender can tell which it was.
#[derive(Default)]
pub struct Headers {
    /// With the length before it.
    pub ddp: ArrayVec<u8, LONGEST_HEADER>,
    pub read_request: Option<[u8; size_of::<ReadRequest>()]>,
}

pub fn payload(code: TerminateCode, headers: Option<&Headers>) -> Vec<u8> {
    // Nothing of a frame that has failed its CRC can be trusted.
    let headers = headers.filter(|it| !it.ddp.is_empty() && code != TerminateCode::CRC);
    let (flags, ddp, read_request) = match headers {
        None => (0, &[][..], &[][..]),
        Some(Headers {
            ddp,
            read_request: None,
        }) => (HAS_LENGTH | HAS_DDP_HEADER, &ddp[..], &[][..]),
        Some(Headers {
            ddp,
            read_request: Some(request),
        }) => (
            HAS_LENGTH | HAS_DDP_HEADER | HAS_READ_REQUEST,
            &ddp[..],
            &request[..],
        ),
    };
    [
        &code.0.to_be_bytes(),
        &flags.to_be_bytes(),
        ddp,
        read_request,
    ]
    .concat()
}
