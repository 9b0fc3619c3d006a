use super::{message::Side, *};
use crate::transport::{Addressing, QpType};
use proptest::{prelude::*, test_runner::RngSeed};
use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

const PORT: u16 = 7;
const IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

pub fn peer(index: usize) -> Peer {
    Peer::new(index as u16 + 1, [0; _], 0x40).unwrap()
}

pub fn terms(index: usize, qp_type: QpType) -> Terms {
    let (gid, address) = (
        [9; _],
        *peer(index).address(false, [9; _], IP.into()).bytes(),
    );
    Terms {
        lid: peer(index).lid,
        gid,
        qp_num: 0x99,
        qp_type,
        reads_in: Some(4),
        mtu: Some(4),
        extension: Some(Extension {
            is_active: false,
            psn: 5,
            gid,
            address,
        }),
    }
}

pub fn machine(index: usize, timing: Timing, now: Instant) -> Machine {
    Machine::new(
        peer(index).qp_num,
        terms(index, QpType::Rc),
        timing,
        index as u64,
        now,
    )
}

fn request() -> Message {
    Message {
        from: Side {
            port: 0x01_0203,
            qp_num: 0x40,
            id: 0x0a0b_0c0d,
        },
        to: Side {
            port: PORT.into(),
            qp_num: 0x40,
            id: 0,
        },
        ..Message::new(
            Op::Request,
            Terms {
                extension: None,
                ..terms(1, QpType::Rc)
            },
            b"abc",
        )
    }
}

#[test]
fn each_field_is_where_the_reference_has_it() {
    let bytes = request().to_datagram();
    #[rustfmt::skip]
    assert_eq!(bytes[..44], [
        0, 9, 0, 1,  2, 3, 0, 7,  0, 0, 0, 0x40,  0, 0, 0, 0x40,  0, 3, 0, 0,  10, 11, 12, 13,  0, 0, 0, 0,
        4, 1, 0, 0,  4, 0, 0, 0,  0, 0, 0, 2,  0, 0, 0, 0x99,
    ]);
    assert_eq!(
        (bytes[63], &bytes[92..148], &bytes[148..]),
        (2, &[0; 56][..], &b"abc"[..])
    );
}

#[test]
fn the_references_oddities_parse() {
    let plain = request().to_stream();
    let second_try = [&plain[..150], b"abc"].concat();
    assert_eq!(
        Message::from_stream(&second_try),
        Ok(Some((request(), 153)))
    );
    let old = Message {
        version: 6,
        ..request()
    }
    .to_stream();
    let (old, length) = Message::from_stream(&old).unwrap().unwrap();
    assert_eq!(
        (length, old.terms.mtu, old.terms.reads_in),
        (153, None, None)
    );
    let stale_length = [&Op::RejectByUser.word(), &plain[4..148]].concat();
    assert_eq!(
        Message::from_datagram(&stale_length).unwrap().ending(),
        Ending::Rejected(vec![])
    );
    let mut endless = [&Op::RejectByCm.word(), &plain[4..]].concat();
    endless[16] = 0xff;
    assert_eq!(Message::from_stream(&endless), Err(Invalid::Malformed));
    assert_eq!(
        Message::from_stream(&[0, 5, 0, 1]),
        Err(Invalid::Version(5))
    );
    assert_eq!(
        Message::from_datagram(&plain[..150]),
        Err(Invalid::Malformed)
    );
}

#[test]
fn an_address_survives_what_each_program_keeps_of_it() {
    let roce = Peer::new(0, IP.to_ipv6_mapped().octets(), 0x12_3456).unwrap();
    let addressing = NativeAddressing {
        ip: (IP, 0).into(),
        ucm: None,
    };
    for peer in [peer(0x101), roce] {
        for is_ipv4 in [true, false] {
            let address = peer.address(is_ipv4, [9; _], IP.into());
            let of_mvapich = IaAddress::new(&address.bytes()[..16]);
            assert_eq!(Peer::at(&of_mvapich), Some(peer));
            assert!(is_ipv4 || addressing.is_whole(&of_mvapich));
            assert_eq!(address.family() == libc::AF_INET, is_ipv4);
        }
        let mut of_dtest = *peer.address(false, [9; _], IP.into()).bytes();
        of_dtest[8..24].fill(0);
        assert_eq!(Peer::at(&IaAddress::new(&of_dtest)), Some(peer));
    }
    for plain in ["192.0.2.1:7", "[2001:db8::1]:7", "[2001:db8::1]:65535"] {
        let address = crate::transport::cma::encode(plain.parse().unwrap());
        assert_eq!(Peer::at(&address), None, "{plain}");
    }
}

