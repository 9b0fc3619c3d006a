//! What a panic does to an adapter. C cannot cause one.

use super::{
    argument::{Argument, Out, Raw},
    evd, ia, open,
    shim::run_call,
};
use crate::{
    abi::*,
    adapter::{Adapter, Api},
    error::Result,
    objects::{Ia, Kind},
    transport::soft::Soft,
};
use std::{ptr::null_mut, thread};

const PATIENCE: DAT_TIMEOUT = 20_000_000;

/// A handle that can go to another thread.
#[derive(Clone, Copy)]
struct Shared(usize);

impl Shared {
    fn raw(self) -> Raw {
        // SAFETY: the library returned it.
        unsafe { Raw::from_c(std::ptr::with_exposed_provenance_mut(self.0)) }
    }
}

fn out<T>(place: &mut T) -> Out<T> {
    // SAFETY: the place outlives the call that it is passed to.
    unsafe { Out::from_c(place) }
}

fn kind_of(call: impl FnOnce() -> Result<()>) -> DAT_RETURN_TYPE {
    run_call("test", Api::Dat2, call) & DAT_TYPE_MASK
}

fn wait(evd: Shared) -> (DAT_RETURN_TYPE, DAT_EVENT_NUMBER) {
    // SAFETY: an event is plain data.
    let (mut event, mut more) = (unsafe { std::mem::zeroed::<DAT_EVENT>() }, 0);
    let call = || evd::evd_wait::<Soft>(evd.raw(), PATIENCE, 1, out(&mut event), out(&mut more));
    (kind_of(call), event.event_number)
}

fn check_that_all_hear_of(cause_a_panic: fn(&mut Ia<Soft>)) {
    let adapter = Adapter::from_parameters("test", "127.0.0.1 0 tcp", true).unwrap();
    let (mut opened, mut async_evd, mut data_evd) = (null_mut(), null_mut(), null_mut());
    // SAFETY: both pointers are valid.
    let status = unsafe { open::open(&adapter, Api::Dat2, 8, &mut async_evd, &mut opened) };
    assert_eq!(status, DAT_SUCCESS);
    let opened = Shared(opened.expose_provenance()).raw();
    evd::evd_create::<Soft>(opened, 8, Raw::NULL, DAT_EVD_DTO_FLAG, out(&mut data_evd)).unwrap();
    let [for_async, for_data] = [async_evd, data_evd].map(|evd| {
        let evd = Shared(evd.expose_provenance());
        let waiter = thread::spawn(move || wait(evd));
        let has_waiter = || {
            evd.raw()
                .with::<Soft, _>(Kind::Evd, |ia, evd| ia.dequeue_slow(evd))
        };
        while has_waiter().is_err_and(|error| error.kind() != DAT_INVALID_STATE) {
            thread::yield_now();
        }
        waiter
    });

    kind_of(|| opened.change::<Soft>(Kind::Ia, |ia, _| cause_a_panic(ia)));
    let catastrophe = (DAT_SUCCESS, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
    assert_eq!(for_async.join().unwrap(), catastrophe);
    assert_eq!(for_data.join().unwrap().0, DAT_INTERNAL_ERROR);
    let create = || ia::pz_create::<Soft>(opened, out(&mut null_mut()));
    assert_eq!(kind_of(create), DAT_INTERNAL_ERROR);
    let close = || ia::ia_close::<Soft>(opened, DAT_CLOSE_GRACEFUL_FLAG);
    assert_eq!(kind_of(close), DAT_SUCCESS);
}

#[test]
fn a_panic_in_a_call_fails_the_adapter() {
    check_that_all_hear_of(|_| panic!("on purpose"));
}

#[test]
fn a_panic_on_the_event_thread_fails_the_adapter() {
    check_that_all_hear_of(Ia::plant_a_bug);
}
