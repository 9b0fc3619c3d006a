use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PLAIN: &str = "ib0 u2.0 nonthreadsafe default libdaplrs.so.2 dapl.2.0 \"ib0 0\" \"\"\n";

fn plain_at(number: usize) -> Result<Line, BadLine> {
    Ok(Line {
        number,
        name: "ib0".into(),
        version: Version { major: 2, minor: 0 },
        thread_safe: false,
        enabled: true,
        library: "libdaplrs.so.2".into(),
        parameters: "ib0 0".into(),
    })
}

#[test]
fn a_line_means_the_same_however_it_was_saved() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{FEFF}{PLAIN}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let spellings: [Vec<u8>; 16] = [
        PLAIN.into(),
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.trim_end().into(),
        format!("\u{FEFF}{PLAIN}").into(),
        PLAIN.replacen(' ', "\t \u{A0}", 6).into(),
        PLAIN
            .replace("u2.0 nonthreadsafe default", "U2.0 NonThreadSafe DEFAULT")
            .into(),
        PLAIN.replace(" \"\"", "").into(),
        PLAIN.replace(" dapl.2.0", " \\ \r\n\tdapl.2.0").into(),
        PLAIN.replace(" dapl.2.0", "\\\ndapl.2.0").into(),
        PLAIN.replace("ib0 0", "ib0 \\\n0").into(),
        PLAIN.replace("\"ib0 0\"", "\u{201C}ib0 0\u{201D}").into(),
        [PLAIN.trim_end().as_bytes(), b" # caf\xE9 \"\\"].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [utf16(u16::to_le_bytes), b"\n".into()].concat(),
    ];
    for bytes in spellings {
        assert_eq!(parse(&bytes), [plain_at(1)], "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_comment_that_ends_in_a_backslash_swallows_nothing() {
    assert_eq!(
        parse(format!("# name \\\n{PLAIN}").as_bytes()),
        [plain_at(2)]
    );
}

#[test]
fn nondefault_and_kernel_lines_are_disabled() {
    for text in [
        PLAIN.replace(" default", " nondefault"),
        PLAIN.replace("u2", "k2"),
    ] {
        assert!(!parse(text.as_bytes())[0].as_ref().unwrap().enabled);
    }
}

#[test]
fn a_bad_line_names_its_field_and_spares_the_next() {
    let long_name = "n".repeat(DAT_NAME_MAX_LENGTH) + " u2";
    for (good, bad, field) in [
        ("ib0 u2", long_name.as_str(), 1),
        ("ib0 u2", "i\0b u2", 1),
        ("u2.0", "2.0", 2),
        ("nonthreadsafe", "safe", 3),
        ("default", "yes", 4),
        ("libdaplrs.so.2", "\"\"", 5),
        ("dapl.2.0 ", "", 6),
        ("\"ib0 0\" \"\"", "", 7),
        ("\"ib0 0\" \"\"", "\"ib0 0", 7),
        ("\"ib0 0\" \"\"", "mlx5_0 2", 8),
        ("\"ib0 0\"", "ib0 0", 9),
    ] {
        let lines = parse((PLAIN.replace(good, bad) + PLAIN).as_bytes());
        let first = lines[0].as_ref().unwrap_err();
        assert_eq!((first.number, first.field), (1, field), "{first}");
        assert_eq!(lines[1..], [plain_at(2)]);
    }
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0xDA7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_quoted_fields_survive_any_layout(
        name in "[ -~é]{1,40}",
        library in "[ -~é]{1,40}",
        parameters in "[ -~é]{0,40}",
        gaps in proptest::collection::vec("[ \t]{1,3}|[ \t]?\\\\ ?(\n|\r\n)[ \t]?", 7),
        end in "( +#[ -~]{0,20})?(\n|\r\n|\r)?",
    ) {
        let words = [&quoted(&name), "u1.2", "threadsafe", "default", &quoted(&library), "a.b.1.2", &quoted(&parameters)];
        let text: String = words.iter().zip(&gaps).map(|(word, gap)| format!("{word}{gap}")).collect();
        let version = Version { major: 1, minor: 2 };
        let line = Line { number: 1, name, version, thread_safe: true, enabled: true, library, parameters };
        prop_assert_eq!(parse(format!("{text}\"\"{end}").as_bytes()), [Ok(line)]);
    }

    #[test]
    fn no_garbage_harms_the_lines_around_it(
        garbage in proptest::collection::vec(
            prop_oneof![any::<u8>(), proptest::sample::select(b"\"\\# \r\n".to_vec())],
            0..200,
        ),
    ) {
        let lines = parse(&[PLAIN.as_bytes(), &garbage, b"\n\n", PLAIN.as_bytes()].concat());
        let last = lines.last().unwrap().clone();
        prop_assert_eq!(&lines[0], &plain_at(1));
        prop_assert_eq!(last.map(|line| Line { number: 1, ..line }), plain_at(1));
    }
}