/// What a consumer has seen of one connection.
#[derive(Default, Debug)]
struct Seen {
    /// The number of the connect, which its private data carries.
    number: u8,
    is_active: bool,
    is_offered: bool,
    is_established: bool,
    has_withdrawn: bool,
    ending: Option<Ending>,
}

/// Two adapters, and a network that keeps each message until it is told what to do with it.
struct World {
    now: Instant,
    machines: [Machine; 2],
    seen: BTreeMap<(usize, ConnId), Seen>,
    in_flight: Vec<(usize, Vec<u8>)>,
    connects: u8,
}

#[derive(Clone, Debug)]
enum Step {
    Connect(usize),
    Answer(usize),
    Abort(usize),
    Deliver(usize),
    Duplicate(usize),
    Lose(usize),
    Truncate(usize, usize),
    Wait(u64),
}

fn type_of(number: u8) -> QpType {
    [QpType::Rc, QpType::Rc, QpType::Ud][usize::from(number % 3)]
}

fn is_rejected(number: u8) -> bool {
    number % 5 == 4
}

impl World {
    fn new() -> Self {
        let now = Instant::now();
        let mut machines = [0, 1].map(|side| machine(side, Timing::from_environment(2), now));
        machines
            .iter_mut()
            .for_each(|it| assert!(it.listen(PORT, 0)));
        Self {
            now,
            machines,
            seen: BTreeMap::new(),
            in_flight: Vec::new(),
            connects: 0,
        }
    }

    fn pick(&self, choice: usize, is_wanted: impl Fn(&Seen) -> bool) -> Option<(usize, ConnId)> {
        let wanted = Vec::from_iter(self.seen.iter().filter(|(_, seen)| is_wanted(seen)));
        wanted
            .get(choice.checked_rem(wanted.len())?)
            .map(|(key, _)| **key)
    }

    fn take(&mut self, step: Step) {
        let count = self.in_flight.len();
        match step {
            Step::Connect(side) => {
                let (number, to) = (self.connects, peer(1 - side));
                let conn = self.machines[side].connect(
                    to,
                    PORT.into(),
                    terms(side, type_of(number)),
                    &[number],
                );
                self.seen.insert(
                    (side, conn),
                    Seen {
                        number,
                        is_active: true,
                        ..Seen::default()
                    },
                );
                self.connects += 1;
            }
            Step::Answer(choice)
                if let Some((side, conn)) = self.pick(choice, |it| it.is_offered) =>
            {
                let seen = self.seen.get_mut(&(side, conn)).unwrap();
                let (machine, number) = (&mut self.machines[side], seen.number);
                (seen.is_offered, seen.has_withdrawn) = (false, is_rejected(number));
                match is_rejected(number) {
                    true => machine.reject(conn, Some(&[number])),
                    false => machine.accept(conn, terms(side, type_of(number)), &[number]),
                }
            }
            Step::Abort(choice)
                if let Some((side, conn)) = self.pick(choice, |it| !it.has_withdrawn) =>
            {
                let seen = self.seen.get_mut(&(side, conn)).unwrap();
                (seen.is_offered, seen.has_withdrawn) = (false, true);
                self.machines[side].abort(conn);
            }
            Step::Deliver(choice) if count != 0 => {
                let (side, bytes) = self.in_flight.remove(choice % count);
                Message::from_datagram(&bytes)
                    .into_iter()
                    .for_each(|it| self.machines[side].receive(it));
            }
            Step::Duplicate(choice) if count != 0 => {
                self.in_flight.push(self.in_flight[choice % count].clone())
            }
            Step::Lose(choice) if count != 0 => drop(self.in_flight.remove(choice % count)),
            Step::Truncate(choice, length) if count != 0 => {
                self.in_flight[choice % count].1.truncate(length)
            }
            Step::Wait(milliseconds) => {
                self.now += Duration::from_millis(milliseconds);
                self.machines
                    .iter_mut()
                    .for_each(|it| it.at(self.now).serve_timers());
            }
            _ => {}
        }
        for side in 0..2 {
            while let Some(notice) = self.machines[side].notices.pop_front() {
                self.note(side, notice);
            }
            let sent = self.machines[side].outbox.drain(..);
            self.in_flight
                .extend(sent.map(|(_, message)| (1 - side, message.to_datagram().to_vec())));
        }
    }

