//! What recovery makes of files that are odd, torn, damaged or missing.

use bytes::BufMut;
use proto::Put;
use proto::txn::DIGEST_VERSION;
use state::tree::ZxidDigest;

use super::super::log_format::{MAX_WRITE, record_len};
use super::*;

/// `snapshot.0` and one log.
fn disk_with(chain: &Chain) -> (SimDisk, PathBuf) {
    let disk = SimDisk::new(0);
    chain.put_snapshot(&disk, 0);
    let log = chain.put_log(&disk, 0..chain.txns.len());
    (disk, log)
}

/// Where the record at `index` starts.
fn offset_of(chain: &Chain, index: usize) -> usize {
    FILE_HEADER.len() + chain.txns[..index].iter().map(|txn| record_len(txn)).sum::<usize>()
}

#[test]
fn any_changed_byte_in_a_log_is_refused_with_its_place() {
    // Records that start from 1 to 4 bytes before a sector's end have zeros there.
    let chain = (0..512).map(|len| Chain::of(4, len)).find(|chain| offset_of(chain, 2) % 512 == 508).unwrap();
    let (disk, log) = disk_with(&chain);
    disk.edit(&log, |bytes| bytes.resize(200_000, 0));
    for offset in FILE_HEADER.len()..offset_of(&chain, 4) - 1 {
        let disk = disk.fork(offset as u64);
        disk.corrupt(&log, offset);
        let record = (0..4).map(|index| offset_of(&chain, index)).rfind(|start| *start <= offset).unwrap();
        let message = damage_of(&disk).to_string();
        assert!(
            message.starts_with(&format!("{log:?} is damaged at offset {record}:")),
            "{offset}: {message}"
        );
    }
}

#[test]
fn a_log_may_be_cut_short_at_any_byte() {
    let chain = Chain::of(3, 20);
    let (disk, log) = disk_with(&chain);
    for (len, padded) in (0..=offset_of(&chain, 3)).flat_map(|len| [(len, false), (len, true)]) {
        let disk = disk.fork(0);
        disk.edit(&log, |bytes| bytes.truncate(len));
        if padded && len >= FILE_HEADER.len() {
            disk.edit(&log, |bytes| bytes.resize(4096, 0));
        }
        let whole = (1..=3).filter(|count| offset_of(&chain, *count) <= len).count();
        assert_recovers(&disk, &standalone(), &chain.views[whole]);
        let left = disk.read(&log).ok().map(|file| file.len());
        assert_eq!(left, (whole > 0).then(|| offset_of(&chain, whole)));
    }
}

#[test]
fn every_subset_of_the_last_writes_sectors_recovers() {
    // The write starts at each of the 13 places where a sector's end splits the record's prefix.
    let base = offset_of(&Chain::of(1, 0), 1);
    for start in (499..=512).chain([300]) {
        let mut chain = Chain::of(1, start - base);
        (0..3).for_each(|_| drop(chain.push_next(&[7; 600])));
        let (disk, log) = disk_with(&chain);
        for lost in 0..1 << 6 {
            let disk = disk.fork(0);
            disk.edit(&log, |bytes| {
                bytes.resize(4096, 0);
                for sector in (0..6).filter(|sector| lost >> sector & 1 == 1) {
                    bytes[start.max(sector * 512)..(sector + 1) * 512].fill(0);
                }
            });
            let (torn, sound) = (disk.read(&log).unwrap(), log_file(&chain.txns));
            let whole = (1..=4).rfind(|count| torn.starts_with(&sound[..offset_of(&chain, *count)])).unwrap();
            assert_recovers(&disk, &standalone(), &chain.views[whole]);
        }
    }
}

#[test]
fn a_blank_sector_is_damage_if_more_than_one_write_follows_it() {
    let chain = Chain::of(12, MAX_WRITE / 10);
    let (disk, log) = disk_with(&chain);
    disk.edit(&log, |bytes| bytes[512..1024].fill(0));
    assert!(matches!(damage_of(&disk), Damage::Corrupt { offset: 16, .. }));
}

