//! Noticing that acknowledged txns are gone, keeping what is left, and mending it.

use proto::quorum::MemberState;
use zab::storage_commands::{Command, Hole};

use super::super::log_format::{file_header, record_len};
use super::super::set_aside::ROUNDS_MAX;
use super::*;

/// A server that has logged and committed all of `chain`.
fn running(settings: &Settings, chain: &Chain) -> (SimDisk, TestDriver) {
    let disk = SimDisk::new(0);
    let (mut driver, _) = TestDriver::open(&disk, settings).unwrap();
    if settings.ensemble {
        let epoch = chain.tree.zxid().epoch();
        driver.run([Command::SetAcceptedEpoch(epoch), Command::SetCurrentEpoch(epoch, Default::default())]);
    }
    for index in 0..chain.txns.len() {
        driver.run([chain.append(index), Command::Committed(chain.views[index + 1].clone())]);
    }
    (disk, driver)
}

fn stopped(settings: &Settings, chain: &Chain) -> SimDisk {
    let (disk, driver) = running(settings, chain);
    driver.close();
    disk
}

/// Its values are zeros, and its epoch changes where a log ends.
fn two_epochs() -> Chain {
    let mut chain = Chain::new();
    for (epoch, counter) in (1..=4).map(|counter| (1, counter)).chain((1..=4).map(|counter| (2, counter))) {
        chain.push(zxid(epoch, counter), &[0; 1100]);
    }
    chain
}

fn contents(disk: &SimDisk) -> Vec<(PathBuf, Bytes)> {
    disk.files().into_iter().map(|path| (path.clone(), disk.read(&path).unwrap())).collect()
}

fn logs(disk: &SimDisk) -> Vec<PathBuf> {
    names(disk, "log.").iter().map(|name| in_log(name)).collect()
}

/// Copies of the disk, each with one sector of a log zeroed or one log lost.
fn each_damaged_copy(disk: &SimDisk) -> Vec<SimDisk> {
    let mut harmed = Vec::new();
    for log in logs(disk) {
        for sector in 0..disk.read(&log).unwrap().len() / 512 {
            harmed.push(disk.fork(0));
            harmed.last().unwrap().edit(&log, |bytes| bytes[sector * 512..][..512].fill(0));
        }
        harmed.push(disk.fork(0));
        harmed.last().unwrap().lose(&log);
    }
    harmed
}

#[test]
fn a_standalone_server_serves_all_or_changes_nothing() {
    let chain = two_epochs();
    let mut refusals = 0;
    for disk in each_damaged_copy(&stopped(&standalone(), &chain)) {
        let before = contents(&disk);
        match recover(&disk, &standalone()) {
            Ok(recovered) => assert_eq!(fingerprint(&recovered.tree), fingerprint(&chain.tree)),
            Err(error) => {
                assert!(error.to_string().contains("ringkeeper repair overrule"), "{error}");
                assert_eq!(contents(&disk), before);
                refusals += 1;
            }
        }
    }
    assert!(refusals > chain.txns.len());
}

