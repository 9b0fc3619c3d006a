//! The errors and warnings of this process, kept whether or not they are printed.

use super::{printable, report, try_for};
use serde::{Deserialize, Serialize};
use std::{sync::Mutex, time::Instant};

static LAST_ERROR: Mutex<Option<(String, Instant)>> = Mutex::new(None);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Notice {
    pub is_error: bool,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastError {
    pub text: String,
    pub seconds_ago: f64,
}

/// Only a cause that `is_new` goes into the report.
pub fn note(text: &str, is_error: bool, is_new: bool) {
    let text = printable(text);
    if is_error && let Some(mut last) = try_for(&LAST_ERROR) {
        *last = Some((text.clone(), Instant::now()));
    }
    if is_new {
        report::add(report::Entry::Notice(Notice { is_error, text }));
    }
}

pub fn last_error() -> Option<LastError> {
    let (text, time) = try_for(&LAST_ERROR)?.clone()?;
    let seconds_ago = time.elapsed().as_secs_f64();
    Some(LastError { text, seconds_ago })
}