#[test]
fn an_older_log_may_end_early_only_if_nothing_is_missing() {
    let chain = Chain::of(6, 900);
    let disk = SimDisk::new(0);
    chain.put_snapshot(&disk, 0);
    let (older, newer) = (chain.put_log(&disk, 0..4), chain.put_log(&disk, 3..6));
    let fourth = offset_of(&chain, 3);
    assert_recovers(&disk.fork(0), &standalone(), &chain.view());

    let holed = disk.fork(0);
    holed.edit(&older, |bytes| bytes[fourth.next_multiple_of(512)..][..512].fill(0));
    assert_recovers(&holed.fork(0), &standalone(), &chain.view());
    holed.edit(&older, |bytes| bytes[fourth - 512..fourth].fill(0));
    assert!(matches!(damage_of(&holed), Damage::Corrupt { path, .. } if path == older));

    disk.edit(&older, |bytes| bytes.truncate(fourth + 50));
    assert_recovers(&disk.fork(0), &standalone(), &chain.view());
    disk.edit(&older, |bytes| bytes.truncate(fourth - 1));
    assert!(matches!(damage_of(&disk), Damage::Gap { path, offset: 16, .. } if path == newer));
    assert_eq!(disk.read(&older).unwrap().len(), fourth - 1, "evidence is kept");
}

#[test]
fn a_gap_after_the_snapshot_is_found_even_across_epochs() {
    let mut chain = Chain::of(3, 5);
    chain.push(zxid(2, 1), b"");
    chain.push(zxid(2, 2), b"");
    for (snapshot, first) in [(1, 2), (3, 4)] {
        let disk = SimDisk::new(0);
        chain.put_snapshot(&disk, snapshot);
        chain.put_log(&disk, first..5);
        assert!(matches!(damage_of(&disk), Damage::Gap { .. }));
    }
    chain.push(zxid(3, 70), b"an epoch that really starts late");
    assert_recovers(&disk_with(&chain).0, &standalone(), &chain.view());
}

#[test]
fn a_jump_from_an_epochs_start_is_a_gap_unless_epochs_are_set_to_start_there() {
    let mut tree = Chain::of(2, 5).tree;
    tree.set_zxid(zxid(2, 0));
    let mut chain = Chain::after(tree);
    chain.push(zxid(2, 70), b"");
    let disk = disk_with(&chain).0;
    let starting_at = |initial_counter| Settings { initial_counter, ..standalone() };
    for counter in [0, 68] {
        assert!(recover(&disk.fork(0), &starting_at(counter)).is_err());
    }
    assert_recovers(&disk, &starting_at(69), &chain.view());
}

#[test]
fn a_refusal_logged_under_the_previous_zxid_is_passed_over() {
    let chain = Chain::of(2, 5);
    let mut refusal = Vec::new();
    let header = TxnHeader { zxid: zxid(1, 1), ..Default::default() };
    Txn { header, change: Change::Error(-5), digest: None }.encode(&mut refusal);
    let (disk, log) = disk_with(&chain);
    put(&disk, &log, &log_file([&chain.txns[0], &refusal.into(), &chain.txns[1]]));
    let recovered = assert_recovers(&disk, &standalone(), &chain.view());
    assert_eq!(recovered.recent, [(zxid(1, 1), chain.txns[0].clone()), (zxid(1, 2), chain.txns[1].clone())]);
}

#[test]
fn a_snapshot_at_an_epochs_start_hides_the_branch_below_it() {
    let diverged = Chain::of(3, 5);
    let (disk, _) = disk_with(&diverged);
    let mut chain = diverged.prefix(2);
    chain.tree.set_zxid(zxid(2, 0));
    let mut chain = Chain::after(chain.tree);
    let snapshot = chain.put_snapshot(&disk, 0);
    assert_eq!(assert_recovers(&disk, &member(), &chain.view()).before_recent, zxid(2, 0));
    chain.push_next(b"");
    chain.put_log(&disk, 0..1);
    assert_recovers(&disk, &member(), &chain.view());
    disk.corrupt(&snapshot, 0);
    assert!(matches!(damage_of(&disk), Damage::Gap { .. }));
}

