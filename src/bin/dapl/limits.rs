//! This process's soft limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// To the hard one.
pub fn raise(resource: Resource) {
    let maximum = getrlimit(resource).maximum;
    let current = maximum;
    let _ = setrlimit(resource, Rlimit { current, maximum });
}
