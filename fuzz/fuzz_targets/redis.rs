//! Any bytes, in either direction, must leave the decoder of Redis's protocol with no panic, with every command
//! ended, and with the same result whether they came whole or one by one.

#![no_main]
#![allow(dead_code)]

#[path = "../../loadtest/src/net/resp"]
mod resp {
    mod frames;
    mod session;
    pub mod tests {
        pub mod replay;
    }
}

use resp::tests::replay::replay;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A zero byte passes the turn to the other side.
    let pieces = input.split(|byte| *byte == 0).enumerate().map(|(turn, bytes)| (turn % 2 == 0, bytes.to_vec()));
    let pieces: Vec<_> = pieces.collect();
    let single = pieces.iter().flat_map(|(side, bytes)| bytes.iter().map(|byte| (*side, vec![*byte])));
    assert_eq!(replay(&pieces), replay(&single.collect::<Vec<_>>()));
});