#[test]
fn a_flipped_bit_among_zeros_is_no_torn_tail_even_without_a_record() {
    let (chain, disk) = (two_epochs(), SimDisk::new(0));
    chain.put_snapshot(&disk, 0);
    let log = chain.put_log(&disk, 0..2);
    for bit in 8 * FILE_HEADER.len()..8 * disk.read(&log).unwrap().len() {
        let disk = disk.fork(0);
        disk.edit(&log, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
        assert!(matches!(recover(&disk, &standalone()), Err(StorageError::Lost(_))), "bit {bit}");
    }
}

#[test]
fn a_flipped_bit_in_the_last_txn_of_an_epoch_seldom_hides_what_follows_and_never_hides_a_txn() {
    let (mut chain, disk) = (Chain::new(), SimDisk::new(0));
    for (epoch, counter) in [(1, 1), (1, 2), (1, 3), (2, 1)] {
        chain.push(zxid(epoch, counter), b"x");
    }
    let log = chain.put_log(&disk, 0..4);
    disk.edit(&log, |bytes| bytes[..FILE_HEADER.len()].copy_from_slice(&file_header(Zxid::ZERO)));
    let start = FILE_HEADER.len() + chain.txns[..2].iter().map(|txn| record_len(txn)).sum::<usize>();
    let bits = 8 * record_len(&chain.txns[2]);
    let mut hidden = 0;
    for bit in 0..bits {
        let disk = disk.fork(0);
        disk.edit(&log, |bytes| bytes[start + bit / 8] ^= 1 << (bit % 8));
        let files = Files::new(disk.shared(), member());
        let after = |counter| files.read_consecutive(zxid(1, counter), zxid(2, 1), u64::MAX).unwrap().len();
        assert_eq!([after(2), after(4)], [0, 0], "bit {bit}");
        hidden += 1 - after(3);
    }
    assert_eq!(hidden, 8 * (4 + 8), "only a bit of the length or of the zxid does");
}

#[test]
fn a_member_keeps_its_files_until_the_hole_is_filled_wherever_the_power_fails() {
    let chain = two_epochs();
    let peer = Files::new(stopped(&member(), &chain).shared(), member());
    let mend = |disk: &SimDisk| -> Result<(), StorageError> {
        let (mut driver, recovered) = TestDriver::open(disk, &member())?;
        let Some(loss) = recovered.loss else { return Ok(()) };
        assert_eq!((loss.had, loss.is_had_exact), (chain.tree.zxid(), true));
        let Hole { after, next, holds_next } = loss.hole.unwrap();
        let mut txns = peer.read_consecutive(after, next, u64::MAX).unwrap();
        txns.pop_if(|_| holds_next);
        driver.store.submit(Command::Patch { after, txns });
        driver.finish()
    };
    for disk in each_damaged_copy(&stopped(&member(), &chain)) {
        let (before, probe) = (contents(&disk), disk.fork(0));
        if recover(&probe, &member()).unwrap().loss.is_none() {
            continue;
        }
        assert_eq!(contents(&probe), before);
        mend(&probe).unwrap();
        for count in 0..probe.operations() - disk.operations() {
            let disk = disk.fork(count);
            disk.crash_after(count);
            drop(mend(&disk));
            disk.power_cut();
            mend(&disk).unwrap();
            assert_recovers(&disk, &member(), &chain.view());
            // No second copy of a log brings back what is cut off.
            for keep in chain.views[1..].iter().rev().map(|view| view.zxid()) {
                let (mut driver, _) = TestDriver::open(&disk, &member()).unwrap();
                driver.run([Command::Truncate { keep }]);
                driver.close();
                assert_eq!(recover(&disk, &member()).unwrap().tree.zxid(), keep);
            }
        }
    }
}

#[test]
fn overruling_goes_on_from_the_sound_beginning() {
    let chain = two_epochs();
    for settings in [standalone(), member()] {
        let disk = stopped(&settings, &chain);
        assert_eq!(overrule_loss(disk.shared(), settings.clone()).unwrap(), None);
        disk.lose(&logs(&disk)[2]);
        assert_eq!(overrule_loss(disk.shared(), settings.clone()).unwrap(), Some(zxid(1, 4)));
        disk.power_cut();
        let recovered = assert_recovers(&disk, &settings, &chain.views[4]);
        assert_eq!((recovered.current_epoch, recovered.is_new), (Epoch(settings.ensemble.into()), false));
        assert_eq!(names(&disk, "set-aside.1.log.").len(), 3);
    }
}

#[test]
fn a_wrong_log_dir_is_named_and_can_be_corrected() {
    let chain = two_epochs();
    for settings in [standalone(), member()] {
        let disk = stopped(&settings, &chain);
        let refusal = recover(&disk, &Settings { log_dir: "/lgo".into(), ..settings.clone() }).unwrap_err();
        assert!(matches!(refusal, StorageError::LogDirChanged { was, .. } if was == "/log"));
        assert!(!disk.exists(Path::new("/lgo")).unwrap());
        assert_recovers(&disk, &settings, &chain.view());
    }
}

#[test]
fn a_record_that_zookeeper_has_made_stale_reports_no_loss() {
    let chain = Chain::of(6, 5);
    let (disk, mut driver) = running(&member(), &chain.prefix(4));
    driver.run([chain.append(4), chain.append(5)]);
    driver.close();
    logs(&disk).iter().for_each(|log| disk.lose(log));
    chain.put_log(&disk, 0..4);
    assert!(recover(&disk.fork(0), &member()).unwrap().loss.is_some());
    // It has followed a leader of epoch 2, which lacked the last two.
    ["acceptedEpoch", "currentEpoch"].iter().for_each(|name| put(&disk, &in_data(name), b"2"));
    assert_eq!(assert_recovers(&disk, &member(), &chain.views[4]).committed, zxid(1, 4));
}

#[test]
fn only_the_committed_part_of_the_log_is_offered_for_reading() {
    let chain = Chain::of(6, 5);
    let (disk, mut driver) = running(&member(), &chain.prefix(4));
    driver.run([chain.append(4), chain.append(5)]);
    driver.close();
    let recovered = assert_recovers(&disk, &member(), &chain.view());
    assert_eq!(fingerprint(&recovered.committed_view.unwrap()), fingerprint(&chain.views[4]));
}

#[test]
fn a_member_knows_an_empty_directory_from_an_emptied_one() {
    let start = |settings: Settings, files: &[(&str, &str)]| {
        let disk = SimDisk::new(0);
        files.iter().for_each(|(path, text)| put(&disk, Path::new(path), text.as_bytes()));
        let [first, again] =
            [(); 2].map(|()| recover(&disk, &settings).map(|it| (it.loss.is_some(), it.is_new)).unwrap());
        assert_eq!(first, again);
        first
    };
    let (lost, new, known) = ((true, false), (false, true), (false, false));
    let (epoch, initialize) = (("/data/version-2/currentEpoch", "3\n"), ("/log/initialize", ""));
    let cautious = || Settings { db_autocreate: false, ..member() };
    assert_eq!(start(member(), &[]), new);
    assert_eq!(start(member(), &[("/data/version-2/acceptedEpoch", "3")]), known);
    assert_eq!(start(member(), &[epoch]), lost);
    assert_eq!(start(Settings { log_dir: "/data".into(), ..member() }, &[epoch]), lost);
    assert_eq!(start(member(), &[epoch, initialize]), known);
    assert_eq!(start(cautious(), &[]), (true, true));
    assert_eq!(start(cautious(), &[initialize]), known);
}

#[test]
fn a_missing_log_device_is_noticed_in_files_without_a_record() {
    let (chain, disk) = (Chain::of(4, 5), SimDisk::new(0));
    chain.put_snapshot(&disk, 2);
    assert!(recover(&disk.fork(0), &member()).unwrap().loss.is_none(), "a backup has no epoch files");
    assert_recovers(&disk.fork(0), &standalone(), &chain.views[2]);
    chain.put_snapshot(&disk, 3);
    assert!(matches!(recover(&disk, &standalone()), Err(StorageError::Lost(_))));
    put(&disk, &in_data("currentEpoch"), b"1");
    let loss = recover(&disk, &member()).unwrap().loss.unwrap();
    assert!(!loss.is_had_exact && !loss.may_lead);
}

#[test]
fn a_truncation_and_a_leaders_snapshot_keep_the_old_txns_readable() {
    let chain = Chain::of(6, 5);
    let (disk, mut driver) = running(&member(), &chain.prefix(3));
    driver.run((3..6).map(|index| chain.append(index)).chain([Command::Truncate { keep: zxid(1, 4) }]));
    assert_eq!(disk.read(&in_log("set-aside.1.log.100000005")).unwrap(), log_file(&chain.txns[4..]));
    driver.run([Command::InstallSnapshot(chain.view())]);
    let rounds = Files::new(disk.shared(), member()).set_aside_histories().unwrap();
    assert_eq!(fingerprint(&rounds[0].load(zxid(1, 2)).unwrap().tree), fingerprint(&chain.views[2]));
}

#[test]
fn what_is_set_aside_is_bounded_in_rounds_and_room_and_ages_out() {
    let mut chain = Chain::of(1, 5);
    let (disk, mut driver) = running(&member(), &chain);
    let mut install = |driver: &mut TestDriver| {
        chain.push_next(b"");
        driver.run([Command::InstallSnapshot(chain.view())]);
    };
    (0..ROUNDS_MAX + 5).for_each(|_| install(&mut driver));
    assert_eq!(names(&disk, "set-aside.").len(), ROUNDS_MAX);
    disk.set_capacity(disk.used_bytes() + 20_000);
    install(&mut driver);
    let kept = names(&disk, "set-aside.");
    assert!(
        (1..ROUNDS_MAX / 2).contains(&kept.len())
            && kept.iter().any(|name| name.starts_with("set-aside.70."))
    );

    disk.set_capacity(u64::MAX);
    for snapshots in 1..=member().snap_retain_count {
        driver.store.request_purge();
        driver.finish().unwrap();
        assert_eq!(names(&disk, "set-aside.").is_empty(), snapshots == member().snap_retain_count);
        driver.run([chain.push_next(b""), Command::Committed(chain.view())]);
        driver.store.request_snapshot();
        driver.finish().unwrap();
    }
}

#[test]
fn a_refill_begun_by_the_first_release_finds_the_last_zxid_in_the_set_aside_files() {
    let (chain, disk) = (Chain::of(4, 5), SimDisk::new(0));
    chain.put_snapshot(&disk, 0);
    put(&disk, &in_log("set-aside.1.log.100000001"), &log_file(&chain.txns));
    put(&disk, &in_data("ringkeeper.refilling"), b"");
    let loss = recover(&disk, &member()).unwrap().loss.unwrap();
    assert_eq!((loss.had, loss.may_lead), (zxid(1, 4), false));
}

#[test]
fn what_a_member_writes_while_it_is_standalone_is_another_history() {
    let mut chain = Chain::of(4, 5);
    let disk = stopped(&member(), &chain);
    TestDriver::open(&disk, &standalone()).unwrap().0.run([chain.push_next(b"alone")]);
    let state = |history, counter| MemberState {
        history,
        epoch: Epoch(1),
        last: zxid(1, counter),
        is_disputed: false,
    };
    let forked = state(recover(&disk, &member()).unwrap().history, 5);
    assert_eq!(
        [4, 5, 6].map(|last| forked.is_foreign_to(state(Default::default(), last))),
        [false, true, true]
    );
}

#[test]
fn a_non_ascii_path_allows_a_mismatch_only_if_no_digest_has_matched_with_it() {
    let mut chain = Chain::new();
    chain.push_named(zxid(1, 1), "/é".into(), b"");
    [zxid(1, 2), zxid(2, 1)].into_iter().for_each(|zxid| drop(chain.push(zxid, b"")));
    let disk = SimDisk::new(0);
    chain.put_snapshot(&disk, 0);
    [0..1, 2..3].into_iter().for_each(|txns| drop(chain.put_log(&disk, txns)));
    assert!(matches!(damage_of(&disk), Damage::Gap { .. }));
}
