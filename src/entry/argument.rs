//! C's arguments, wrapped so that entry points need no `unsafe`.
//!
//! A wrapper is made only from what C passed to the current call, and relies on DAT's contract: a
//! pointer is null or valid for the call, an array is as long as its count says, and a handle is
//! null, tiny, or one that some provider once returned. Nothing is taken to be aligned, for
//! Intel MPI's structs are not.

use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Agent, Handle, Ia, Kind, Proxy, Slot},
    transport::{Addressing, IaAddress, Transport},
};
use once_cell::sync::OnceCell;
use std::{
    ffi::{CStr, c_char},
    ptr,
};

pub trait Argument {
    type C;

    /// # Safety
    /// `value` keeps the contract above.
    unsafe fn from_c(value: Self::C) -> Self;
}

macro_rules! arguments {
    ($([$($generic:ident)?] $rust:ty = $c:ty, |$value:ident| $convert:expr;)*) => {$(
        impl<$($generic)?> Argument for $rust {
            type C = $c;

            #[inline(always)]
            unsafe fn from_c($value: $c) -> Self {
                $convert
            }
        }
    )*};
}

arguments! {
    [] u32 = u32, |value| value;
    [] i32 = i32, |value| value;
    [] u64 = u64, |value| value;
    [] Raw = DAT_HANDLE, |value| Self(value.cast());
    [] Bytes = DAT_PVOID, |value| Self(In(value.cast()));
    [] Address = DAT_IA_ADDRESS_PTR, |value| Self(value);
    [T] In<T> = *const T, |value| Self(value);
    [T] Out<T> = *mut T, |value| Self(value);
    // SAFETY: every member is a 64-bit word, valid whatever its bits.
    [] Cookie = DAT_CONTEXT, |value| Self(unsafe { value.as_64 });
    [] RegionDescription = DAT_REGION_DESCRIPTION, |value| Self(value);
    [] Proxy = DAT_OS_WAIT_PROXY_AGENT, |value| proxy_of(value);
}

fn proxy_of(agent: DAT_OS_WAIT_PROXY_AGENT) -> Proxy {
    type Unsafe = unsafe extern "C" fn(DAT_PVOID, DAT_EVD_HANDLE);
    type Safe = extern "C" fn(DAT_PVOID, DAT_EVD_HANDLE);
    agent.proxy_agent_func.map_or(Proxy::None, |function| {
        Proxy::Agent(Agent {
            // SAFETY: the consumer gave it to be called with its own data and an EVD, as it will be.
            function: unsafe { std::mem::transmute::<Unsafe, Safe>(function) },
            data: agent.instance_data.expose_provenance(),
        })
    })
}

#[derive(Clone, Copy)]
pub struct Cookie(pub u64);

/// A pointer to something to read.
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

/// A pointer to something to write, or one that C does not declare `const`.
pub struct Out<T>(*mut T);

#[repr(C, packed)]
#[derive(Clone, Copy)]
pub struct Unaligned<T>(pub T);

impl<T: Copy> In<T> {
    #[inline(always)]
    pub fn in_place(&self) -> Option<&Unaligned<T>> {
        // SAFETY: the contract.
        unsafe { self.0.cast::<Unaligned<T>>().as_ref() }
    }

    #[inline(always)]
    pub fn optional(&self) -> Option<T> {
        self.in_place().map(|value| value.0)
    }

    #[inline(always)]
    pub fn required(&self, position: u32) -> Result<T> {
        self.optional().ok_or(Error::bad_argument(position))
    }

    /// The array whose `count` is the argument before it.
    #[inline(always)]
    pub fn array(&self, count: DAT_COUNT, position: u32) -> Result<&[Unaligned<T>]> {
        if count <= 0 {
            return ensure(count == 0, || Error::bad_argument(position - 1)).map(|()| &[][..]);
        }
        ensure(!self.0.is_null(), || Error::bad_argument(position))?;
        // SAFETY: the contract.
        Ok(unsafe { std::slice::from_raw_parts(self.0.cast(), count as usize) })
    }
}

impl<T> Out<T> {
    #[inline(always)]
    pub fn input(&self) -> In<T> {
        In(self.0)
    }

    #[inline(always)]
    pub fn required(&self, position: u32) -> Result<()> {
        ensure(!self.0.is_null(), || Error::bad_argument(position))
    }