#[test]
fn a_fuzzy_snapshot_is_compared_only_from_its_digest_on() {
    let chain = Chain::of(6, 5);
    let (disk, _) = disk_with(&chain);
    put(&disk, &in_data("snapshot.100000002"), &snapshot_file(&chain.views[4], PLAIN));
    assert_eq!(assert_recovers(&disk, &standalone(), &chain.view()).before_recent, zxid(1, 2));
}

#[test]
fn a_snapshot_that_caught_the_next_txn_before_its_digest_did_is_no_mismatch() {
    let chain = Chain::of(4, 5);
    let (behind, ahead) = (chain.prefix(2).view(), chain.prefix(3).view());
    let mut file =
        snapshot_file(&ahead, SnapshotFormat { with_digest: false, with_last_zxid: false, ..PLAIN });
    file.put_i64(behind.zxid().0);
    file.put_i32(DIGEST_VERSION);
    file.put_u64(behind.digest());
    file.put_u64(simd_adler32::adler32(&&file[..]).into());
    file.put_text("/");
    for (history, mismatches) in [(chain.prefix(3), 0), (chain.prefix(2), 1)] {
        let (disk, _) = disk_with(&history);
        put(&disk, &in_data("snapshot.100000002"), &file);
        let recovered = recover(&disk, &member()).unwrap();
        assert_eq!((recovered.before_recent, recovered.digest_mismatches), (behind.zxid(), mismatches));
    }
}

#[test]
fn digest_mismatches_are_counted_and_not_fatal() {
    let (disk, _) = disk_with(&Chain::of(5, 5));
    Chain::of(2, 6).put_snapshot(&disk, 2);
    assert_eq!(recover(&disk, &member()).unwrap().digest_mismatches, 3);
    assert_eq!(recover(&disk, &Settings { digest_enabled: false, ..member() }).unwrap().digest_mismatches, 0);
}

#[test]
fn every_format_of_snapshot_loads_and_no_damaged_one_does() {
    let (large, small) = (Chain::of(5, 150_000).view(), Chain::of(1, 5).view());
    for compression in [Compression::None, Compression::Gzip, Compression::Snappy] {
        let path = in_data(&format!("snapshot.1{}", compression.suffix()));
        let load = |file: &[u8]| load_snapshot(&path, file, Zxid(1), Default::default());
        for (with_digest, with_last_zxid) in [(false, false), (false, true), (true, false), (true, true)] {
            let file = snapshot_file(&large, SnapshotFormat { compression, with_digest, with_last_zxid });
            let loaded = load(&file).unwrap();
            assert_eq!(loaded.tree.digest(), large.digest());
            assert_eq!(
                loaded.digest,
                with_digest.then(|| ZxidDigest { zxid: large.zxid(), digest: large.digest() })
            );
            assert!(snapshot::is_sealed(&path, &file));
        }
        let file = snapshot_file(&small, SnapshotFormat { compression, ..PLAIN });
        for offset in 0..file.len() {
            let mut changed = file.clone();
            changed[offset] ^= 0x10;
            // A container's header has idle bytes, and a cut may fall right behind a seal.
            for damaged in [&changed[..], &file[..offset]] {
                let loaded = load(damaged).ok().map(|snapshot| snapshot.tree.digest());
                assert_eq!(loaded, snapshot::is_sealed(&path, damaged).then(|| small.digest()), "{offset}");
            }
            assert!(compression != Compression::None || load(&changed).is_err());
        }
    }
}

