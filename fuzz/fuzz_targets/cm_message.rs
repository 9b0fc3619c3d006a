//! No bytes crash the parser of scm's and ucm's message, and what it accepts survives the wire.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    daplrs::transport::native::assert_parses_safely(input);
});
