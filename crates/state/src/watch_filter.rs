//! The bits by which a shard tells the sequencer what it may be watching, so that other writes let it sleep.

use std::iter;

use ahash::RandomState;

pub type WatchBit = u16;

/// A filter has a bit for each value of [`WatchBit`].
pub const FILTER_WORDS: usize = (1 << WatchBit::BITS) / 64;

/// The same on every thread. Paths that share a bit cost only a needless wake-up.
const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);

pub fn bit_of_watch(path: &[u8], is_recursive: bool) -> WatchBit {
    // Without its slash, the root is a prefix like any other.
    let path = if is_recursive && path == b"/" { b"" } else { path };
    HASHER.hash_one((path, is_recursive)) as WatchBit
}

/// The bit of each watch that an event on `path` can fire.
pub fn bits_of_event(path: &[u8]) -> impl Iterator<Item = WatchBit> {
    let ends = (0..=path.len()).filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
    iter::once(bit_of_watch(path, false)).chain(ends.map(|end| bit_of_watch(&path[..end], true)))
}

/// The word of the filter that holds `bit`, and the mask within that.
pub fn place_of(bit: WatchBit) -> (usize, u64) {
    (usize::from(bit / 64), 1 << (bit % 64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_has_the_bit_of_each_watch_that_it_fires() {
        let fires = |event: &str, watch: &str, is_recursive| {
            bits_of_event(event.as_bytes()).any(|bit| bit == bit_of_watch(watch.as_bytes(), is_recursive))
        };
        for (event, watch) in
            [("/", "/"), ("/a", "/"), ("/a/b/c", "/a"), ("/a/b/c", "/a/b"), ("/a/b", "/a/b")]
        {
            assert!(fires(event, watch, true), "{event} {watch}");
            assert_eq!(fires(event, watch, false), event == watch, "{event} {watch}");
        }
        assert!(!fires("/ab", "/a", true) && !fires("/a", "/a/b", true));
    }
}
