//! Scripts of commands, interrupted at every operation of the disk.

use zab::storage_commands::{Command, Completion, Recovered};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
struct RecoveredState {
    /// `None` while refilling: such a member promises nothing about its tree.
    tree: Option<Fingerprint>,
    accepted: Epoch,
}

struct ScriptStep {
    command: Command,
    /// What recovery may find while the command is under way, besides the states before and after.
    passing: Vec<RecoveredState>,
    after: RecoveredState,
    /// The least that the current epoch may be afterwards.
    current: Epoch,
}

/// A step whose command the store has been given.
struct SubmittedStep {
    /// The txn, if the command is an append.
    logged: Option<Zxid>,
    passing: Vec<RecoveredState>,
    after: RecoveredState,
    current: Epoch,
}

struct CrashScript {
    random: fastrand::Rng,
    chain: Chain,
    steps: Vec<ScriptStep>,
    accepted: Epoch,
    current: Epoch,
    refilling: bool,
}

impl CrashScript {
    fn new(seed: u64) -> Self {
        let (random, chain) = (fastrand::Rng::with_seed(seed), Chain::new());
        Self { random, chain, steps: Vec::new(), accepted: Epoch(0), current: Epoch(0), refilling: false }
    }

    fn state(&self, view: &TreeView) -> RecoveredState {
        RecoveredState { tree: (!self.refilling).then(|| fingerprint(view)), accepted: self.accepted }
    }

    fn add(&mut self, command: Command, passing: Vec<RecoveredState>) {
        let after = self.state(&self.chain.view());
        self.steps.push(ScriptStep { command, passing, after, current: self.current });
    }

    fn enter(&mut self, epoch: u32) {
        self.accepted = Epoch(epoch);
        self.add(Command::SetAcceptedEpoch(self.accepted), Vec::new());
        self.current = Epoch(epoch);
        self.add(Command::SetCurrentEpoch(self.current, Default::default()), Vec::new());
    }

    fn append(&mut self, count: usize, committed: bool) {
        for _ in 0..count {
            // Zeros and the end-of-record byte are what could mislead recovery.
            let data = vec![[0, END_OF_RECORD, 7][self.random.usize(..3)]; self.random.usize(..1400)];
            let next = Zxid(self.chain.tree.zxid().0 + 1).max(Zxid::new(self.current, 1));
            let command = self.chain.push(next, &data);
            self.add(command, Vec::new());
            if committed {
                self.add(Command::Committed(self.chain.view()), Vec::new());
            }
        }
    }

    fn states_from(&self, count: usize) -> Vec<RecoveredState> {
        self.chain.views[count..].iter().map(|view| self.state(view)).collect()
    }

    fn drop_last(&mut self, count: usize) {
        let kept = self.chain.txns.len() - count;
        let passing = self.states_from(kept);
        self.chain = self.chain.prefix(kept);
        self.add(Command::Truncate { keep: self.chain.tree.zxid() }, passing);
    }

    /// A leader's history lacks our last `count` txns, and has `more` of its own.
    fn install(&mut self, count: usize, more: u32) {
        let kept = self.chain.txns.len() - count;
        let passing = self.states_from(kept);
        self.chain = self.chain.prefix(kept);
        (1..=more).for_each(|counter| drop(self.chain.push(Zxid::new(self.current, counter), b"leader's")));
        self.add(Command::InstallSnapshot(self.chain.view()), passing);
    }

    fn refill(&mut self) {
        self.refilling = true;
        self.add(Command::MarkLoss, Vec::new());
        self.chain = self.chain.prefix(1);
        self.enter(self.current.0 + 1);
        self.chain.push(Zxid::new(self.current, 1), b"leader's");
        self.add(Command::ReplaceHistory(self.chain.view()), Vec::new());
        self.append(2, true);
        self.refilling = false;
        self.add(Command::Refilled, Vec::new());
        self.append(2, true);
    }
}

