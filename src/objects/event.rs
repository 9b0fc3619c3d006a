//! Events as they wait in an EVD.

use super::Handle;
use crate::{
    abi::*,
    transport::{ConnId, Opcode, QpType},
};

/// Its own tag keeps a copy in whole words.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Event {
    Dto(DtoCompletion),
    Bind {
        rmr: Handle,
        cookie: u64,
        status: DAT_DTO_COMPLETION_STATUS,
    },
    Cr {
        /// Even a reserved one, which its request uses up: dapltest compares it.
        service_point: Handle,
        qualifier: u64,
        cr: Handle,
        qp_type: QpType,
    },
    Connection {
        ep: Handle,
        number: DAT_EVENT_NUMBER,
        /// The address and length of bytes that the endpoint keeps.
        private_data: (usize, u32),
    },
    /// The end of a UD handshake. The rest is in `Ia::ud_peers`, unless that has been freed.
    Handshake {
        ep: Handle,
        number: DAT_EVENT_NUMBER,
        conn: ConnId,
    },
    Async {
        number: DAT_EVENT_NUMBER,
        subject: Handle,
        reason: u32,
    },
    Software(usize),
}

#[derive(Clone, Copy)]
pub struct DtoCompletion {
    pub ep: Handle,
    pub cookie: u64,
    pub status: DAT_DTO_COMPLETION_STATUS,
    pub length: u32,
    pub operation: Operation,
    /// The immediate data, or the key that was invalidated.
    pub extra: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    Send = DAT_DTO_SEND as u8,
    Write = DAT_DTO_RDMA_WRITE as u8,
    Read = DAT_DTO_RDMA_READ as u8,
    Receive = DAT_DTO_RECEIVE as u8,
    ReceiveWithInvalidate = DAT_DTO_RECEIVE_WITH_INVALIDATE as u8,
    Bind = DAT_DTO_BIND_MW as u8,
    WriteWithImmediate = DAT_IB_DTO_RDMA_WRITE_IMMED as u8,
    ReceiveOfWrite = DAT_IB_DTO_RECV_IMMED as u8,
    FetchAndAdd = DAT_IB_DTO_FETCH_ADD as u8,
    CompareAndSwap = DAT_IB_DTO_CMP_SWAP as u8,
    ReceiveWithImmediate = DAT_IB_DTO_RECV_MSG_IMMED as u8,
    SendDatagram = DAT_IB_DTO_SEND_UD as u8,
    ReceiveDatagram = DAT_IB_DTO_RECV_UD as u8,
}

impl Operation {
    #[inline(always)]
    pub(super) fn of(opcode: &Opcode) -> Self {
        match opcode {
            Opcode::Send | Opcode::SendAndInvalidate(_) => Self::Send,
            Opcode::Datagram(_) => Self::SendDatagram,
            Opcode::Write(_) => Self::Write,
            Opcode::WriteWithImmediate(..) => Self::WriteWithImmediate,
            Opcode::Read(_) => Self::Read,
            Opcode::FetchAndAdd(..) => Self::FetchAndAdd,
            Opcode::CompareAndSwap { .. } => Self::CompareAndSwap,
        }
    }

    /// Every device has it, and its event is DAT's own.
    #[inline(always)]
    pub(super) fn is_ordinary_request(self) -> bool {
        matches!(self, Self::Send | Self::Write | Self::Read)
    }

    pub(super) fn writes_local_memory(self) -> bool {
        !matches!(
            self,
            Self::Send | Self::SendDatagram | Self::Write | Self::WriteWithImmediate | Self::Bind
        )
    }

    pub(super) fn is_receive(self) -> bool {
        use Operation::*;
        matches!(
            self,
            Receive
                | ReceiveWithInvalidate
                | ReceiveOfWrite
                | ReceiveWithImmediate
                | ReceiveDatagram
        )
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Send | Self::SendDatagram => "send",
            Self::Write => "RDMA write",
            Self::WriteWithImmediate => "RDMA write with immediate",
            Self::Read => "RDMA read",
            Self::Bind => "RMR bind",
            Self::FetchAndAdd => "fetch-and-add",
            Self::CompareAndSwap => "compare-and-swap",
            _ => "receive",
        }
    }
}
