//! The little of DAT that the command needs, as safe Rust over the registry's C functions.

mod endpoint;

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::net::{SocketAddr, SocketAddrV6};
use std::time::{Duration, Instant};
use std::{mem, ptr, slice};

use daplrs::abi::*;
use daplrs::registry::exports::v2::*;
use daplrs::transport::{IaAddress, native};

pub use endpoint::{Endpoint, Window};

use crate::Result;

/// Makes a DAT call, and turns a failure into an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::dat::check(stringify!($function), $function($($argument),*))
    };
}
use call;

fn check(function: &str, status: DAT_RETURN) -> Result<()> {
    if status == DAT_SUCCESS {
        return Ok(());
    }
    let (mut major, mut minor) = (ptr::null(), ptr::null());
    // SAFETY: both outputs are writable, and each stays null or becomes a static string.
    let (major, minor) = unsafe {
        dat_strerror(status, &mut major, &mut minor);
        (text(major), text(minor))
    };
    let message = format!("{function} returned {major} {minor}");
    Err(message.trim_end().into())
}

/// # Safety
/// `pointer` is null or a terminated string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.map_or_else(String::new, |text| text.to_string_lossy().into_owned())
}

/// # Safety
/// `pointer` is null or has `count` readable items.
unsafe fn copied<T: Clone>(pointer: *const T, count: DAT_COUNT) -> Vec<T> {
    if pointer.is_null() || count <= 0 {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(pointer, count as usize) }.to_vec()
}

fn microseconds(timeout: Option<Duration>) -> DAT_TIMEOUT {
    let finite = |timeout: Duration| timeout.as_micros().try_into().ok();
    timeout.and_then(finite).unwrap_or(DAT_TIMEOUT_INFINITE)
}

/// The bytes of an adapter's address, kept as they are: some providers hide more than IP in them.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
#[repr(C, align(8))]
pub struct Address(pub [u8; size_of::<libc::sockaddr_in6>()]);

impl Address {
    const V4: [u8; 2] = (libc::AF_INET as u16).to_ne_bytes();
    const V6: [u8; 2] = (libc::AF_INET6 as u16).to_ne_bytes();

    /// # Safety
    /// `address` is null, or a whole socket address of the family that it states.
    unsafe fn read(address: *const libc::sockaddr) -> Self {
        let mut own = Self::default();
        // SAFETY: the caller's promise, and the length follows the family.
        let bytes = unsafe {
            let family = address
                .as_ref()
                .map(|address| address.sa_family.to_ne_bytes());
            copied(
                address.cast::<u8>(),
                if family == Some(Self::V6) { 28 } else { 16 },
            )
        };
        own.0[..bytes.len()].copy_from_slice(&bytes);
        own
    }

    /// An IP address, or ucm's LID.
    pub fn host(&self) -> String {
        native::host_of(&IaAddress::new(&self.0))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let v6 = |address: SocketAddrV6| {
            let (ip, scope) = (address.ip().octets(), address.scope_id().to_ne_bytes());
            [&Self::V6[..], &[0; 6], &ip, &scope].concat()
        };
        let bytes = match address {
            SocketAddr::V4(address) => [&Self::V4[..], &[0; 2], &address.ip().octets()].concat(),
            SocketAddr::V6(address) => v6(address),
        };
        let mut own = Self::default();
        own.0[..bytes.len()].copy_from_slice(&bytes);
        own
    }
}

pub struct Description {
    pub address: Address,
    pub limits: Vec<(&'static str, i64)>,
    pub attributes: Vec<(String, String)>,
}

impl Description {
    pub fn attribute(&self, wanted: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|(name, _)| name == wanted);
        found.map(|(_, value)| value.as_str())
    }

    /// What another host can dial, which a ucm adapter's own address is not.
    pub fn ip_address(&self) -> String {
        let of_scm = self.attribute("DAPL_SCM_ADDRESS");
        of_scm.map_or_else(|| self.address.host(), str::to_owned)
    }
}

