//! The IB extensions: immediate data, atomics, datagrams and counters.

use super::{
    argument::{Argument, Cookie, In, Out, Raw},
    ia,
    post::{post_slow, start_of, write_target},
    shim::run_call,
    triplet::Segments,
};
use crate::{
    abi::*,
    adapter::Api,
    error::{Error, Result, ensure},
    objects::{Kind, counter_name},
    transport::{ConnId, Destination, Opcode, Transport},
};
use std::{
    ffi::{c_int, c_void},
    io::Write,
};

unsafe extern "C" {
    pub fn daplrs_extended_op(
        handle: DAT_HANDLE,
        op: DAT_EXTENDED_OP,
        arguments: va_list,
    ) -> DAT_RETURN;
    fn daplrs_next_int(arguments: *mut c_void) -> c_int;
    fn daplrs_next_u64(arguments: *mut c_void) -> u64;
    fn daplrs_next_cookie(arguments: *mut c_void) -> u64;
    fn daplrs_next_pointer(arguments: *mut c_void) -> *mut c_void;
}

/// A `va_list`. Each operation reads the types that its macro in the header passes, in order.
pub struct VaList(pub *mut c_void);

impl VaList {
    fn int(&mut self) -> c_int {
        // SAFETY: see the type.
        unsafe { daplrs_next_int(self.0) }
    }

    pub fn word(&mut self) -> u64 {
        // SAFETY: see the type.
        unsafe { daplrs_next_u64(self.0) }
    }

    fn cookie(&mut self) -> Cookie {
        // SAFETY: see the type.
        Cookie(unsafe { daplrs_next_cookie(self.0) })
    }

    pub fn pointer<P>(&mut self) -> *mut P {
        // SAFETY: see the type.
        unsafe { daplrs_next_pointer(self.0) }.cast()
    }

    fn input<P>(&mut self) -> In<P> {
        // SAFETY: it comes straight from C.
        unsafe { In::from_c(self.pointer()) }
    }
}

type Dispatch = fn(Raw, DAT_IB_OP, &mut VaList) -> Result<()>;

/// What a table keeps in its `extension` field, for the C function knows no transport.
pub fn dispatcher<T: Transport>() -> DAT_PVOID {
    dispatch::<T> as Dispatch as DAT_PVOID
}

/// Carries out any operation on a handle.
///
/// # Safety
/// The call came from C through one of our tables.
pub unsafe fn operate(handle: DAT_HANDLE, op: DAT_EXTENDED_OP, mut rest: VaList) -> DAT_RETURN {
    run_call("dat_extension_op", Api::Dat2, || {
        ensure(handle.addr() >= 4096, || {
            Error::bad_handle(DAT_INVALID_HANDLE1)
        })?;
        // SAFETY: the handle led the caller to one of our tables, which holds a `Dispatch`.
        let dispatch = unsafe {
            std::mem::transmute::<DAT_PVOID, Dispatch>(
                (**handle.cast::<*const DAT_PROVIDER>()).extension,
            )
        };
        // SAFETY: it comes straight from C.
        dispatch(unsafe { Raw::from_c(handle) }, op as DAT_IB_OP, &mut rest)
    })
}