    /// Does nothing if the caller does not want the value.
    #[inline(always)]
    pub fn set(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the contract.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    #[inline(always)]
    pub fn unaligned(self) -> Out<Unaligned<T>> {
        Out(self.0.cast())
    }

    /// For writing some fields. C's structs are integers and pointers, valid whatever their bits.
    #[inline(always)]
    pub fn fields(&mut self, position: u32) -> Result<&mut T> {
        const { assert!(align_of::<T>() == 1) };
        // SAFETY: the contract.
        unsafe { self.0.as_mut() }.ok_or(Error::bad_argument(position))
    }

    /// Stores what `query` gives, if `mask` asks for any of the fields in `all`.
    pub fn answer(
        &self,
        mask: impl Into<u64>,
        all: impl Into<u64>,
        query: impl FnOnce() -> T,
    ) -> Result<()> {
        let mask = mask.into();
        ensure(mask & !all.into() == 0, || Error::bad_argument(2))?;
        if mask != 0 {
            self.required(3)?;
            self.set(query());
        }
        Ok(())
    }
}

impl Out<DAT_HANDLE> {
    /// Stores the handle of what `make` makes, having first checked that there is a place for it.
    pub fn create(&self, position: u32, make: impl FnOnce() -> Result<Handle>) -> Result<()> {
        self.required(position)?;
        make().map(|handle| self.set(for_c(handle)))
    }
}

/// Private data.
pub struct Bytes(In<u8>);

impl Bytes {
    pub const NONE: Self = Self(In(ptr::null()));
    /// More than any transport takes. A larger count is refused before anything is read.
    const MOST: DAT_COUNT = 4096;

    /// A copy, because it may be a request's own data, which answering frees.
    pub fn read(&self, count: DAT_COUNT, position: u32) -> Result<Vec<u8>> {
        ensure(count <= Self::MOST, || Error::bad_argument(position - 1))?;
        Ok(self
            .0
            .array(count, position)?
            .iter()
            .map(|byte| byte.0)
            .collect())
    }
}

pub struct Address(DAT_IA_ADDRESS_PTR);

impl Address {
    /// Reads no more bytes than it must: MVAPICH2 carries only 16.
    pub fn read(&self, position: u32, addressing: &dyn Addressing) -> Result<IaAddress> {
        const SHORTEST: usize = size_of::<libc::sockaddr_in>();
        // SAFETY: the contract, and the family tells which struct is there.
        let first =
            |length| IaAddress::new(unsafe { std::slice::from_raw_parts(self.0.cast(), length) });
        let length = match i32::from(In(self.0.cast::<libc::sa_family_t>()).required(position)?) {
            libc::AF_INET => SHORTEST,
            libc::AF_INET6 if addressing.is_whole(&first(SHORTEST)) => SHORTEST,
            libc::AF_INET6 => size_of::<libc::sockaddr_in6>(),
            family => {
                return Err(
                    Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED).because(
                        format_args!("the address is of family {family}; pass AF_INET or AF_INET6"),
                    ),
                );
            }
        };
        Ok(first(length))
    }
}

pub fn address_for_c(address: &IaAddress) -> DAT_IA_ADDRESS_PTR {
    ptr::from_ref(address).cast_mut().cast()
}

pub struct RegionDescription(DAT_REGION_DESCRIPTION);

impl RegionDescription {
    pub fn address(&self) -> u64 {
        self.handle().0.expose_provenance() as u64
    }

    pub fn handle(&self) -> Raw {
        // SAFETY: every member starts with a pointer.
        Raw(unsafe { self.0.for_va }.cast())
    }

    /// Only for `DAT_MEM_TYPE_SHARED_VIRTUAL`.
    pub fn shared_id(&self) -> In<[c_char; DAT_LMR_COOKIE_SIZE]> {
        // SAFETY: that type's member is the one that was set.
        In(unsafe { self.0.for_shared_memory.shared_memory_id })
    }
}

/// A handle that has not been checked.
#[derive(Clone, Copy)]
pub struct Raw(*const Slot);

#[inline(always)]
pub fn for_c(handle: Handle) -> DAT_HANDLE {
    ptr::from_ref(handle).cast_mut().cast()
}

pub fn optional_for_c(handle: Option<Handle>) -> DAT_HANDLE {
    handle.map_or(ptr::null_mut(), for_c)
}

pub type ConvertHandle = unsafe extern "C" fn(DAT_IA_HANDLE, *mut DAT_IA_HANDLE) -> DAT_RETURN;