/// The command has only the layouts of 2.0, so it can do no more with another provider of 1.2.
pub fn open_and_close_as_dat_1(name: &str, thread_safe: bool) -> Result<()> {
    use daplrs::registry::exports::v1;
    let name = CString::new(name)?;
    let (mut events, mut handle) = (ptr::null_mut(), ptr::null_mut());
    let (name, thread_safe) = (name.as_ptr().cast_mut(), thread_safe.into());
    // SAFETY: the name is terminated and only read, the outputs are writable, and the handle is open.
    let status = unsafe {
        match v1::dat_ia_openv(name, 8, &mut events, &mut handle, 1, 2, thread_safe) {
            DAT_SUCCESS => v1::dat_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG),
            status => status,
        }
    };
    match status {
        DAT_SUCCESS => Ok(()),
        _ => Err(format!("opening it for DAT 1.2 returned {status:#x}").into()),
    }
}

/// An open adapter with one protection zone.
pub struct Ia {
    handle: DAT_IA_HANDLE,
    pz: DAT_PZ_HANDLE,
}

impl Ia {
    pub fn open(name: &str, thread_safe: bool) -> Result<Self> {
        let name = CString::new(name)?;
        let (mut events, mut handle) = (ptr::null_mut(), ptr::null_mut());
        let (name, thread_safe) = (name.as_ptr().cast_mut(), thread_safe.into());
        // SAFETY: the name is terminated and only read, and the outputs are writable.
        unsafe {
            call!(dat_ia_openv(
                name,
                8,
                &mut events,
                &mut handle,
                2,
                0,
                thread_safe
            ))?
        };
        let pz = ptr::null_mut();
        let mut ia = Self { handle, pz };
        // SAFETY: the adapter is open.
        unsafe { call!(dat_pz_create(handle, &mut ia.pz))? };
        Ok(ia)
    }

    pub fn describe(&self) -> Result<Description> {
        // SAFETY: zero is valid for every field. The query fills in pointers that stay valid,
        // with the counts that it gives, while the adapter is open.
        unsafe {
            let (mut ia, mut provider): (DAT_IA_ATTR, DAT_PROVIDER_ATTR) = mem::zeroed();
            let mut events = ptr::null_mut();
            call!(dat_ia_query(
                self.handle,
                &mut events,
                DAT_IA_FIELD_ALL,
                &mut ia,
                DAT_PROVIDER_FIELD_ALL,
                &mut provider,
            ))?;
            let count = provider.num_provider_specific_attr;
            let named = copied(provider.provider_specific_attr, count).into_iter();
            macro_rules! limits {
                ($($from:ident.$field:ident),*) => {
                    vec![$((stringify!($field), $from.$field.into())),*]
                };
            }
            Ok(Description {
                address: Address::read(ia.ia_address_ptr),
                limits: limits![
                    ia.max_eps,
                    ia.max_dto_per_ep,
                    ia.max_iov_segments_per_dto,
                    ia.max_evd_qlen,
                    ia.max_lmrs,
                    ia.max_message_size,
                    ia.max_rdma_size,
                    ia.max_rdma_read_per_ep_out,
                    provider.max_private_data_size
                ],
                attributes: named
                    .map(|each| (text(each.name), text(each.value)))
                    .collect(),
            })
        }
    }

    /// Listens on `qualifier`, or on any that is free.
    pub fn listen(&self, qualifier: Option<u64>) -> Result<Listener<'_>> {
        let requests = Evd::new(self, 16, DAT_EVD_CR_FLAG)?;
        let (ia, evd, flags) = (self.handle, requests.handle, DAT_PSP_CONSUMER_FLAG);
        let (mut chosen, mut handle) = (qualifier.unwrap_or_default(), ptr::null_mut());
        // SAFETY: the handles are live and the outputs writable.
        unsafe {
            match qualifier {
                Some(_) => call!(dat_psp_create(ia, chosen, evd, flags, &mut handle))?,
                None => call!(dat_psp_create_any(ia, &mut chosen, evd, flags, &mut handle))?,
            }
        }
        Ok(Listener {
            qualifier: chosen,
            handle,
            requests,
        })
    }
}

