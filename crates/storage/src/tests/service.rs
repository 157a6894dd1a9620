//! A store in ordinary use.

use zab::storage_commands::{Command, Completion};

use super::*;

fn start(settings: &Settings) -> (SimDisk, TestDriver, Chain) {
    let disk = SimDisk::new(0);
    let (driver, _) = TestDriver::open(&disk, settings).unwrap();
    (disk, driver, Chain::new())
}

fn commit(driver: &mut TestDriver, chain: &mut Chain, count: usize, data_len: usize) {
    for _ in 0..count {
        driver.run([chain.push_next(&vec![7; data_len]), Command::Committed(chain.view())]);
    }
}

/// Leaves a snapshot's job waiting in the driver.
fn begin_snapshot(driver: &mut TestDriver) -> Job {
    driver.store.request_snapshot();
    driver.store.next_job().filter(|job| job.lane() == Lane::Background).unwrap()
}

#[test]
fn what_arrives_during_a_write_shares_the_next() {
    let (_, mut driver, mut chain) = start(&Settings { pre_alloc_bytes: 1 << 16, ..standalone() });
    commit(&mut driver, &mut chain, 2, 5);
    let store = &mut driver.store;
    store.submit(chain.push_next(b""));
    let first = store.next_write().unwrap();
    (0..20).for_each(|_| store.submit(chain.push_next(b"")));
    assert!(first.needs_sync() && store.next_write().is_none() && store.next_completion().is_none());
    assert_eq!(store.backlog_bytes(), chain.txns[2..].iter().map(Bytes::len).sum::<usize>());
    let result = first.perform();
    store.on_written(first, result).unwrap();
    driver.completions.clear();
    driver.finish().unwrap();
    assert!(matches!(driver.completions[..], [Completion::Logged(Zxid(3)), Completion::Logged(Zxid(23))]));
}

#[test]
fn a_write_that_the_ring_gave_up_is_repeated_but_a_failed_one_is_not() {
    let (_, mut driver, mut chain) = start(&standalone());
    commit(&mut driver, &mut chain, 2, 5);
    driver.store.submit(chain.push_next(&[7; 1000]));
    let write = driver.store.next_write().unwrap();
    let error = |code| Err(std::io::Error::from_raw_os_error(code));
    for result in [Ok(512), error(libc::EAGAIN), error(libc::EINTR), error(libc::ECANCELED)] {
        assert!(write.must_repeat(&result), "{result:?}");
    }
    for result in [Ok(write.bytes().len()), error(libc::EIO), error(libc::ENOSPC)] {
        assert!(!write.must_repeat(&result), "{result:?}");
    }
    assert!(driver.store.on_written(write, error(libc::EIO)).unwrap_err().to_string().contains("log.2"));
    assert!(driver.store.next_completion().is_none());
}

#[test]
fn a_write_that_lengthens_the_log_survives_a_power_cut() {
    for seed in 0..20 {
        let (disk, mut driver, mut chain) = start(&standalone());
        driver.store.cancel_background();
        commit(&mut driver, &mut chain, 3, 600);
        let disk = disk.fork(seed);
        disk.power_cut();
        assert_recovers(&disk, &standalone(), &chain.view());
    }
}

#[test]
fn logs_roll_at_their_size_onto_files_of_zeros() {
    let settings = Settings { pre_alloc_bytes: 1 << 20, log_size_limit_bytes: Some(2048), ..standalone() };
    let (disk, mut driver, mut chain) = start(&settings);
    commit(&mut driver, &mut chain, 10, 500);
    let logs = names(&disk, "log.");
    assert_eq!(logs, ["log.1", "log.2", "log.5", "log.8"]);
    assert!(logs[1..].iter().all(|name| disk.read(&in_log(name)).unwrap().len() == 2048));
}