    fn note(&mut self, side: usize, notice: Notice) {
        let (Notice::Request(conn, ..)
        | Notice::Reply(conn, ..)
        | Notice::ReadyToUse(conn)
        | Notice::Ended(conn, _)) = notice;
        if let Notice::Request(_, _, request) = notice {
            let number = request.0.private_data[0];
            assert!(
                self.side_of(number, false).is_none(),
                "request {number} came twice"
            );
            self.seen.insert(
                (side, conn),
                Seen {
                    number,
                    is_offered: true,
                    ..Seen::default()
                },
            );
            return;
        }
        let seen = self.seen.get_mut(&(side, conn)).unwrap();
        assert_eq!(seen.ending, None);
        match notice {
            Notice::Ended(_, ending) => return seen.ending = Some(ending),
            Notice::Reply(_, reply, _) => {
                assert_eq!(reply.private_data[..], [seen.number]);
                self.machines[side].confirm(conn);
            }
            _ => {}
        }
        assert!(!std::mem::replace(&mut seen.is_established, true));
    }

    fn side_of(&self, number: u8, is_active: bool) -> Option<&Seen> {
        self.seen
            .values()
            .find(|it| (it.number, it.is_active) == (number, is_active))
    }

    /// The network works for this long, and the consumers answer if they `are_awake`.
    fn heal(&mut self, seconds: u64, are_awake: bool) {
        for _ in 0..seconds {
            while !self.in_flight.is_empty()
                || are_awake && self.pick(0, |it| it.is_offered).is_some()
            {
                self.take(Step::Deliver(0));
                if are_awake {
                    self.take(Step::Answer(0));
                }
            }
            self.take(Step::Wait(1000));
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let any = || 0..64_usize;
    let step = prop_oneof![
        2 => (0..2_usize).prop_map(Step::Connect),
        3 => any().prop_map(Step::Answer),
        1 => any().prop_map(Step::Abort),
        10 => any().prop_map(Step::Deliver),
        3 => any().prop_map(Step::Duplicate),
        4 => any().prop_map(Step::Lose),
        1 => (any(), 0..148_usize).prop_map(|(choice, length)| Step::Truncate(choice, length)),
        2 => (0..300_u64).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

    #[test]
    fn both_sides_agree_despite_loss_duplication_and_reordering(steps in steps()) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));
        world.heal(30, true);
        for number in 0..world.connects {
            let sides = [true, false].map(|is_active| world.side_of(number, is_active));
            let is_open = |it: Option<&Seen>| {
                it.is_some_and(|it| it.is_established && it.ending.is_none() && !it.has_withdrawn)
            };
            for seen in sides.into_iter().flatten() {
                prop_assert!(seen.is_established || seen.has_withdrawn || seen.ending.is_some(), "{sides:?}");
            }
            if sides.into_iter().flatten().all(|it| !it.has_withdrawn) {
                prop_assert!(sides.into_iter().all(is_open), "{sides:?}");
            } else if type_of(number) == QpType::Rc {
                prop_assert!(!sides.into_iter().any(is_open), "{sides:?}");
            }
            if let Some(Ending::Rejected(data)) = &sides[0].unwrap().ending {
                prop_assert!(is_rejected(number) && data[..] == [number]);
            }
        }
        while world.pick(0, |it| !it.has_withdrawn).is_some() {
            world.take(Step::Abort(0));
        }
        world.heal(70, true);
        prop_assert!(world.machines.iter().all(Machine::is_empty));
    }

