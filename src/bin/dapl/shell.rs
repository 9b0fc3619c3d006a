//! Text that stays text in a shell line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;

pub fn quoted(text: &OsStr) -> OsString {
    let parts = text.as_encoded_bytes().split(|&byte| byte == b'\'');
    let inside = parts.collect::<Vec<_>>().join(&br"'\''"[..]);
    OsString::from_vec([b"'", &inside[..], b"'"].concat())
}

/// With quotes only where they are needed.
pub fn word(text: &OsStr) -> OsString {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+,.:/".contains(byte);
    match text.as_encoded_bytes().iter().all(is_plain) {
        true => text.to_owned(),
        false => quoted(text),
    }
}
