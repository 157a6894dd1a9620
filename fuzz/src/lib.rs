//! What is done with each fuzzed input. `scripts/fuzz` hands these targets to libFuzzer; their tests
//! need no fuzzer.

#![forbid(unsafe_code)]

mod files;
mod logins;
mod messages;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::Path;

pub use files::{LOG, SNAPSHOT};
pub use logins::{JAAS, SASL};
pub use messages::{CLIENT_FRAMES, PEER_PACKETS};

pub struct FuzzTarget {
    name: &'static str,
    /// Sound inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was accepted. Only a panic, a hang or a flood of memory is a finding.
    accepts: fn(&[u8]) -> bool,
}

impl FuzzTarget {
    /// Puts the seeds where cargo-fuzz keeps the corpus.
    pub fn write_seeds(&self) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        fs::create_dir_all(&corpus).expect("the checkout is writable");
        for (number, seed) in (self.seeds)().into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("the checkout is writable");
        }
    }

    pub fn check(&self, input: &[u8]) {
        (self.accepts)(input);
    }
}

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes
}
