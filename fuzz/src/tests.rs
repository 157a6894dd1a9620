//! Each target on its seeds, and on damaged copies of them.

use std::panic;

use fastrand::Rng;

use super::*;

const ROUNDS: u64 = 4000;
const EDGES: [i64; 8] = [-2, -1, 0, 1, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];

fn damage(input: &mut Vec<u8>, rng: &mut Rng) {
    let (at, edge) = (rng.usize(..=input.len()), EDGES[rng.usize(..EDGES.len())]);
    let from = rng.usize(..=input.len());
    let (removed, added) = match rng.u8(..6) {
        0 => (1, vec![rng.u8(..)]),
        1 => (1, Vec::from_iter(input.get(from).copied())),
        2 => (4, (edge as i32).to_be_bytes().into()),
        3 => (8, edge.to_be_bytes().into()),
        4 => (rng.usize(..40), Vec::new()),
        _ => (0, input[from..].iter().take(rng.usize(..80)).copied().collect()),
    };
    input.splice(at..input.len().min(at + removed), added);
}

#[test]
fn seeds_are_accepted_and_damage_to_them_causes_no_panic() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    for FuzzTarget { name, seeds, accepts } in [CLIENT_FRAMES, PEER_PACKETS, LOG, SNAPSHOT, SASL, JAAS] {
        let (seeds, mut refused) = (seeds(), 0);
        seeds.iter().for_each(|seed| assert!(accepts(seed), "{name}: {}", seed.escape_ascii()));
        for round in 0..rounds {
            let rng = &mut Rng::with_seed(round);
            let mut input = seeds[rng.usize(..seeds.len())].clone();
            (0..rng.u8(1..5)).for_each(|_| damage(&mut input, rng));
            let outcome = panic::catch_unwind(|| accepts(&input));
            refused += u64::from(!outcome.unwrap_or_else(|_| panic!("{name}: {}", input.escape_ascii())));
        }
        assert!(refused > 0, "{name} accepts anything");
    }
}
