//! Stories of commands, interrupted at every operation of the disk.

use zab::storage_commands::{Command, Completion, Recovered};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
struct View {
    /// `None` while refilling: such a member vouches for nothing.
    tree: Option<Fingerprint>,
    accepted: Epoch,
}

struct Step {
    command: Command,
    /// What recovery may find while the command is under way, besides the views before and after.
    passing: Vec<View>,
    after: View,
    /// The least that the current epoch may be afterwards.
    current: Epoch,
}

struct Story {
    random: fastrand::Rng,
    chain: Chain,
    steps: Vec<Step>,
    accepted: Epoch,
    current: Epoch,
    refilling: bool,
}

impl Story {
    fn new(seed: u64) -> Self {
        let (random, chain) = (fastrand::Rng::with_seed(seed), Chain::new());
        Self { random, chain, steps: Vec::new(), accepted: Epoch(0), current: Epoch(0), refilling: false }
    }

    fn view(&self, root: &TreeView) -> View {
        View { tree: (!self.refilling).then(|| fingerprint(root)), accepted: self.accepted }
    }

    fn add(&mut self, command: Command, passing: Vec<View>) {
        let after = self.view(&self.chain.root());
        self.steps.push(Step { command, passing, after, current: self.current });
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
                self.add(Command::Committed(self.chain.root()), Vec::new());
            }
        }
    }

    fn views_from(&self, count: usize) -> Vec<View> {
        self.chain.roots[count..].iter().map(|root| self.view(root)).collect()
    }

    fn drop_last(&mut self, count: usize) {
        let kept = self.chain.txns.len() - count;
        let passing = self.views_from(kept);
        self.chain = self.chain.prefix(kept);
        self.add(Command::Truncate { keep: self.chain.tree.zxid() }, passing);
    }

    /// A leader's history lacks our last `count` txns, and has `more` of its own.
    fn install(&mut self, count: usize, more: u32) {
        let kept = self.chain.txns.len() - count;
        let passing = self.views_from(kept);
        self.chain = self.chain.prefix(kept);
        (1..=more).for_each(|counter| drop(self.chain.push(Zxid::new(self.current, counter), b"leader's")));
        self.add(Command::InstallSnapshot(self.chain.root()), passing);
    }

    fn refill(&mut self) {
        self.refilling = true;
        self.add(Command::MarkLoss, Vec::new());
        self.chain = self.chain.prefix(1);
        self.enter(self.current.0 + 1);
        self.chain.push(Zxid::new(self.current, 1), b"leader's");
        self.add(Command::ReplaceHistory(self.chain.root()), Vec::new());
        self.append(2, true);
        self.refilling = false;
        self.add(Command::Refilled, Vec::new());
        self.append(2, true);
    }
}

