//! C's arguments, wrapped so that entry points need no `unsafe`.
//!
//! A wrapper is made only from what C passed to the current call, and relies on DAT's contract: a
//! pointer is null or valid for the call, an array is as long as its count says, and a handle is
//! null, tiny, or one that some provider once returned. Nothing is taken to be aligned, for
//! Intel MPI's structs are not.

use crate::{
    abi::*,
    error::{Error, Result, ensure},
    objects::{Agent, Ep, Evd, Handle, Ia, IaCell, IaGuard, Kind, Lane, Proxy, Slot},
    table::Direct,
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

pub type Locked<T> = (&'static IaCell<T>, IaGuard<T>, Handle);

/// What a handle's anchor leads to.
pub trait Anchored<T> {
    const KIND: Kind;
}

impl<T: Transport> Anchored<T> for Ep<T> {
    const KIND: Kind = Kind::Ep;
}

impl<T: Transport> Anchored<T> for Evd<T> {
    const KIND: Kind = Kind::Evd;
}

/// An IA's lock, held, and one of its objects, which is not to be freed meanwhile.
pub struct Entered<T: Transport, O> {
    guard: IaGuard<T>,
    object: Direct<O>,
}

impl<T: Transport, O> Entered<T, O> {
    #[inline(always)]
    pub fn parts(&mut self) -> (&mut Ia<T>, Direct<O>) {
        // SAFETY: every anchor is cleared before an IA that is closed is unlocked.
        (
            unsafe { self.guard.ia.as_mut().unwrap_unchecked() },
            self.object,
        )
    }

    #[inline(always)]
    pub fn into_guard(self) -> IaGuard<T> {
        self.guard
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
    fn slot(self) -> Option<Handle> {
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

    #[inline(always)]
    pub fn cell<T: Transport>(self, kind: Kind) -> Option<(&'static IaCell<T>, Handle)> {
        self.cell_if(|slot| slot.is(kind, T::INDEX))
    }

    /// `has_mark` looks for one of transport `T`'s.
    #[inline(always)]
    fn cell_if<T: Transport>(
        self,
        has_mark: impl FnOnce(&Handle) -> bool,
    ) -> Option<(&'static IaCell<T>, Handle)> {
        let slot = self.slot().filter(has_mark)?;
        // SAFETY: the mark shows a slot of ours for transport `T`, whose cell is never freed.
        unsafe {
            std::hint::assert_unchecked(slot.cell() != 0);
            Some((&*ptr::with_exposed_provenance(slot.cell()), slot))
        }
    }

    /// Takes the lock of the IA that the object belongs to, with every object at home.
    #[inline(always)]
    pub fn lock<T: Transport>(self, kind: Kind) -> Result<Locked<T>> {
        self.lock_and_recall(kind, |ia, _| ia.recall_lanes())
    }

    /// The same, for a call that uses only this endpoint or EVD. Other lanes go on meanwhile.
    #[inline(always)]
    pub fn lock_for_data<T: Transport>(self, kind: Kind) -> Result<Locked<T>> {
        self.lock_and_recall(kind, Ia::recall_lane_of)
    }

    #[inline(always)]
    fn lock_and_recall<T: Transport>(
        self,
        kind: Kind,
        recall: impl FnOnce(&mut Ia<T>, Handle),
    ) -> Result<Locked<T>> {
        let (cell, mut guard, slot) = self.lock_even_if_failed::<T>(kind)?;
        cell.admit(&mut guard, slot)?;
        if let Some(ia) = &mut guard.ia {
            recall(ia, slot);
        }
        // It may have been freed while we waited.
        ensure(slot.is(kind, T::INDEX), || bad_handle(kind))?;
        Ok((cell, guard, slot))
    }

    /// The caller must check that the object is still there, and at home.
    #[inline(always)]
    pub fn lock_even_if_failed<T: Transport>(self, kind: Kind) -> Result<Locked<T>> {
        let Some((cell, slot)) = self.cell::<T>(kind) else {
            std::hint::cold_path();
            return Err(bad_handle(kind));
        };
        let guard = (!cell.is_inside_a_lane())
            .then(|| cell.state.lock())
            .flatten();
        Ok((cell, guard.ok_or_else(|| cannot_lock(cell, kind))?, slot))
    }

    /// `None` unless the handle is good, its object is at home, and the IA's lock is open.
    #[inline(always)]
    pub fn try_lock<T: Transport, O: Anchored<T>>(self) -> Option<Entered<T, O>> {
        let (cell, slot) = self.cell_if::<T>(|slot| slot.is_at_home(O::KIND, T::INDEX))?;
        let guard = cell.state.try_lock()?;
        // SAFETY: a slot stays with its cell, where only the table for its kind sets the anchor.
        let Some(object) = (unsafe { slot.anchor(O::KIND).direct() }) else {
            std::hint::cold_path();
            guard.unlock_to_relock();
            return None;
        };
        Some(Entered { guard, object })
    }

    /// `None` unless the object is in a lane, and `call` is done there.
    #[inline(always)]
    pub fn in_lane<T: Transport>(
        self,
        kind: Kind,
        call: impl FnOnce(&mut Lane<T>, Handle) -> Option<DAT_RETURN>,
    ) -> Option<DAT_RETURN> {
        let (cell, slot) = self.cell::<T>(kind)?;
        cell.in_lane(
            slot,
            #[inline(always)]
            |lane| call(lane, slot),
        )
    }

    /// As `with`, for a post or a dequeue. Those that keep meeting other threads get a lane.
    #[inline(always)]
    pub fn with_data<T: Transport>(
        self,
        kind: Kind,
        body: impl FnOnce(&mut Ia<T>, usize) -> Result<()>,
    ) -> Result<()> {
        let meets = self.cell::<T>(kind).is_some_and(|it| it.0.is_in_a_call());
        let (_, mut guard, slot) = self.lock_for_data::<T>(kind)?;
        let ia = guard.ia.as_mut().ok_or(bad_handle(kind))?;
        let outcome = body(ia, slot.index());
        if meets {
            ia.note_meeting(kind, slot.index());
        }
        outcome
    }

    /// Calls `body` with the IA and the object's index.
    #[inline(always)]
    pub fn with<T: Transport, R>(
        self,
        kind: Kind,
        body: impl FnOnce(&mut Ia<T>, usize) -> Result<R>,
    ) -> Result<R> {
        let (_, mut guard, slot) = self.lock::<T>(kind)?;
        body(guard.ia.as_mut().ok_or(bad_handle(kind))?, slot.index())
    }

    /// As `with`, for a change that takes memory back. It returns once no peer is touching that.
    #[inline(always)]
    pub fn reclaim<T: Transport>(
        self,
        kind: Kind,
        change: impl FnOnce(&mut Ia<T>, usize) -> Result<()>,
    ) -> Result<()> {
        let mut late_copies = None;
        let outcome = self.with(kind, |ia, index| {
            ia.reclaim((kind, index), &mut late_copies, |ia| change(ia, index))
        });
        if let Some(late_copies) = late_copies {
            late_copies.outwait();
        }
        outcome
    }

    /// As `with`, for a change that cannot fail.
    pub fn change<T: Transport>(
        self,
        kind: Kind,
        body: impl FnOnce(&mut Ia<T>, usize),
    ) -> Result<()> {
        self.with(kind, |ia, index| {
            body(ia, index);
            Ok(())
        })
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

#[cold]
fn cannot_lock<T: Transport>(cell: &IaCell<T>, kind: Kind) -> Error {
    match cell.state.is_sealed() {
        // Only a forked child finds that, often in an exit handler, so it says nothing.
        true => bad_handle(kind).because(""),
        false => Error::bad_state(DAT_NO_SUBTYPE).because(
            "it was called from inside another DAT call, as by a signal handler or a hook on malloc; \
             call it once that has returned",
        ),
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