#[test]
fn a_disk_without_room_for_spares_or_snapshots_still_logs() {
    let settings = Settings { pre_alloc_bytes: 1 << 20, ..standalone() };
    let (disk, mut driver, mut chain) = start(&settings);
    disk.set_capacity(disk.used_bytes() + 30_000);
    commit(&mut driver, &mut chain, 20, 1000);
    driver.store.request_snapshot();
    commit(&mut driver, &mut chain, 1, 5);
    assert_eq!(driver.store.stats().snapshots_abandoned, 1);
    assert_eq!(names(&disk, "ringkeeper"), ["ringkeeper.progress"]);
    commit(&mut driver, &mut chain, 4, 1000);
    disk.power_cut();
    assert_recovers(&disk, &settings, &chain.view());
}

#[test]
fn a_small_tree_is_written_as_often_as_the_settings_say() {
    let by_size = Settings { snap_size_limit_bytes: Some(2000), ..standalone() };
    for settings in [Settings { snap_count: 10, ..standalone() }, by_size] {
        let (_, mut driver, mut chain) = start(&settings);
        commit(&mut driver, &mut chain, 100, 100);
        assert!((9..=20).contains(&driver.store.stats().snapshots_written));
    }
}

#[test]
fn a_large_tree_waits_for_the_log_to_grow_in_proportion() {
    let settings = Settings { snap_count: 2, ..standalone() };
    let mut snapshot_policy = snapshot_policy::SnapshotPolicy::new(&settings);
    snapshot_policy.restart(1000, 900_000);
    snapshot_policy.on_committed(Chain::of(12, 1 << 20).view());
    assert!(snapshot_policy.take_due(zxid(2, 0)).is_none());
    snapshot_policy.on_appended(200_000);
    assert!(snapshot_policy.take_due(zxid(2, 0)).is_some());
}

#[test]
fn a_snapshot_waits_for_the_log() {
    let (_, mut driver, mut chain) = start(&standalone());
    commit(&mut driver, &mut chain, 2, 5);
    driver.store.request_snapshot();
    driver.store.submit(chain.push_next(b""));
    driver.store.submit(Command::Committed(chain.view()));
    assert!(driver.store.next_job().is_none());
    driver.finish().unwrap();
    assert_eq!(driver.store.stats().last_snapshot.as_ref().unwrap().path, in_data("snapshot.3"));
}

#[test]
fn a_snapshot_under_way_cannot_outlive_its_history() {
    for finishes_first in [false, true] {
        let (disk, mut driver, mut chain) = start(&member());
        commit(&mut driver, &mut chain, 3, 5);
        let job = begin_snapshot(&mut driver);
        let truncate = Command::Truncate { keep: Zxid(2) };
        let done = if finishes_first {
            let done = job.run();
            driver.run([truncate]);
            done
        } else {
            driver.run([truncate]);
            job.run()
        };
        assert!(!matches!(driver.completions.last(), Some(Completion::Done)));
        driver.store.on_job_done(done).unwrap();
        driver.finish().unwrap();
        assert_eq!(names(&disk, "snapshot."), ["snapshot.0"]);
        assert_recovers(&disk, &member(), &chain.views[2]);
    }
}

#[test]
fn a_shutdown_abandons_the_snapshot_and_leaves_no_draft() {
    let (disk, mut driver, mut chain) = start(&standalone());
    commit(&mut driver, &mut chain, 3, 5);
    let job = begin_snapshot(&mut driver);
    driver.store.cancel_background();
    driver.store.on_job_done(job.run()).unwrap();
    driver.store.request_snapshot();
    assert!(driver.store.next_job().is_none());
    assert_eq!(disk.list(&in_data("")).unwrap(), ["ringkeeper.progress", "snapshot.0"]);
}

