//! The tree's reads and writes, on random znodes of 100 bytes in folders of 1,000.

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Acl, Zxid};
use ringkeeper::host::allocator::Allocator;
use state::tree::{Tree, TreeOptions, TreeView};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const SIZES: [usize; 2] = [10_000, 1_000_000];
const FOLDER_SIZE: usize = 1000;
const DATA: Option<&[u8]> = Some(&[7; 100]);
/// Writes between two views on a busy server.
const BATCH: usize = 64;

fn main() {
    divan::main();
}

fn random_path(size: usize) -> String {
    path_of(fastrand::usize(..size))
}

fn path_of(number: usize) -> String {
    format!("/folder-{}/node-{number}", number / FOLDER_SIZE)
}

struct Fixture {
    tree: Tree,
    /// Held as a shard holds it, so that a write has to copy what this view shares.
    view: TreeView,
}

impl Fixture {
    fn with_nodes(size: usize) -> Self {
        fastrand::seed(1);
        let mut tree = Tree::new(TreeOptions::default());
        let mut fixture = Self { view: tree.freeze(), tree };
        let built_in = fixture.view.node_count();
        (0..size / FOLDER_SIZE).for_each(|folder| fixture.create(&format!("/folder-{folder}")));
        (0..size).for_each(|number| fixture.create(&path_of(number)));
        fixture.freeze();
        assert_eq!(fixture.view.node_count(), built_in + size / FOLDER_SIZE + size);
        fixture
    }

    fn apply(&mut self, change: Change<'_>) {
        let header = TxnHeader { zxid: Zxid(self.tree.zxid().0 + 1), ..TxnHeader::default() };
        self.tree.apply(&Txn { header, change, digest: None }, &mut ());
    }

    fn create(&mut self, path: &str) {
        let (acl, kind) = (Acl::OPEN.into(), NewKind::Plain { ephemeral: false, with_stat: false });
        self.apply(Change::Create(NewNode { path: path.into(), data: DATA, acl, kind, parent_cversion: -1 }));
    }

    fn set_data(&mut self, path: &str) {
        self.apply(Change::SetData { path: path.into(), data: DATA, version: 1 });
    }

    fn freeze(&mut self) {
        self.view = self.tree.freeze();
    }
}

/// Freezing is part of each figure, since it is what makes the next write copy.
fn bench_batches(
    bencher: Bencher<'_, '_>,
    size: usize,
    batch: usize,
    path: impl Fn() -> String,
    write: impl Fn(&mut Fixture, &str),
) {
    let mut fixture = Fixture::with_nodes(size);
    let paths = || (0..batch).map(|_| path()).collect::<Vec<_>>();
    bencher.counter(ItemsCount::new(batch)).with_inputs(paths).bench_local_refs(|paths| {
        paths.iter().for_each(|path| write(&mut fixture, path));
        fixture.freeze();
    });
}

#[divan::bench(args = SIZES, sample_size = 1000)]
fn lookup(bencher: Bencher<'_, '_>, size: usize) {
    let fixture = Fixture::with_nodes(size);
    bencher.with_inputs(|| random_path(size)).bench_local_refs(|path| {
        let node = fixture.view.get(path).unwrap();
        black_box((node.data().and_then(<[u8]>::last).copied(), node.stat()));
    });
}

#[divan::bench(args = SIZES, sample_size = 1000)]
fn set_data_and_freeze_each(bencher: Bencher<'_, '_>, size: usize) {
    bench_batches(bencher, size, 1, || random_path(size), Fixture::set_data);
}

#[divan::bench(args = SIZES, sample_size = 16)]
fn set_data_in_batches(bencher: Bencher<'_, '_>, size: usize) {
    bench_batches(bencher, size, BATCH, || random_path(size), Fixture::set_data);
}

/// Few samples, so that the smaller tree stays near its size.
#[divan::bench(args = SIZES, sample_size = 1, sample_count = 40)]
fn create_in_batches(bencher: Bencher<'_, '_>, size: usize) {
    let new_path = || format!("{}-{}", random_path(size), fastrand::u32(..));
    bench_batches(bencher, size, BATCH, new_path, Fixture::create);
}

#[divan::bench(args = SIZES)]
fn freeze_unchanged(bencher: Bencher<'_, '_>, size: usize) {
    let mut fixture = Fixture::with_nodes(size);
    bencher.bench_local(|| fixture.freeze());
}