/// The states that recovery may find, and the least current epoch, after playing until a fault.
fn play(disk: &SimDisk, settings: &Settings, script: CrashScript) -> (Vec<RecoveredState>, Epoch, bool) {
    let first = RecoveredState { tree: Some(fingerprint(&Chain::new().tree)), accepted: Epoch(0) };
    let Ok((mut driver, _)) = TestDriver::open(disk, settings) else { return (vec![first], Epoch(0), true) };
    let mut submitted = Vec::new();
    let result = script.steps.into_iter().try_for_each(|ScriptStep { command, passing, after, current }| {
        let logged = if let Command::Append { zxid, .. } = command { Some(zxid) } else { None };
        if !matches!(command, Command::Committed(_)) {
            submitted.push(SubmittedStep { logged, passing, after, current });
        }
        driver.store.submit(command);
        if driver.random.u8(..8) == 0 {
            driver.store.request_purge();
        }
        (0..driver.random.u8(..3)).try_for_each(|_| driver.step().map(drop))
    });
    let failed = result.and_then(|()| driver.finish()).is_err();
    let mut answered = 0;
    for completion in &driver.completions {
        let logged = if let Completion::Logged(zxid) = completion { Some(*zxid) } else { None };
        let skipped = submitted[answered..].iter().position(|step| step.logged == logged).unwrap();
        assert!(
            submitted[answered..][..skipped].iter().all(|step| logged.and(step.logged).is_some()),
            "out of order"
        );
        answered += skipped + 1;
    }
    assert!(failed || answered == submitted.len());
    let (last, current) =
        submitted[..answered].last().map_or((first, Epoch(0)), |step| (step.after, step.current));
    // Only a run of appends, or one other command, can be under way.
    let open = &submitted[answered..];
    let under_way = open.iter().take_while(|step| step.logged.is_some()).count().max(1);
    let states =
        open.iter().take(under_way).flat_map(|step| step.passing.iter().copied().chain([step.after]));
    (states.chain([last]).collect(), current, failed)
}

fn state_of(recovered: &Recovered) -> RecoveredState {
    assert_eq!(recovered.digest_mismatches, 0);
    RecoveredState {
        tree: recovered.loss.is_none().then(|| fingerprint(&recovered.tree)),
        accepted: recovered.accepted_epoch,
    }
}

/// What a recovery has shown must outlast a power cut, and so must what is logged after it.
fn check_recovery(
    disk: &SimDisk,
    settings: &Settings,
    states: &[RecoveredState],
    current: Epoch,
    context: &str,
) {
    let (mut driver, recovered) =
        TestDriver::open(disk, settings).unwrap_or_else(|error| panic!("{context}: {error}"));
    let state = state_of(&recovered);
    assert!(states.contains(&state), "{context}: {state:?} is not among {states:?}");
    assert!(recovered.current_epoch >= current, "{context}");
    let idle = disk.fork(0);
    idle.power_cut();
    assert_eq!(state_of(&recover(&idle, settings).unwrap()), state, "{context}");

    if recovered.loss.is_some() {
        return;
    }
    let mut chain = Chain::after(recovered.tree);
    driver.run([chain.push_next(b"after the crash")]);
    disk.power_cut();
    assert_eq!(fingerprint(&recover(disk, settings).unwrap().tree), fingerprint(&chain.tree), "{context}");
}

fn survives_every_fault(settings: Settings, write_script: impl Fn(&mut CrashScript)) {
    for seed in 0..3 {
        let compression = [Compression::None, Compression::Snappy, Compression::None][seed as usize];
        let settings =
            Settings { seed, compression, snap_count: 6, snap_retain_count: 2, ..settings.clone() };
        let script = || {
            let mut script = CrashScript::new(seed);
            write_script(&mut script);
            script
        };
        let faultless = SimDisk::new(seed);
        let (states, current, failed) = play(&faultless, &settings, script());
        assert!(!failed && states.len() == 1);
        let operations = faultless.operations();
        check_recovery(&faultless, &settings, &states, current, "no fault");
        for count in 0..operations {
            let disk = SimDisk::new(seed << 32 | count);
            if seed == 2 {
                disk.fail_after(count)
            } else {
                disk.crash_after(count)
            }
            let (states, current, _) = play(&disk, &settings, script());
            for ending in 0..4 {
                let disk = disk.fork(count << 8 | ending);
                match ending {
                    0 => disk.restart(),
                    1 => interrupt_recovery(&disk, &settings, count % 17),
                    _ => disk.power_cut(),
                }
                let context = format!("seed {seed}, operation {count}, ending {ending}");
                check_recovery(&disk, &settings, &states, current, &context);
            }
        }
    }
}