#[test]
fn a_leaders_snapshot_is_all_that_is_left() {
    let (disk, mut driver, mut chain) = start(&Settings { snap_count: 2, ..member() });
    commit(&mut driver, &mut chain, 8, 900);
    driver.run([Command::InstallSnapshot(chain.views[5].clone())]);
    disk.power_cut();
    assert_eq!((names(&disk, "snapshot."), names(&disk, "log.")), (vec!["snapshot.5".to_owned()], vec![]));
}

#[test]
fn purge_keeps_sound_snapshots_and_the_logs_that_they_need() {
    let (chain, disk) = (Chain::of(9, 5), SimDisk::new(0));
    let snapshots = [0, 2, 4, 5, 7, 8].map(|count| chain.put_snapshot(&disk, count));
    [0..2, 2..6, 6..9].into_iter().for_each(|txns| drop(chain.put_log(&disk, txns)));
    disk.corrupt(&snapshots[4], 100);
    let (mut driver, _) = TestDriver::open(&disk, &standalone()).unwrap();
    driver.store.request_purge();
    driver.finish().unwrap();
    assert_eq!(driver.store.stats().files_purged, 3);
    assert_eq!(names(&disk, "log."), ["log.100000003", "log.100000007"]);
    disk.corrupt(&snapshots[5], 100);
    disk.corrupt(&snapshots[3], 100);
    assert_recovers(&disk, &standalone(), &chain.view());
}

#[test]
fn a_manual_purge_keeps_its_own_count_and_names_what_it_removed() {
    let (chain, disk) = (Chain::of(9, 5), SimDisk::new(0));
    let snapshots = [0, 2, 4, 5, 7, 8].map(|count| chain.put_snapshot(&disk, count));
    let logs = [0..2, 2..6, 6..9].map(|txns| chain.put_log(&disk, txns));
    let (mut driver, _) = TestDriver::open(&disk, &standalone()).unwrap();
    driver.store.request_manual_purge(4).unwrap();
    assert!(driver.store.request_manual_purge(3).is_err());
    driver.finish().unwrap();
    let Some(crate::ManualPurge::Done(removed)) = driver.store.manual_purge() else { panic!("not done") };
    assert!(removed.iter().map(|file| &file.path).eq([&snapshots[0], &snapshots[1], &logs[0]]));
    assert_eq!(names(&disk, "snapshot.").len(), 4);
}

#[test]
fn a_manual_purge_deletes_nothing_after_a_loss() {
    let (chain, disk) = (Chain::of(9, 5), SimDisk::new(0));
    [0, 2, 4, 5, 6].into_iter().for_each(|count| drop(chain.put_snapshot(&disk, count)));
    let logs = [0..2, 2..6, 6..9].map(|txns| chain.put_log(&disk, txns));
    disk.corrupt(&logs[2], 40);
    let stopped = crate::purge_stopped(std::sync::Arc::new(disk.clone()), member(), 3).unwrap();
    assert!(matches!(stopped, crate::ManualPurge::Failed(_)));
    let (mut driver, _) = TestDriver::open(&disk, &member()).unwrap();
    driver.store.request_manual_purge(3).unwrap();
    driver.finish().unwrap();
    assert_eq!(driver.store.manual_purge(), Some(&stopped));
    assert_eq!(names(&disk, "snapshot.").len() + names(&disk, "log.").len(), 8);
}

#[test]
fn recent_txns_are_bounded_in_number_and_size() {
    let (disk, mut driver, mut chain) = start(&standalone());
    commit(&mut driver, &mut chain, 9, 1000);
    for (recent_txns, recent_bytes, kept) in
        [(4, 1 << 20, 4), (4, 2500, 2), (0, 1 << 20, 0), (50, 1 << 20, 9)]
    {
        let recovered = recover(&disk, &Settings { recent_txns, recent_bytes, ..standalone() }).unwrap();
        assert_eq!(recovered.before_recent, chain.views[9 - kept].zxid());
        assert!(recovered.recent.iter().map(|(_, txn)| txn).eq(&chain.txns[9 - kept..]));
    }
}
