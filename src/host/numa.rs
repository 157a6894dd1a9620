//! On a machine with several NUMA nodes, the threads that serve clients allocate from a heap of their own node.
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

pub struct NumaNode {
    /// `None` if the system has not granted the addresses.
    heap: Option<SeparateHeap>,
    /// Where this node's other threads run.
    helper_cores: Vec<usize>,
}

impl NumaNode {
    /// By shard. `None` for a shard that is not pinned, and for all if the machine has one node.
    pub fn of_shards(layout: &CpuLayout, memory_bytes: u64) -> Vec<Option<Arc<Self>>> {
        let mut nodes = vec![None; layout.shards.len()];
        for cores in cores_by_node(&KernelFiles(Path::new("/"))) {
            let own = |all: &[usize]| Vec::from_iter(all.iter().copied().filter(|core| cores.contains(core)));
            let helper_cores = Some(own(&layout.spare))
                .filter(|spare| !spare.is_empty())
                .unwrap_or_else(|| own(&layout.hot_cores()));
            let node = LazyCell::new(|| {
                Arc::new(Self {
                    heap: SeparateHeap::reserve(HEAP_MAX.min(2 * memory_bytes) as usize),
                    helper_cores,
                })
            });
            for (slot, _) in nodes
                .iter_mut()
                .zip(&layout.shards)
                .filter(|(_, core)| core.is_some_and(|core| cores.contains(&core)))
            {
                *slot = Some(Arc::clone(&node));
            }
        }
        nodes
    }

    /// For a thread that is pinned to a core of this node.
    pub fn allocate_here(&self) {
        self.heap.iter().for_each(SeparateHeap::use_on_this_thread);
    }

    /// For a thread that is not pinned. If the cores have been taken away, the thread stays as it is.
    pub fn run_here(&self) {
        if move_to(&self.helper_cores).is_ok() {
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
