//! The ends of a peer's access to memory that are reached outside the lock.

use crate::error::Result;
use std::ops::Range;

/// A region's hold on its memory, which any thread may end.
pub trait Registration: Send + Sync {
    /// No peer touches the memory once this has succeeded. Doing it again does nothing.
    fn end(&self) -> Result<()>;
}

/// A peer's copy to or from our memory that was under way when it was cancelled.
pub trait LateCopy: Send + Sync {
    fn overlaps(&self, memory: Range<u64>) -> bool;
    /// Returns once the copy can touch nothing more, however long that takes.
    fn outwait(&self);
}