impl Drop for Ia {
    fn drop(&mut self) {
        // SAFETY: everything that borrowed the adapter is gone.
        unsafe { dat_ia_close(self.handle, DAT_CLOSE_ABRUPT_FLAG) };
    }
}

struct Evd<'ia> {
    handle: DAT_EVD_HANDLE,
    ia: PhantomData<&'ia Ia>,
}

impl<'ia> Evd<'ia> {
    fn new(ia: &'ia Ia, length: DAT_COUNT, flags: DAT_EVD_FLAGS) -> Result<Self> {
        let (mut handle, no_cno) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the adapter is open and the output writable.
        unsafe {
            call!(dat_evd_create(
                ia.handle,
                length,
                no_cno,
                flags,
                &mut handle
            ))?
        };
        let ia = PhantomData;
        Ok(Self { handle, ia })
    }

    /// The next event, or `None` after `timeout`. It polls briefly first, as waking up is slow.
    fn next(&self, timeout: Option<Duration>) -> Result<Option<DAT_EVENT>> {
        const POLL_FOR: Duration = Duration::from_micros(200);
        const YIELD_AFTER: Duration = Duration::from_micros(2);
        // SAFETY: zero is valid for every field.
        let mut event: DAT_EVENT = unsafe { mem::zeroed() };
        let mut first_miss = None;
        while first_miss.is_none_or(|then: Instant| then.elapsed() < POLL_FOR) {
            // SAFETY: the handle is live and the output writable.
            if unsafe { dat_evd_dequeue(self.handle, &mut event) } == DAT_SUCCESS {
                return Ok(Some(event));
            }
            // The peer may need this very core.
            if first_miss.get_or_insert_with(Instant::now).elapsed() > YIELD_AFTER {
                std::thread::yield_now();
            }
        }
        loop {
            // SAFETY: as above.
            let status =
                unsafe { dat_evd_wait(self.handle, microseconds(timeout), 1, &mut event, &mut 0) };
            match status & DAT_TYPE_MASK {
                DAT_INTERRUPTED_CALL => {}
                DAT_TIMEOUT_EXPIRED => return Ok(None),
                _ => return check("dat_evd_wait", status).map(|()| Some(event)),
            }
        }
    }
}

impl Drop for Evd<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and not used again.
        unsafe { dat_evd_free(self.handle) };
    }
}

pub struct Listener<'ia> {
    pub qualifier: u64,
    handle: DAT_PSP_HANDLE,
    requests: Evd<'ia>,
}

impl Listener<'_> {
    /// Waits for a client.
    pub fn next(&self) -> Result<Request<'_>> {
        self.next_within(None)
    }

    /// One that is waiting already.
    pub fn waiting(&self) -> Option<Request<'_>> {
        self.next_within(Some(Duration::ZERO)).ok()
    }

    fn next_within(&self, timeout: Option<Duration>) -> Result<Request<'_>> {
        let event = self.requests.next(timeout)?;
        let event = event.filter(|event| event.event_number == DAT_CONNECTION_REQUEST_EVENT);
        let event = event.ok_or("the service point gave no connection request")?;
        // SAFETY: the event number selects the member, zero is valid for every parameter, and the
        // pointers that the query gives stay valid until the request is answered.
        unsafe {
            let handle = event.event_data.cr_arrival_event_data.cr_handle;
            let mut request: DAT_CR_PARAM = mem::zeroed();
            call!(dat_cr_query(handle, DAT_CR_FIELD_ALL, &mut request))?;
            Ok(Request {
                from: Address::read(request.remote_ia_address_ptr),
                data: copied(request.private_data.cast(), request.private_data_size),
                handle: Some(handle),
                listener: PhantomData,
            })
        }
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and not used again.
        unsafe { dat_psp_free(self.handle) };
    }
}

/// A client's request to connect, which is rejected unless an endpoint accepts it.
pub struct Request<'listener> {
    pub from: Address,
    pub data: Vec<u8>,
    handle: Option<DAT_CR_HANDLE>,
    listener: PhantomData<&'listener ()>,
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle {
            // SAFETY: the request is live and unanswered.
            unsafe { dat_cr_reject(handle, 0, ptr::null_mut()) };
        }
    }
}
