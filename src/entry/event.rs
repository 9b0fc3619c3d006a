//! Writing an event into either API's `DAT_EVENT`.

use super::argument::{Unaligned, address_for_c, for_c, ia_for_c};
use crate::{
    abi::*,
    objects::{DtoCompletion, Event, Ia, Operation},
    transport::{ConnId, QpType, Transport},
};
use std::ptr;

pub trait CEvent {
    fn set_dto_completion(&mut self, completion: &DtoCompletion);
    fn set_other(&mut self, number: DAT_EVENT_NUMBER, data: DAT_EVENT_DATA);
    fn set_evd(&mut self, evd: DAT_EVD_HANDLE);
    /// DAT 1.2 has no extensions.
    fn set_extension_data(&mut self, _data: DAT_IB_EXTENSION_EVENT_DATA) {}
    /// The pointer of a software event.
    fn software_pointer(&self) -> Option<usize>;

    #[inline(always)]
    fn set_completion(&mut self, evd: DAT_EVD_HANDLE, completion: DtoCompletion) {
        self.set_evd(evd);
        self.set_dto_completion(&completion);
    }

    #[inline(always)]
    fn set<T: Transport>(&mut self, ia: &Ia<T>, evd: DAT_EVD_HANDLE, event: Event) {
        self.set_evd(evd);
        match event {
            Event::Dto(completion) => self.set_dto_completion(&completion),
            other => {
                let (number, data) = convert(ia, other);
                self.set_other(number, data);
                if let Some(data) = handshake_data(ia, other) {
                    self.set_extension_data(data);
                }
            }
        }
    }
}

/// What both APIs' events have in the same place.
macro_rules! common_fields {
    () => {
        #[inline(always)]
        fn set_evd(&mut self, evd: DAT_EVD_HANDLE) {
            self.0.evd_handle = evd;
        }

        fn software_pointer(&self) -> Option<usize> {
            // SAFETY: a pointer is valid whatever its bits.
            let pointer = || unsafe { self.0.event_data.software_event_data.pointer };
            (self.0.event_number == DAT_SOFTWARE_EVENT).then(|| pointer().expose_provenance())
        }
    };
}

impl CEvent for Unaligned<DAT_EVENT> {
    common_fields!();

    #[inline(always)]
    fn set_dto_completion(&mut self, completion: &DtoCompletion) {
        self.0.event_number = DAT_DTO_COMPLETION_EVENT;
        self.0.event_data.dto_completion_event_data = DAT_DTO_COMPLETION_EVENT_DATA {
            ep_handle: for_c(completion.ep),
            user_cookie: DAT_CONTEXT {
                as_64: completion.cookie,
            },
            status: completion.status,
            transfered_length: completion.length,
            operation: completion.operation as u32,
            rmr_context: completion.extra,
        };
        if completion.operation as u32 >= DAT_DTO_EXTENSION_BASE {
            set_extension(
                self,
                completion.operation,
                completion.status,
                completion.extra,
            );
        }
    }

    fn set_other(&mut self, number: DAT_EVENT_NUMBER, data: DAT_EVENT_DATA) {
        (self.0.event_number, self.0.event_data) = (number, data);
    }

    fn set_extension_data(&mut self, data: DAT_IB_EXTENSION_EVENT_DATA) {
        const { assert!(size_of::<DAT_IB_EXTENSION_EVENT_DATA>() <= size_of::<[u64; 8]>()) };
        let place = (&raw mut self.0.event_extension_data).cast::<DAT_IB_EXTENSION_EVENT_DATA>();
        // SAFETY: it fits.
        unsafe { place.write_unaligned(data) };
    }
}

#[inline(never)]
fn set_extension(
    event: &mut Unaligned<DAT_EVENT>,
    operation: Operation,
    status: DAT_DTO_COMPLETION_STATUS,
    immediate: u32,
) {
    event.0.event_number = DAT_IB_DTO_EVENT;
    event.0.event_data.dto_completion_event_data.rmr_context = 0;
    let kind = match operation {
        Operation::FetchAndAdd => DAT_IB_FETCH_AND_ADD,
        Operation::CompareAndSwap => DAT_IB_CMP_AND_SWAP,
        Operation::ReceiveOfWrite => DAT_IB_RDMA_WRITE_IMMED_DATA,
        Operation::ReceiveWithImmediate => DAT_IB_RECV_IMMED_DATA,
        Operation::SendDatagram => DAT_IB_UD_SEND,
        Operation::ReceiveDatagram => DAT_IB_UD_RECV,
        _ => DAT_IB_RDMA_WRITE_IMMED,
    };
    let mut data = extension_data(kind, status == DAT_DTO_SUCCESS);
    data.val.immed = DAT_IB_IMMED_DATA { data: immediate };
    event.set_extension_data(data);
}

fn extension_data(kind: DAT_IB_EXT_TYPE, is_success: bool) -> DAT_IB_EXTENSION_EVENT_DATA {
    DAT_IB_EXTENSION_EVENT_DATA {
        r#type: kind,
        status: if is_success {
            DAT_OP_SUCCESS
        } else {
            DAT_IB_OP_ERR
        },
        // SAFETY: integers and pointers are valid when zeroed.
        ..unsafe { std::mem::zeroed() }
    }
}

