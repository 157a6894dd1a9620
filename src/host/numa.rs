//! The threads that serve clients allocate from a heap of their NUMA node.
//!
//! The kernel places a page on the node that first touches it. With one heap for all, a page that one node
//! has freed would serve a connection of another.

use std::cell::LazyCell;
use std::path::Path;
use std::sync::Arc;

use super::allocator::SeparateHeap;
use super::cpu_layout::{CpuLayout, move_to};
use super::kernel_files::KernelFiles;

const NODES: &str = "sys/devices/system/node";
/// One of mimalloc's arenas, of which a process can have only so many.
const HEAP_MAX: u64 = 16 << 30;

#[cfg_attr(test, derive(Default))]
pub struct NumaNode {
    /// `None` if the system has not granted the addresses.
    heap: Option<SeparateHeap>,
    /// Where this node's other threads run. Empty for anywhere.
    helper_cores: Vec<usize>,
}

impl NumaNode {
    /// By shard. Shards that are not pinned take the whole machine as their node.
    pub fn of_shards(layout: &CpuLayout, memory_bytes: u64) -> Vec<Arc<Self>> {
        let heap_bytes = HEAP_MAX.min(2 * memory_bytes) as usize;
        let files = KernelFiles(Path::new("/"));
        // Under strict accounting, committed addresses would be taken from other programs.
        let commit = files.read("proc/sys/vm/overcommit_memory").is_some_and(|mode| mode != "2");
        let once_needed = |helper_cores: Vec<usize>| {
            LazyCell::new(move || {
                Arc::new(Self { heap: SeparateHeap::reserve(heap_bytes, commit), helper_cores })
            })
        };
        let whole_machine = once_needed(Vec::new());
        let nodes = Vec::from_iter(cores_by_node(&files).into_iter().map(|cores| {
            let own = |all: &[usize]| Vec::from_iter(all.iter().copied().filter(|core| cores.contains(core)));
            let spare = own(&layout.spare);
            (once_needed(if spare.is_empty() { own(&layout.hot_cores()) } else { spare }), cores)
        }));
        let node_of = |core: &Option<usize>| {
            let found = core.and_then(|core| nodes.iter().find(|(_, cores)| cores.contains(&core)));
            LazyCell::force(found.map_or(&whole_machine, |(node, _)| node)).clone()
        };
        layout.shards.iter().map(node_of).collect()
    }

    /// For a thread that runs on this node's cores.
    pub fn allocate_here(&self) {
        self.heap.iter().for_each(SeparateHeap::use_on_this_thread);
    }

    /// For a thread that is not pinned. If the cores have been taken away, the thread stays as it is.
    pub fn run_here(&self) {
        if self.helper_cores.is_empty() || move_to(&self.helper_cores).is_ok() {
            self.allocate_here();
        }
    }
}

/// Empty unless several nodes have cores.
fn cores_by_node(files: &KernelFiles<'_>) -> Vec<Vec<usize>> {
    let names = files.names_in(NODES).into_iter();
    let nodes = Vec::from_iter(names.filter_map(|name| files.cores_in(&format!("{NODES}/{name}/cpulist"))));
    if nodes.len() > 1 { nodes } else { Vec::new() }
}