fn dispatch<T: Transport>(handle: Raw, op: DAT_IB_OP, rest: &mut VaList) -> Result<()> {
    match op {
        DAT_IB_RDMA_WRITE_IMMED_OP => {
            let segments = Segments(rest.int(), rest.input::<DAT_LMR_TRIPLET>());
            let (cookie, remote) = (rest.cookie(), rest.input::<DAT_RMR_TRIPLET>());
            let (immediate, flags) = (rest.int() as u32, rest.int() as u32);
            post_slow::<T>(
                (handle, Kind::Ep),
                segments,
                (cookie, flags),
                |ia, ep, dto| {
                    let remote = write_target(&dto, remote.range(5)?)?;
                    ia.post_request_slow(ep, Opcode::WriteWithImmediate(remote, immediate), dto)
                },
            )
        }
        DAT_IB_FETCH_AND_ADD_OP | DAT_IB_CMP_AND_SWAP_OP => {
            let operand = rest.word();
            let swap = (op == DAT_IB_CMP_AND_SWAP_OP).then(|| rest.word());
            let (local, cookie) = (rest.input::<DAT_LMR_TRIPLET>(), rest.cookie());
            let (remote, flags) = (rest.input::<DAT_RMR_TRIPLET>(), rest.int() as u32);
            post_slow::<T>(
                (handle, Kind::Ep),
                Segments(1, local),
                (cookie, flags),
                |ia, ep, dto| {
                    let remote = start_of(remote.range(5)?);
                    let opcode = match swap {
                        Some(swap) => Opcode::CompareAndSwap {
                            remote,
                            compare: operand,
                            swap,
                        },
                        None => Opcode::FetchAndAdd(remote, operand),
                    };
                    // Only the first 8 bytes of a longer buffer are written.
                    let mut result = dto.segments[0];
                    result.length = result.length.min(8);
                    ia.post_request_slow(
                        ep,
                        opcode,
                        crate::objects::DtoArgs {
                            segments: &[result],
                            ..dto
                        },
                    )
                },
            )
        }
        DAT_IB_UD_SEND_OP => {
            let segments = Segments(rest.int(), rest.input::<DAT_LMR_TRIPLET>());
            let (address, label) = (rest.input(), (rest.cookie(), rest.int() as u32));
            post_slow::<T>((handle, Kind::Ep), segments, label, |ia, ep, dto| {
                ia.post_request_slow(ep, Opcode::Datagram(destination(address, 4)?), dto)
            })
        }
        DAT_IB_UD_AH_FREE_OP => handle.with::<T, _>(Kind::Ep, |ia, ep| {
            ia.free_ah(ep, destination(rest.input(), 2)?.ah)
        }),
        DAT_IB_UD_CM_FREE_OP => handle.with::<T, _>(Kind::Ep, |ia, ep| {
            ia.free_context(ep, ConnId(rest.cookie().0))
        }),
        DAT_IB_QUERY_COUNTERS_OP => {
            let (which, values, reset) = (rest.int(), rest.pointer::<u64>(), rest.int() != 0);
            let mut next = values;
            ensure(!values.is_null(), || Error::bad_argument(3))?;
            read_counters::<T>(handle, which, reset, |_, value| {
                // SAFETY: the caller has room for as many counters as it asked for.
                unsafe { Out::from_c(next) }.set(value);
                next = next.wrapping_add(1);
            })
        }
        DAT_IB_PRINT_COUNTERS_OP => {
            let (which, reset) = (rest.int(), rest.int() != 0);
            read_counters::<T>(handle, which, reset, |name, value| {
                if let Some(name) = name {
                    let _ = writeln!(std::io::stderr(), "{name} = {value}");
                }
            })
        }
        // The counters always run.
        DAT_IB_START_COUNTERS_OP | DAT_IB_STOP_COUNTERS_OP => {
            handle.lock::<T>(Kind::Ia)?;
            ensure(rest.int() as u32 <= DCNT_IA_DIAG, || Error::bad_argument(2))
        }
        DAT_IB_CLOSE_QUERY_OP => ia::ia_close::<T>(handle, DAT_CLOSE_ABRUPT_FLAG),
        _ => {
            handle.kind::<T>()?;
            ensure(op <= DAT_IB_UD_AH_FREE_OP, || Error::bad_argument(2))?;
            Err(Error::unsupported(
                "there are no offloaded collectives; turn them off",
            ))
        }
    }
}

/// Our `ah` is a number, so that a stale one is an error.
fn destination(address: In<DAT_IB_ADDR_HANDLE>, position: u32) -> Result<Destination> {
    let address = address.required(position)?;
    Ok(Destination {
        ah: ConnId(address.ah.addr() as u64),
        qp_num: address.qpn,
    })
}

/// Reports counter `which` of an IA, endpoint or EVD, or all of them if it is their number.
fn read_counters<T: Transport>(
    handle: Raw,
    which: c_int,
    reset: bool,
    mut report: impl FnMut(Option<&str>, u64),
) -> Result<()> {
    let kind = handle.kind::<T>()?;
    let read = |counters: &mut [u64]| {
        let which = which as usize;
        ensure(which <= counters.len(), || Error::bad_argument(2))?;
        let wanted = if which == counters.len() {
            0..which
        } else {
            which..which + 1
        };
        for counter in wanted {
            report(counter_name(kind, counter as u32), counters[counter]);
            if reset {
                counters[counter] = 0;
            }
        }
        Ok(())
    };
    handle.with::<T, _>(kind, |ia, index| {
        let outcome = ia.with_counters((kind, index), read);
        outcome.unwrap_or(Err(Error::bad_handle(DAT_INVALID_HANDLE1)))
    })
}
