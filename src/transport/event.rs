//! What a transport reports, other than completions.

use super::{CmEvent, ConnId, QpEvent};

/// One queue holds every kind, because their order matters.
pub enum TransportEvent {
    /// News of a connection.
    Cm(CmEvent),
    /// For the connection's CM.
    Qp(ConnId, QpEvent),
    /// News of the device.
    Async(AsyncEvent),
}

/// An asynchronous event of the device. A number is the context that the object was created with,
/// and a text is "cause; remedy".
pub enum AsyncEvent {
    /// The device has failed a queue pair, outside any completion.
    QpFailed(usize, String),
    /// An SRQ has fallen below its armed watermark.
    SrqLimitReached(usize),
    /// An SRQ can no longer be used.
    SrqFailed(usize, String),
    /// A CQ has lost completions.
    CqOverflowed(usize, String),
    /// A CQ can no longer be polled.
    CqFailed(usize, String),
    /// The port has gone down or changed. It may recover.
    PortFailed(String),
    /// The device is gone for good.
    DeviceFailed(String),
}

impl From<CmEvent> for TransportEvent {
    fn from(event: CmEvent) -> Self {
        Self::Cm(event)
    }
}

impl From<AsyncEvent> for TransportEvent {
    fn from(event: AsyncEvent) -> Self {
        Self::Async(event)
    }
}