/// Set if the registry that loaded us gives programs its own names for IAs, as Debian's does.
pub static CONVERT_HANDLE: OnceCell<ConvertHandle> = OnceCell::new();

/// The handle by which the program knows this IA.
pub fn ia_for_c<T: Transport>(ia: &Ia<T>) -> DAT_IA_HANDLE {
    let ours = for_c(ia.handle);
    let mut theirs = ours;
    let convert = CONVERT_HANDLE.get();
    // SAFETY: the registry only looks the handle up, and stores one through the pointer.
    match convert.map(|convert| unsafe { convert(ours, &mut theirs) }) {
        Some(DAT_SUCCESS) => theirs,
        _ => ours,
    }
}

impl From<Handle> for Raw {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}

impl Raw {
    pub const NULL: Self = Self(ptr::null());

    /// A handle that C passed other than as an argument of its own.
    ///
    /// # Safety
    /// `handle` keeps the contract above.
    pub unsafe fn in_struct(handle: DAT_HANDLE) -> Self {
        Self(handle.cast())
    }

    /// Before its mark has been checked, only the marks may be read.
    #[inline(always)]
    pub(super) fn slot(self) -> Option<Handle> {
        // Debian's registry hands out small integers, and the first page is never mapped.
        // SAFETY: the contract. Our slots are never freed.
        (self.0.addr() >= 4096).then(|| unsafe { &*self.0 })
    }

    pub fn kind<T: Transport>(self) -> Result<Kind> {
        let kind = self
            .slot()
            .and_then(|slot| Kind::ALL.into_iter().find(|&kind| slot.is(kind, T::INDEX)));
        kind.ok_or(Error::bad_handle(DAT_INVALID_HANDLE1))
    }

    /// The index of a further object of `ia`.
    pub fn of<T: Transport>(self, ia: &Ia<T>, kind: Kind) -> Result<usize> {
        self.slot()
            .and_then(|slot| ia.handles.resolve(slot, kind))
            .ok_or(bad_handle(kind))
    }

    pub fn optional_of<T: Transport>(self, ia: &Ia<T>, kind: Kind) -> Result<Option<usize>> {
        (!self.0.is_null()).then(|| self.of(ia, kind)).transpose()
    }

    /// An EVD of `ia`, if any, which must have one of `flags`.
    pub fn evd_of<T: Transport>(
        self,
        ia: &Ia<T>,
        flags: DAT_EVD_FLAGS,
        role: DAT_RETURN_SUBTYPE,
    ) -> Result<Option<usize>> {
        let evd = self
            .optional_of(ia, Kind::Evd)
            .map_err(|_| Error::bad_handle(role))?;
        ensure(
            evd.is_none_or(|evd| ia.evds[evd].flags & flags != 0),
            || Error::bad_handle(role),
        )?;
        Ok(evd)
    }
}

#[inline(always)]
pub fn bad_handle(kind: Kind) -> Error {
    Error::bad_handle(match kind {
        Kind::Cr => DAT_INVALID_HANDLE_CR,
        Kind::Ep => DAT_INVALID_HANDLE_EP,
        Kind::Evd => DAT_INVALID_HANDLE1,
        Kind::Ia => DAT_INVALID_HANDLE_IA,
        Kind::Lmr => DAT_INVALID_HANDLE_LMR,
        Kind::Psp => DAT_INVALID_HANDLE_PSP,
        Kind::Pz => DAT_INVALID_HANDLE_PZ,
        Kind::Rmr => DAT_INVALID_HANDLE_RMR,
        Kind::Rsp => DAT_INVALID_HANDLE_RSP,
        Kind::Cno => DAT_INVALID_HANDLE_CNO,
        Kind::Srq => DAT_INVALID_HANDLE_SRQ,
        Kind::Csp => DAT_INVALID_HANDLE_CSP,
    })
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn text_of(text: *const c_char, position: u32) -> Result<String> {
    ensure(!text.is_null(), || Error::bad_argument(position))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned())
}

/// A count that may not be negative.
pub fn count(value: DAT_COUNT, position: u32) -> Result<u32> {
    u32::try_from(value).map_err(|_| Error::bad_argument(position))
}

pub fn is_graceful(flags: DAT_CLOSE_FLAGS) -> Result<bool> {
    ensure(flags <= DAT_CLOSE_GRACEFUL_FLAG, || Error::bad_argument(2))?;
    Ok(flags == DAT_CLOSE_GRACEFUL_FLAG)
}
