//! Any bytes, in either direction, must leave the relay's parser with no panic, with every execution
//! ended, and with the same result whether they came whole or one by one.
//!
//! It takes the parser's files alone, so that it builds in seconds.

#![no_main]
#![allow(dead_code)]

#[path = "../../loadtest/src/net"]
mod net {
    pub mod sql {
        pub mod lexer;
    }
}

#[path = "../../loadtest/src/net/postgres"]
mod relay {
    mod frames;
    mod session;
    mod statement;
    mod timeouts;
    pub mod tests {
        pub mod replay;
    }
}

use relay::tests::replay::{Side, replay};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Each piece is a side, a length and its bytes. Most get a true length, or few would pass the framing.
    let (mut rest, mut pieces) = (input, Vec::new());
    while let [kind, length, after @ ..] = rest {
        let bytes;
        (bytes, rest) = after.split_at(usize::from(*length).min(after.len()));
        let side = if kind & 1 == 0 { Side::Client } else { Side::Server };
        pieces.push(match bytes {
            [tag, body @ ..] if kind & 6 != 0 => {
                (side, [&[*tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat())
            }
            raw => (side, raw.to_vec()),
        });
    }
    let single = pieces.iter().flat_map(|(side, bytes)| bytes.iter().map(|byte| (*side, vec![*byte])));
    assert_eq!(replay(&pieces), replay(&single.collect::<Vec<_>>()));
});