/// What the events of a UD handshake add.
#[inline(never)]
fn handshake_data<T: Transport>(ia: &Ia<T>, event: Event) -> Option<DAT_IB_EXTENSION_EVENT_DATA> {
    let (number, ConnId(name)) = match event {
        Event::Cr {
            qp_type: QpType::Ud,
            ..
        } => return Some(extension_data(DAT_IB_UD_CONNECT_REQUEST, true)),
        Event::Handshake { number, conn, .. } => (number, conn),
        _ => return None,
    };
    let peer = ia.ud_peers.get(&ConnId(name));
    let is_established = number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
    let kind = match number {
        DAT_IB_UD_CONNECTION_REJECT_EVENT => DAT_IB_UD_CONNECT_REJECT,
        _ if !is_established => DAT_IB_UD_CONNECT_ERROR,
        _ if peer.is_some_and(|peer| peer.is_passive) => DAT_IB_UD_PASSIVE_REMOTE_AH,
        _ => DAT_IB_UD_REMOTE_AH,
    };
    let mut data = extension_data(kind, is_established);
    data.context.as_64 = peer.map_or(0, |_| name);
    if let Some(peer) = peer.filter(|_| is_established) {
        data.anonymous.remote_ah = DAT_IB_ADDR_HANDLE {
            ah: ptr::without_provenance_mut(name as usize),
            qpn: peer.qp_num,
            // SAFETY: it is plain data of this size.
            ia_addr: unsafe {
                std::mem::transmute::<[u8; 28], DAT_SOCK_ADDR6>(*peer.address.bytes())
            },
        };
    }
    Some(data)
}

impl CEvent for Unaligned<v1::DAT_EVENT> {
    common_fields!();

    #[inline(always)]
    fn set_dto_completion(&mut self, completion: &DtoCompletion) {
        self.0.event_number = DAT_DTO_COMPLETION_EVENT;
        self.0.event_data.dto_completion_event_data = v1::DAT_DTO_COMPLETION_EVENT_DATA {
            ep_handle: for_c(completion.ep),
            user_cookie: DAT_CONTEXT {
                as_64: completion.cookie,
            },
            status: completion.status,
            transfered_length: completion.length.into(),
        };
    }

    fn set_other(&mut self, number: DAT_EVENT_NUMBER, data: DAT_EVENT_DATA) {
        self.0.event_number = number;
        // SAFETY: but for transfers, each member of 1.2's union is the start of 2.0's.
        self.0.event_data = unsafe { std::mem::transmute_copy(&data) };
    }
}

#[inline(never)]
fn convert<T: Transport>(ia: &Ia<T>, event: Event) -> (DAT_EVENT_NUMBER, DAT_EVENT_DATA) {
    // SAFETY: integers and pointers are valid when zeroed.
    let mut data: DAT_EVENT_DATA = unsafe { std::mem::zeroed() };
    let number = match event {
        Event::Dto(_) => DAT_DTO_COMPLETION_EVENT,
        Event::Bind {
            rmr,
            cookie,
            status,
        } => {
            data.rmr_completion_event_data = DAT_RMR_BIND_COMPLETION_EVENT_DATA {
                rmr_handle: for_c(rmr),
                user_cookie: DAT_CONTEXT { as_64: cookie },
                status,
            };
            DAT_RMR_BIND_COMPLETION_EVENT
        }
        Event::Cr {
            service_point,
            qualifier,
            cr,
            qp_type,
        } => {
            data.cr_arrival_event_data = DAT_CR_ARRIVAL_EVENT_DATA {
                sp_handle: DAT_SP_HANDLE {
                    psp_handle: for_c(service_point),
                },
                local_ia_address_ptr: address_for_c(&ia.address),
                conn_qual: qualifier,
                cr_handle: for_c(cr),
                truncate_flag: DAT_FALSE,
            };
            match qp_type {
                QpType::Rc => DAT_CONNECTION_REQUEST_EVENT,
                QpType::Ud => DAT_IB_UD_CONNECTION_REQUEST_EVENT,
            }
        }
        Event::Connection {
            ep,
            number,
            private_data: (address, length),
        } => {
            data.connect_event_data = DAT_CONNECTION_EVENT_DATA {
                ep_handle: for_c(ep),
                private_data_size: length as DAT_COUNT,
                private_data: ptr::with_exposed_provenance_mut(address),
            };
            number
        }
        Event::Handshake { ep, number, conn } => {
            let peer = ia.ud_peers.get(&conn);
            let private_data = peer.map_or(&[][..], |peer| &peer.private_data);
            data.connect_event_data = DAT_CONNECTION_EVENT_DATA {
                ep_handle: for_c(ep),
                private_data_size: private_data.len() as DAT_COUNT,
                private_data: match private_data {
                    [] => ptr::null_mut(),
                    bytes => bytes.as_ptr().cast_mut().cast(),
                },
            };
            number
        }
        Event::Async {
            number,
            subject,
            reason,
        } => {
            data.asynch_error_event_data = DAT_ASYNCH_ERROR_EVENT_DATA {
                dat_handle: if ptr::eq(subject, ia.handle) {
                    ia_for_c(ia)
                } else {
                    for_c(subject)
                },
                reason: reason as DAT_COUNT,
            };
            number
        }
        Event::Software(pointer) => {
            data.software_event_data.pointer = ptr::with_exposed_provenance_mut(pointer);
            DAT_SOFTWARE_EVENT
        }
    };
    (number, data)
}
