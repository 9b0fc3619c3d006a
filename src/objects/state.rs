//! An endpoint's connection states, as a pure function shared by every transport.

use crate::abi::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum State {
    Unconnected = DAT_EP_STATE_UNCONNECTED,
    /// A reserved service point holds it.
    Reserved = DAT_EP_STATE_RESERVED,
    /// That service point's request awaits an answer.
    Requested = DAT_EP_STATE_PASSIVE_CONNECTION_PENDING,
    /// The provider made it for a request that awaits an answer.
    Tentative = DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING,
    Connecting = DAT_EP_STATE_ACTIVE_CONNECTION_PENDING,
    Accepting = DAT_EP_STATE_COMPLETION_PENDING,
    Connected = DAT_EP_STATE_CONNECTED,
    /// It finishes its requests before it closes.
    Finishing = DAT_EP_STATE_DISCONNECT_PENDING,
    Disconnected = DAT_EP_STATE_DISCONNECTED,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Reserve,
    RequestArrived,
    /// The reservation, or the request that came for it, is given up.
    Release,
    Connect,
    /// Accept a request that came without an endpoint.
    Accept,
    /// Accept the request that came with this endpoint.
    AcceptOwn,
    DisconnectGracefully,
    DisconnectAbruptly,
    Reset,
    Free,
    Established,
    /// With the event that the active side of a connection attempt would report.
    Ended(DAT_EVENT_NUMBER),
    TimedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    ReportEstablished,
    Finish,
    /// Stop the queues, flush them, and then report this event.
    End(DAT_EVENT_NUMBER),
}

impl State {
    /// The subtype of the `DAT_INVALID_STATE` that a call gets in this state.
    pub fn refusal(self) -> DAT_RETURN_SUBTYPE {
        match self {
            Self::Unconnected => DAT_INVALID_STATE_EP_UNCONNECTED,
            Self::Reserved => DAT_INVALID_STATE_EP_RESERVED,
            Self::Requested => DAT_INVALID_STATE_EP_PASSCONNPENDING,
            Self::Tentative => DAT_INVALID_STATE_EP_TENTCONNPENDING,
            Self::Connecting => DAT_INVALID_STATE_EP_ACTCONNPENDING,
            Self::Accepting => DAT_INVALID_STATE_EP_COMPLPENDING,
            Self::Connected => DAT_INVALID_STATE_EP_CONNECTED,
            Self::Finishing => DAT_INVALID_STATE_EP_DISCPENDING,
            Self::Disconnected => DAT_INVALID_STATE_EP_DISCONNECTED,
        }
    }

    /// `None` if the input does not apply: a call is then refused, and a late event dropped.
    pub fn step(self, input: Input) -> Option<(Self, Action)> {
        use {Input::*, State::*};
        let end = |event| (Disconnected, Action::End(event));
        let just = |state| (state, Action::Nothing);
        Some(match (self, input) {
            (Unconnected, Reserve) => just(Reserved),
            (Reserved, RequestArrived) => just(Requested),
            (Reserved | Requested, Release) => just(Unconnected),
            (Unconnected, Connect) => just(Connecting),
            (Unconnected, Accept) | (Requested | Tentative, AcceptOwn) => just(Accepting),
            (Unconnected | Disconnected, Reset) => just(Unconnected),
            (Reserved | Requested | Tentative, Free) => return None,
            (_, Free) => just(Disconnected),

            (Connecting | Accepting, Established) => (Connected, Action::ReportEstablished),
            (Connecting, TimedOut) => end(DAT_CONNECTION_EVENT_TIMED_OUT),
            (
                Connecting,
                Ended(DAT_CONNECTION_EVENT_DISCONNECTED | DAT_CONNECTION_EVENT_BROKEN),
            ) => end(DAT_CONNECTION_EVENT_NON_PEER_REJECTED),
            (Connecting, Ended(event)) => end(event),
            (Accepting, Ended(_)) => end(DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR),
            (Connected | Finishing, Ended(event @ DAT_CONNECTION_EVENT_DISCONNECTED)) => end(event),
            (Connected | Finishing, Ended(_)) => end(DAT_CONNECTION_EVENT_BROKEN),

            (Connected, DisconnectGracefully) => (Finishing, Action::Finish),
            (Finishing, DisconnectGracefully)
            | (Disconnected, DisconnectGracefully | DisconnectAbruptly) => just(self),
            (Connecting | Accepting, DisconnectGracefully)
            | (Connecting | Accepting | Connected | Finishing, DisconnectAbruptly) => {
                end(DAT_CONNECTION_EVENT_DISCONNECTED)
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Input::*, *};
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    const INPUTS: &[Input] = &[
        Reserve,
        RequestArrived,
        Release,
        Connect,
        Accept,
        AcceptOwn,
        DisconnectGracefully,
        DisconnectAbruptly,
        Reset,
        Established,
        TimedOut,
        Ended(DAT_CONNECTION_EVENT_DISCONNECTED),
        Ended(DAT_CONNECTION_EVENT_BROKEN),
        Ended(DAT_CONNECTION_EVENT_PEER_REJECTED),
        Ended(DAT_CONNECTION_EVENT_UNREACHABLE),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn each_attempt_is_established_at_most_once_and_ends_exactly_once(
            mut state in select(&[State::Unconnected, State::Tentative][..]),
            inputs in prop::collection::vec(select(INPUTS), 0..200),
        ) {
            let (mut open, mut established) = (false, false);
            // The last input shows that whatever is open can be ended at once.
            for input in inputs.into_iter().chain([DisconnectAbruptly]) {
                let Some((next, action)) = state.step(input) else { continue };
                if matches!(input, Connect | Accept | AcceptOwn) {
                    prop_assert!(!open);
                    (open, established) = (true, false);
                }
                match action {
                    Action::Nothing => {}
                    Action::Finish => prop_assert!(open && established),
                    Action::ReportEstablished => {
                        prop_assert!(open && !established);
                        established = true;
                    }
                    Action::End(event) => {
                        let after_connection =
                            [DAT_CONNECTION_EVENT_DISCONNECTED, DAT_CONNECTION_EVENT_BROKEN];
                        prop_assert!(open && next == State::Disconnected);
                        prop_assert!(!established || after_connection.contains(&event));
                        prop_assert!(established || event != DAT_CONNECTION_EVENT_BROKEN);
                        open = false;
                    }
                }
                state = next;
            }
            prop_assert!(!open);
        }
    }
}