#[test]
fn a_flipped_bit_in_a_snapshot_does_not_pass_for_a_cut_nor_a_cut_for_damage() {
    let load = |file: &[u8]| load_snapshot(&in_data("snapshot.1"), file, Zxid(1), Default::default());
    let file = snapshot_file(&Chain::of(2, 5).view(), PLAIN);
    for offset in 0..file.len() {
        let is_damage = matches!(load(&file[..offset]), Err(Damage::Corrupt { .. }));
        // This one cut leaves as much of the digest's trailer as the last zxid's would take.
        assert_eq!(is_damage, offset == file.len() - 33, "{offset}");
        for bit in 0..8 {
            let mut changed = file.clone();
            changed[offset] ^= 1 << bit;
            assert!(matches!(load(&changed), Err(Damage::Corrupt { .. })), "bit {bit} at {offset}");
        }
    }
}

#[test]
fn an_older_snapshot_is_used_only_if_the_logs_cover_the_damaged_one() {
    let chain = Chain::of(6, 5);
    let with_logs = |logs: &[(usize, usize)]| {
        let disk = SimDisk::new(0);
        chain.put_snapshot(&disk, 1);
        let newest = chain.put_snapshot(&disk, 4);
        logs.iter().for_each(|&(from, to)| drop(chain.put_log(&disk, from..to)));
        disk.edit(&newest, |bytes| *bytes.last_mut().unwrap() ^= 1);
        (disk, newest)
    };
    assert_recovers(&with_logs(&[(0, 3), (3, 6)]).0, &member(), &chain.view());
    assert!(matches!(damage_of(&with_logs(&[(0, 3), (4, 6)]).0), Damage::Gap { .. }));
    let (disk, newest) = with_logs(&[(0, 3)]);
    assert!(matches!(damage_of(&disk), Damage::Corrupt { path, .. } if path == newest));

    // ZooKeeper leaves this when it is killed while it writes a leader's snapshot.
    disk.edit(&newest, |bytes| bytes.truncate(100));
    assert_recovers(&disk, &member(), &chain.views[3]);
    assert_eq!(names(&disk, "snapshot."), ["snapshot.100000001"]);
}

#[test]
fn logs_without_a_snapshot_need_snapshot_trust_empty() {
    let (chain, disk) = (Chain::of(2, 5), SimDisk::new(0));
    chain.put_log(&disk, 0..2);
    assert!(matches!(damage_of(&disk), Damage::NoSnapshot(_)));
    assert_recovers(&disk, &Settings { trust_empty_snapshot: true, ..standalone() }, &chain.view());
    assert_recovers(&disk, &standalone(), &chain.view());
}

#[test]
fn epochs_are_raised_to_the_history_and_a_damaged_one_is_refused() {
    let (disk, _) = disk_with(&Chain::of(1, 5));
    put(&disk, &in_data("currentEpoch"), b"0");
    put(&disk, &in_data("acceptedEpoch"), b"0");
    recover(&disk, &member()).unwrap();
    assert_eq!(disk.read(&in_data("currentEpoch")).unwrap(), "1");
    assert_eq!(disk.read(&in_data("acceptedEpoch")).unwrap(), "1");
    put(&disk, &in_data("acceptedEpoch"), b"");
    assert_eq!(recover(&disk, &member()).unwrap().accepted_epoch, Epoch(1), "the progress record has it");
    put(&disk, &in_data("acceptedEpoch"), b"");
    disk.lose(&in_data("ringkeeper.progress"));
    assert!(matches!(recover(&disk, &member()), Err(StorageError::BadEpoch(_))));
}

#[test]
fn wrong_directories_are_named() {
    let settings = Settings { datadir_autocreate: false, ..standalone() };
    assert!(matches!(recover(&SimDisk::new(0), &settings), Err(StorageError::MissingDirectory(_))));
    let swapped = Settings::new("/log", "/data");
    assert!(matches!(recover(&disk_with(&Chain::of(1, 5)).0, &swapped), Err(StorageError::Misplaced(_))));
}
