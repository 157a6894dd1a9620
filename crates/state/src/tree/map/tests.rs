use std::collections::BTreeMap;
use std::sync::Arc;

use super::super::map_config::PAGE_CAPACITY;
use super::{BODY_MAX, Contents, DetachedRecord, Map};

type MapModel = BTreeMap<(u64, String), (Option<u32>, Vec<u8>)>;
/// The `Arc` counts the records that are alive.
type Counted = Map<(u32, Arc<()>)>;

fn contents(map: &Counted) -> MapModel {
    assert!(map.iter_from(0).is_sorted_by_key(|(key, _)| key));
    let all = map.iter_from(0);
    all.map(|(key, e)| {
        ((key, e.name().to_owned()), (e.optional_head().map(|head| head.0), e.body().to_vec()))
    })
    .collect()
}

#[test]
fn frozen_copies_keep_their_contents_and_all_memory_is_freed() {
    let (seeds, steps) = if cfg!(miri) { (2, 500) } else { (12, 12_000) };
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let alive = Arc::new(());
        let (mut map, mut model, mut copies) = (Counted::default(), MapModel::new(), Vec::new());
        let keys = [600, 40, 3000][seed as usize % 3];
        // The greatest key is also what fills the unused part of a page.
        let keys = if seed % 2 == 0 { u64::MAX - keys..=u64::MAX } else { 0..=keys };
        for step in 0..steps {
            let (key, name) = (rng.u64(keys.clone()), ["", "a", "bc"][rng.usize(..3)].to_owned());
            let shrinking = step * 4 / steps % 2 == 1;
            let head = rng.bool().then_some(step);
            let mut body = vec![step as u8; if step % 200 == 0 { BODY_MAX } else { rng.usize(..40) }];
            let new = Contents { head: head.map(|head| (head, alive.clone())), body: &body };
            match rng.u32(..100) {
                0..3 => copies.push((map.freeze(), model.clone())),
                3..6 if !copies.is_empty() => {
                    let (copy, expected) = copies.swap_remove(rng.usize(..copies.len()));
                    assert_eq!((contents(&copy), copy.len()), (expected.clone(), expected.len()));
                }
                6..20 => {
                    let old = map.replace(key, &name, |old| (new, old.body().to_vec()));
                    assert_eq!(old.as_ref(), model.get(&(key, name.clone())).map(|entry| &entry.1));
                    model.entry((key, name)).and_modify(|entry| *entry = (head, body));
                }
                20..90 if shrinking => {
                    let (key, name) =
                        model.range((key, name.clone())..).next().map_or((key, name), |e| e.0.clone());
                    map.remove(key, &name);
                    model.remove(&(key, name));
                }
                _ => {
                    if step % 4 == 0 {
                        let mut detached = DetachedRecord::new(&name, new);
                        detached.body_mut().fill(7);
                        body.fill(7);
                        let was_there = model.contains_key(&(key, name.clone()));
                        assert_eq!(map.put_detached(key, detached), was_there.then_some(&*name));
                    } else {
                        map.put(key, &name, new);
                    }
                    assert_eq!(map.get(key, &name).unwrap().body(), body);
                    model.insert((key, name), (head, body));
                }
            }
            let from = rng.u64(keys.clone());
            let asked = &[from, 0, u64::MAX][..step as usize % 4];
            for (&key, hint) in asked.iter().zip(map.prefetch(asked)) {
                if let Some((_, entry)) = map.iter_from(key).next().filter(|&(found, _)| found == key) {
                    assert!(std::ptr::eq(hint.unwrap().body(), entry.body()));
                }
            }
            let first = model.range((from, String::new())..).next().map(|entry| entry.0.0);
            assert_eq!(map.iter_from(from).next().map(|entry| entry.0), first);
        }
        assert_eq!(contents(&map), model);
        drop(map);
        for (copy, expected) in copies {
            assert_eq!(contents(&copy), expected, "a copy outlives its writer");
        }
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

#[test]
fn a_slow_reader_keeps_only_what_it_can_see() {
    let alive = Arc::new(());
    let mut map = Counted::default();
    (0..50).for_each(|key| map.put(key, "", (0, alive.clone()).into()));
    let slow = map.freeze();
    for round in 1..20 {
        (0..50).for_each(|key| map.put(key, "", (round, alive.clone()).into()));
        drop(map.freeze());
    }
    map.reclaim(usize::MAX);
    assert_eq!(Arc::strong_count(&alive) - 1, 100);
    drop(slow);
    map.reclaim(usize::MAX);
    assert_eq!(Arc::strong_count(&alive) - 1, 50);
}

#[test]
#[expect(clippy::disallowed_methods, reason = "it tests the map across threads")]
fn readers_on_other_threads_see_whole_generations() {
    let mut map = Map::<u32>::default();
    std::thread::scope(|scope| {
        let readers = [(); 2].map(|()| {
            let (send, receive) = crossbeam_channel::bounded::<(u32, Map<u32>)>(4);
            scope.spawn(move || {
                for (round, copy) in receive {
                    assert_eq!(copy.iter_from(0).filter(|(_, entry)| *entry.head() == round).count(), 70);
                }
            });
            send
        });
        for round in 0..if cfg!(miri) { 12 } else { 2000 } {
            (0..70).for_each(|key| map.put(key, "name", Contents { head: Some(round), body: b"body" }));
            readers.iter().for_each(|reader| reader.send((round, map.freeze())).unwrap());
        }
        drop(map);
    });
}

#[test]
fn pages_split_and_merge_on_every_level_while_copies_are_in_use() {
    let count = (PAGE_CAPACITY * PAGE_CAPACITY) as u64;
    let mut map = Map::<u64>::default();
    let mut copies = Vec::new();
    let mut keys = Vec::from_iter(0..count);
    for &key in &keys {
        map.put(key, "", key.into());
        copies.extend((key % (count / 5) == 0).then(|| (map.freeze(), Vec::from_iter(0..=key))));
    }
    assert_eq!(map.height(), 3);
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    while let Some(key) = keys.pop() {
        map.remove(key, "");
        copies.extend((key % (count / 5) == 0).then(|| (map.freeze(), keys.clone())));
    }
    assert_eq!(map.height(), 1);
    for (copy, mut expected) in copies {
        expected.sort_unstable();
        assert!(copy.iter_from(0).map(|(_, entry)| *entry.head()).eq(expected));
        drop(copy);
        map.reclaim(usize::MAX);
    }
}