fn interrupt_recovery(disk: &SimDisk, settings: &Settings, count: u64) {
    disk.restart();
    disk.crash_after(count);
    drop(recover(disk, settings));
    disk.power_cut();
}

#[test]
fn appends_rolls_snapshots_and_purges() {
    survives_every_fault(standalone(), |script| script.append(24, true));
}

#[test]
fn epochs_and_truncation() {
    survives_every_fault(member(), |script| {
        script.enter(1);
        script.append(4, true);
        script.append(9, false);
        script.drop_last(8);
        script.enter(2);
        script.append(3, true);
    });
}

#[test]
fn a_leaders_snapshot_above_or_below_our_history() {
    survives_every_fault(member(), |script| {
        script.enter(1);
        script.append(5, true);
        script.append(7, false);
        script.install(6, 0);
        script.enter(2);
        script.append(3, false);
        script.enter(3);
        script.install(2, 2);
        script.append(2, true);
    });
}

#[test]
fn a_requested_refill_leaves_the_files_in_place() {
    let (settings, chain) = (Settings { log_dir: "/data".into(), ..member() }, Chain::of(9, 700));
    for fault_at in 0.. {
        let disk = SimDisk::new(fault_at);
        TestDriver::open(&disk, &settings).unwrap().0.run((0..9).map(|index| chain.append(index)));
        disk.crash_after(fault_at);
        let is_done = request_refill(disk.shared(), settings.clone()).is_ok();
        disk.power_cut();
        let recovered = recover(&disk, &settings).unwrap();
        assert_eq!(fingerprint(&recovered.tree), fingerprint(&chain.view()));
        if is_done {
            return assert!(recovered.loss.is_some());
        }
    }
}

#[test]
fn a_refill_leaves_the_mark_until_it_is_done() {
    survives_every_fault(member(), |script| {
        script.enter(1);
        script.install(0, 5);
        script.append(2, false);
        script.refill();
    });
}

#[test]
fn a_disk_that_fills_at_any_point_loses_nothing() {
    let settings = Settings { snap_count: 6, ..member() };
    let mut failures = 0;
    for capacity in (0..60_000).step_by(400) {
        let mut script = CrashScript::new(capacity);
        script.enter(1);
        script.append(10, true);
        script.append(3, false);
        script.drop_last(2);
        script.enter(2);
        script.install(1, 2);
        script.append(3, true);
        let disk = SimDisk::new(capacity);
        disk.set_capacity(capacity);
        let (states, current, failed) = play(&disk, &settings, script);
        failures += u32::from(failed);
        disk.power_cut();
        disk.set_capacity(u64::MAX);
        check_recovery(&disk, &settings, &states, current, &format!("capacity {capacity}"));
    }
    assert!((20..140).contains(&failures), "{failures}");
}

#[test]
fn a_txn_that_takes_several_writes_is_all_or_nothing() {
    let mut chain = Chain::of(1, 10);
    chain.push_next(&vec![9; 5 << 19]);
    chain.push_next(b"small");
    let mut outcomes = std::collections::BTreeSet::new();
    for count in 0..24 {
        let disk = SimDisk::new(count);
        let settings = Settings { pre_alloc_bytes: 4 << 20, ..standalone() };
        let (mut driver, _) = TestDriver::open(&disk, &settings).unwrap();
        driver.store.cancel_background();
        driver.run([chain.append(0)]);
        disk.crash_after(count / 2);
        [1, 2].into_iter().for_each(|index| driver.store.submit(chain.append(index)));
        assert!(driver.finish().is_err() || driver.logged() == zxid(1, 3));
        disk.power_cut();
        let tree = recover(&disk, &settings).unwrap().tree;
        assert!(tree.zxid() >= driver.logged());
        assert_eq!(fingerprint(&tree), fingerprint(&chain.views[tree.zxid().counter() as usize]));
        outcomes.insert(tree.zxid());
    }
    assert!(outcomes.contains(&zxid(1, 1)) && outcomes.contains(&zxid(1, 3)));
}
