//! No frames, over either link, change memory that a peer may not.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    daplrs::transport::soft::assert_guards_hold(input);
});