/// The views that recovery may find, and the least current epoch, after playing until a fault.
fn play(disk: &SimDisk, settings: &Settings, story: Story) -> (Vec<View>, Epoch, bool) {
    let first = View { tree: Some(fingerprint(&Chain::new().tree)), accepted: Epoch(0) };
    let Ok((mut driver, _)) = Driver::open(disk, settings) else { return (vec![first], Epoch(0), true) };
    let mut submitted = Vec::new();
    let result = story.steps.into_iter().try_for_each(|Step { command, passing, after, current }| {
        let logged = if let Command::Append { zxid, .. } = command { Some(zxid) } else { None };
        if !matches!(command, Command::Committed(_)) {
            submitted.push((logged, passing, after, current));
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
        let skipped = submitted[answered..].iter().position(|step| step.0 == logged).unwrap();
        assert!(
            submitted[answered..][..skipped].iter().all(|step| logged.and(step.0).is_some()),
            "out of order"
        );
        answered += skipped + 1;
    }
    assert!(failed || answered == submitted.len());
    let (last, current) = submitted[..answered].last().map_or((first, Epoch(0)), |step| (step.2, step.3));
    // Only a run of appends, or one other command, can be under way.
    let open = &submitted[answered..];
    let under_way = open.iter().take_while(|step| step.0.is_some()).count().max(1);
    let views = open.iter().take(under_way).flat_map(|step| step.1.iter().copied().chain([step.2]));
    (views.chain([last]).collect(), current, failed)
}

fn view_of(recovered: &Recovered) -> View {
    assert_eq!(recovered.digest_mismatches, 0);
    View {
        tree: recovered.loss.is_none().then(|| fingerprint(&recovered.tree)),
        accepted: recovered.accepted_epoch,
    }
}

/// What a recovery has shown must outlast a power cut, and so must what is logged after it.
fn check_recovery(disk: &SimDisk, settings: &Settings, views: &[View], current: Epoch, context: &str) {
    let (mut driver, recovered) =
        Driver::open(disk, settings).unwrap_or_else(|error| panic!("{context}: {error}"));
    let view = view_of(&recovered);
    assert!(views.contains(&view), "{context}: {view:?} is not among {views:?}");
    assert!(recovered.current_epoch >= current, "{context}");
    let idle = disk.fork(0);
    idle.power_cut();
    assert_eq!(view_of(&recover(&idle, settings).unwrap()), view, "{context}");

    if recovered.loss.is_some() {
        return;
    }
    let mut chain = Chain::after(recovered.tree);
    driver.run([chain.push_next(b"after the crash")]);
    disk.power_cut();
    assert_eq!(fingerprint(&recover(disk, settings).unwrap().tree), fingerprint(&chain.tree), "{context}");
}

fn survives_every_fault(settings: Settings, tell: impl Fn(&mut Story)) {
    for seed in 0..3 {
        let compression = [Compression::None, Compression::Snappy, Compression::None][seed as usize];
        let settings =
            Settings { seed, compression, snap_count: 6, snap_retain_count: 2, ..settings.clone() };
        let story = || {
            let mut story = Story::new(seed);
            tell(&mut story);
            story
        };
        let calm = SimDisk::new(seed);
        let (views, current, failed) = play(&calm, &settings, story());
        assert!(!failed && views.len() == 1);
        let operations = calm.operations();
        check_recovery(&calm, &settings, &views, current, "no fault");
        for count in 0..operations {
            let disk = SimDisk::new(seed << 32 | count);
            if seed == 2 {
                disk.fail_after(count)
            } else {
                disk.crash_after(count)
            }
            let (views, current, _) = play(&disk, &settings, story());
            for ending in 0..4 {
                let disk = disk.fork(count << 8 | ending);
                match ending {
                    0 => disk.restart(),
                    1 => interrupt_recovery(&disk, &settings, count % 17),
                    _ => disk.power_cut(),
                }
                let context = format!("seed {seed}, operation {count}, ending {ending}");
                check_recovery(&disk, &settings, &views, current, &context);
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
    survives_every_fault(standalone(), |story| story.append(24, true));
}

#[test]
fn epochs_and_truncation() {
    survives_every_fault(member(), |story| {
        story.enter(1);
        story.append(4, true);
        story.append(9, false);
        story.drop_last(8);
        story.enter(2);
        story.append(3, true);
    });
}

#[test]
fn a_leaders_snapshot_above_or_below_our_history() {
    survives_every_fault(member(), |story| {
        story.enter(1);
        story.append(5, true);
        story.append(7, false);
        story.install(6, 0);
        story.enter(2);
        story.append(3, false);
        story.enter(3);
        story.install(2, 2);
        story.append(2, true);
    });
}

#[test]
fn a_requested_refill_leaves_the_files_in_place() {
    let (settings, chain) = (Settings { log_dir: "/data".into(), ..member() }, Chain::of(9, 700));
    for fault_at in 0.. {
        let disk = SimDisk::new(fault_at);
        Driver::open(&disk, &settings).unwrap().0.run((0..9).map(|index| chain.append(index)));
        disk.crash_after(fault_at);
        let is_done = request_refill(disk.shared(), settings.clone()).is_ok();
        disk.power_cut();
        let recovered = recover(&disk, &settings).unwrap();
        assert_eq!(fingerprint(&recovered.tree), fingerprint(&chain.root()));
        if is_done {
            return assert!(recovered.loss.is_some());
        }
    }
}

#[test]
fn a_refill_leaves_the_mark_until_it_is_done() {
    survives_every_fault(member(), |story| {
        story.enter(1);
        story.install(0, 5);
        story.append(2, false);
        story.refill();
    });
}

#[test]
fn a_disk_that_fills_at_any_point_loses_nothing() {
    let settings = Settings { snap_count: 6, ..member() };
    let mut failures = 0;
    for capacity in (0..60_000).step_by(400) {
        let mut story = Story::new(capacity);
        story.enter(1);
        story.append(10, true);
        story.append(3, false);
        story.drop_last(2);
        story.enter(2);
        story.install(1, 2);
        story.append(3, true);
        let disk = SimDisk::new(capacity);
        disk.set_capacity(capacity);
        let (views, current, failed) = play(&disk, &settings, story);
        failures += u32::from(failed);
        disk.power_cut();
        disk.set_capacity(u64::MAX);
        check_recovery(&disk, &settings, &views, current, &format!("capacity {capacity}"));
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
        let (mut driver, _) = Driver::open(&disk, &settings).unwrap();
        driver.store.cancel_background();
        driver.run([chain.append(0)]);
        disk.crash_after(count / 2);
        [1, 2].into_iter().for_each(|index| driver.store.submit(chain.append(index)));
        assert!(driver.finish().is_err() || driver.logged() == zxid(1, 3));
        disk.power_cut();
        let tree = recover(&disk, &settings).unwrap().tree;
        assert!(tree.zxid() >= driver.logged());
        assert_eq!(fingerprint(&tree), fingerprint(&chain.roots[tree.zxid().counter() as usize]));
        outcomes.insert(tree.zxid());
    }
    assert!(outcomes.contains(&zxid(1, 1)) && outcomes.contains(&zxid(1, 3)));
}
