//! The plain values that cross the boundary. Only C makes those that Rust reads through a pointer.

use std::{
    ffi::{CStr, c_char},
    fmt::Display,
    ptr, slice,
    str::FromStr,
    time::Duration,
};

use palmier::{Bytes, Entity, Id};

use crate::status::{PALMIER_ERROR_ARGUMENT, Result};

/// Names a running peer. It is never 0, and is never used again once it is closed.
pub type PalmierWorld = u64;
/// Names an entity, on every peer and through changes of owner. 0 stands for none.
pub type PalmierEntity = u64;
/// Names a request of this peer's, which ends in one `PALMIER_EVENT_DONE`.
pub type PalmierTicket = u64;
/// Names what `palmier_listen` has started.
pub type PalmierListener = u64;
/// Names another peer's request, which this one is to answer or refuse.
pub type PalmierRequest = u64;
/// A space of its own, from `palmier_layer`. The main one is 0.
pub type PalmierLayer = u64;

/// A string from C.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Str(*const c_char);

impl Str {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: C promises that a string ends in a zero, and lasts for the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn optional(&self, what: &str) -> Result<Option<&str>> {
        self.bytes().map(|bytes| utf8(bytes, what)).transpose()
    }

    pub(crate) fn get(&self, what: &str) -> Result<&str> {
        required(self.optional(what)?, what)
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self, what: &str) -> Result<T> {
        parse(self.get(what)?, what)
    }
}

fn utf8<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| PALMIER_ERROR_ARGUMENT.because(format_args!("`{what}` is not UTF-8")))
}

pub(crate) fn parse<T: FromStr<Err: Display>>(text: &str, what: &str) -> Result<T> {
    text.parse().map_err(|error| PALMIER_ERROR_ARGUMENT.because(format_args!("`{what}`: {error}")))
}

pub(crate) fn required<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| PALMIER_ERROR_ARGUMENT.because(format_args!("`{what}` is NULL")))
}

/// # Safety
///
/// Unless it is null, `first` must point to `count` items that last for `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    required((!first.is_null()).then_some(()), what)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(PALMIER_ERROR_ARGUMENT.because(format_args!("`{what}` cannot be {count} long")));
    }
    // SAFETY: It is not null, and the caller promises the rest.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// A time in milliseconds, of which 0 stands for none.
pub(crate) fn duration(milliseconds: u64) -> Option<Duration> {
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
}

pub(crate) fn entity(bits: PalmierEntity) -> Entity {
    Entity::from_bits(bits)
}

/// Some bytes. In what Palmier gives you, `data` is NULL only if they are absent.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PalmierBytes {
    pub(crate) data: *const u8,
    pub(crate) size: usize,
}

impl PalmierBytes {
    pub(crate) fn get(&self, what: &str) -> Result<&[u8]> {
        // SAFETY: C promises that the bytes are there for the call.
        unsafe { array(self.data, self.size, what) }
    }

    pub(crate) fn copy(&self, what: &str) -> Result<Bytes> {
        self.get(what).map(Bytes::copy_from_slice)
    }
}

/// The bytes of a string, without its zero. They are not copied. NULL gives none.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_bytes(text: Str) -> PalmierBytes {
    PalmierBytes { data: text.0.cast(), size: text.bytes().map_or(0, <[u8]>::len) }
}

/// UTF-8 that Palmier gives you. `data` is never NULL and ends in a zero, which `size` does not count.
/// Another peer's text may hold any character, so print it through `palmier_escape`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierText {
    pub(crate) data: *const c_char,
    pub(crate) size: usize,
}

impl PalmierText {
    /// One that C passes back. An empty one stands for none.
    pub(crate) fn optional(&self, what: &str) -> Result<Option<&str>> {
        // SAFETY: C promises that the bytes are there for the call.
        let bytes = unsafe { array(self.data.cast::<u8>(), self.size, what) }?;
        (!bytes.is_empty()).then(|| utf8(bytes, what)).transpose()
    }
}

impl Default for PalmierText {
    fn default() -> Self {
        Self { data: ptr::from_ref(c"").cast(), size: 0 }
    }
}

/// Names a peer. All zeros stand for none. As text it is the 32 hex digits of `high` and `low`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PalmierId {
    high: u64,
    low: u64,
}

impl From<Id> for PalmierId {
    fn from(id: Id) -> Self {
        let bits = u128::from(id);
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }
}

impl From<PalmierId> for Id {
    fn from(id: PalmierId) -> Self {
        (u128::from(id.high) << 64 | u128::from(id.low)).into()
    }
}

/// A position in metres, or a velocity in metres a second.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierVector {
    x: f64,
    y: f64,
    z: f64,
}

impl PalmierVector {
    pub(crate) fn to_array(self) -> [f64; 3] {
        [self.x, self.y, self.z]
    }
}

impl From<[f64; 3]> for PalmierVector {
    fn from([x, y, z]: [f64; 3]) -> Self {
        Self { x, y, z }
    }
}

/// An orientation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierQuaternion {
    x: f64,
    y: f64,
    z: f64,
    w: f64,
}

impl PalmierQuaternion {
    pub(crate) fn to_array(self) -> [f64; 4] {
        [self.x, self.y, self.z, self.w]
    }
}

impl From<[f64; 4]> for PalmierQuaternion {
    fn from([x, y, z, w]: [f64; 4]) -> Self {
        Self { x, y, z, w }
    }
}
