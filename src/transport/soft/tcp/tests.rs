use super::{
    framer::{Framer, Stream},
    harness::{Recorder, assert_splits_agree, parse},
    *,
};
use crate::transport::{
    Remote,
    soft::{engine::receipt_request, span::tests::span_of},
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use zerocopy::IntoBytes;

/// Takes only so many bytes at a time.
struct Trickle<I>(Vec<u8>, I);

impl<I: Iterator<Item = usize>> Stream for Trickle<I> {
    fn write(&mut self, spans: &[Span]) -> usize {
        let before = self.0.len();
        subspans(spans, 0, self.1.next().unwrap_or(usize::MAX))
            .for_each(|part| part.append_to(&mut self.0));
        self.0.len() - before
    }
}

fn stream_of(
    messages: &[(Frame, Vec<u8>)],
    crc: bool,
    frame_payload: u32,
    sizes: &[usize],
) -> Vec<u8> {
    let mut framer = Framer::new(crc, frame_payload);
    let mut stream = Trickle(Vec::new(), sizes.iter().copied().cycle());
    for (message, payload) in messages {
        let mut payload = payload.clone();
        let (first, second) = span_of(&mut payload).split(message.length as usize / 3);
        while !framer.write(message, &[first, second], &mut stream) {}
    }
    stream.0
}

fn messages() -> impl Strategy<Value = Vec<(Frame, Vec<u8>)>> {
    let ops = select(&[Op::Write, Op::ReadResponse, Op::Send, Op::SendAndInvalidate][..]);
    let lengths = prop_oneof![1..40_usize, 1..9000_usize];
    let message = (ops, lengths, any::<(u32, u64, bool)>()).prop_map(
        |(op, length, (key, address, solicited))| {
            let tagged = matches!(op, Op::Write | Op::ReadResponse);
            let place = Remote {
                key,
                address: if tagged { address } else { 0 },
            };
            let frame = Frame {
                solicited: solicited && !tagged,
                ..Frame::message(op, place, length as u32)
            };
            (
                frame,
                (0..length)
                    .map(|index| (index as u32 ^ key) as u8)
                    .collect(),
            )
        },
    );
    vec(message, 1..6)
}

/// Joins frames into messages again, leaving out the empty writes that announce others.
fn joined(frames: Vec<(Frame, Vec<u8>)>) -> Vec<(Frame, Vec<u8>)> {
    let mut messages: Vec<(Frame, Vec<u8>)> = Vec::new();
    for (frame, payload) in frames.into_iter().filter(|(frame, _)| frame.length != 0) {
        match messages.last_mut().filter(|(message, _)| !message.last) {
            None => messages.push((frame, payload)),
            Some((message, bytes)) => {
                assert_eq!(
                    frame.address,
                    message.address.wrapping_add(message.length.into())
                );
                bytes.extend(payload);
                (message.length, message.last) = (bytes.len() as u32, frame.last);
                // A write's first frame already knew how far it reaches.
                if message.op != Op::Write {
                    message.reach = message.length;
                }
            }
        }
    }
    messages
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

    #[test]
    fn messages_survive_any_split_of_writes_and_reads(
        messages in messages(),
        crc: bool,
        frame_payload in select(&[128_u32, 1436, 4096, wire::LONGEST_PAYLOAD][..]),
        writes in vec(1..3000_usize, 0..5),
        reads in vec(prop_oneof![1..30_usize, 1..3000_usize], 0..5),
    ) {
        let stream = stream_of(&messages, crc, frame_payload, &writes);
        prop_assert_eq!(&stream, &stream_of(&messages, crc, frame_payload, &[]));
        let (frames, reason) = parse(&stream, crc, &reads, true);
        prop_assert_eq!(reason, None);
        prop_assert_eq!(joined(frames), messages);
    }

    #[test]
    fn an_awaited_write_has_not_ended_until_its_read_has_come(
        length in prop_oneof![0..40_u32, 2000..2100_u32, 0..9000_u32],
        crc: bool,
        frame_payload in select(&[128_u32, 4096][..]),
        writes in vec(1..3000_usize, 0..5),
    ) {
        let write = Frame { is_awaited: true, ..Frame::message(Op::Write, Remote { address: 9, key: 9 }, length) };
        let message = (write, vec![7; length as usize]);
        let stream = stream_of(&[message.clone(), message.clone()], crc, frame_payload, &writes);
        let (frames, reason) = parse(&stream, crc, &[], false);
        prop_assert_eq!(reason, None);
        let expected = [1, 2].map(|number| [&message.1[..], receipt_request(number).as_bytes()].concat());
        prop_assert_eq!(frames.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(), expected.concat());

        let read = wire::frame_size(&Frame::untagged(Op::ReadRequest, 28));
        for (missing, is_mid_message) in [(read, true), (0, false)] {
            let mut deframer = Deframer::new(crc);
            deframer.feed(&mut &stream[..stream.len() - missing], &mut Recorder::default()).unwrap();
            prop_assert_eq!(deframer.is_mid_message(), is_mid_message);
        }
    }

    #[test]
    fn a_damaged_stream_parses_alike_at_any_split(
        messages in messages(),
        crc: bool,
        damage in vec((0..200_usize, 1..=255_u8), 1..4),
        reads in vec(1..30_usize, 1..5),
    ) {
        let mut stream = stream_of(&messages, crc, 128, &[]);
        let length = stream.len();
        damage.iter().for_each(|&(place, bits)| stream[place % length] ^= bits);
        assert_splits_agree(&stream, crc, &reads);
    }
}

#[test]
fn a_send_has_the_bytes_that_the_rfcs_give_it() {
    let send = [(Frame::untagged(Op::Send, 3), b"abc".to_vec())];
    let mut stream = stream_of(&send, true, 128, &[]);
    let header = [
        0, 21, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0,
    ];
    assert_eq!(stream[..24], [&header[..], b"abc\0"].concat());
    assert_eq!(stream[24..], crc32c::crc32c(&stream[..24]).to_le_bytes());
    stream[21] ^= 1;
    assert_eq!(
        parse(&stream, true, &[], false),
        (vec![], Some(TerminateCode::CRC.into()))
    );
}