    #[test]
    fn no_change_to_a_message_crashes_the_parser_or_leaks(
        changes in prop::collection::vec((0..151_usize, any::<u8>()), 0..6),
        length in 140..230_usize,
    ) {
        let mut bytes = request().to_datagram().to_vec();
        changes.into_iter().for_each(|(offset, byte)| bytes[offset] = byte);
        bytes.resize(length, 0);
        assert_parses_safely(&bytes);
        let mut world = World::new();
        let machine = &mut world.machines[0];
        Message::from_datagram(&bytes).into_iter().for_each(|it| machine.receive(it));
        if let Some(Notice::Request(conn, ..)) = machine.notices.pop_front() {
            machine.reject(conn, None);
        }
        machine.at(world.now + Duration::from_secs(61)).serve_timers();
        prop_assert!(machine.is_empty());
    }
}

#[test]
fn a_slow_listener_keeps_its_caller_and_a_silent_one_does_not() {
    let mut world = World::new();
    world.take(Step::Connect(0));
    world.heal(2000, false);
    world.heal(1, true);
    assert!(
        world
            .seen
            .values()
            .all(|it| it.is_established && it.ending.is_none())
    );
    world.take(Step::Connect(0));
    let ending = |world: &World| world.side_of(1, true).unwrap().ending.clone();
    (0..409).for_each(|_| world.take(Step::Wait(1000)));
    assert_eq!(ending(&world), None);
    world.take(Step::Wait(1000));
    assert_eq!(ending(&world), Some(Ending::Unreachable));
}

#[test]
fn a_burst_is_not_repeated_while_its_peer_works_through_it() {
    let (start, own) = (Instant::now(), terms(0, QpType::Rc));
    let [mut caller, mut listener] =
        [0, 1].map(|it| machine(it, Timing::from_environment(1), start));
    listener.listen(PORT, 0);
    (0..100).for_each(|_| _ = caller.connect(peer(1), PORT.into(), own, b""));
    let requests = std::mem::take(&mut caller.outbox);
    for (turn, (_, request)) in (1..).zip(requests).take(99) {
        listener.receive(request);
        let Some(Notice::Request(conn, ..)) = listener.notices.pop_front() else {
            panic!("a request is offered");
        };
        listener.accept(conn, terms(1, QpType::Rc), b"");
        caller.at(start + Duration::from_millis(20) * turn);
        caller.receive(listener.outbox.pop_front().unwrap().1);
        caller.serve_timers();
    }
    assert_eq!(caller.outbox.len(), 0);
    caller
        .at(start + Duration::from_millis(2100))
        .serve_timers();
    assert_eq!(caller.outbox.len(), 1);
}

#[test]
fn a_peer_that_is_exiting_is_connected_until_it_falls_silent() {
    let mut world = World::new();
    world.take(Step::Connect(0));
    world.heal(1, true);
    world.machines[0].announce_exit();
    for _ in 0..200 {
        [Step::Wait(50), Step::Deliver(0), Step::Deliver(0)]
            .into_iter()
            .for_each(|it| world.take(it));
    }
    assert_eq!(world.side_of(0, false).unwrap().ending, None);
    world.take(Step::Wait(1100));
    assert_eq!(
        world.side_of(0, false).unwrap().ending,
        Some(Ending::Closed)
    );
}

#[test]
fn a_disconnect_is_reported_behind_an_earlier_confirmation_that_was_lost() {
    use Step::*;
    let mut world = World::new();
    world.take(Connect(0));
    world.heal(1, true);
    [Connect(0), Deliver(0), Answer(0), Deliver(0), Lose(0)]
        .into_iter()
        .for_each(|it| world.take(it));
    let first = world.pick(0, |it| it.is_active && it.number == 0).unwrap();
    world.machines[0].disconnect(first.1);
    while world.side_of(0, false).unwrap().ending.is_none() {
        [Wait(10), Deliver(0), Deliver(0)]
            .into_iter()
            .for_each(|it| world.take(it));
    }
    assert!(world.side_of(1, false).unwrap().is_established);
}
