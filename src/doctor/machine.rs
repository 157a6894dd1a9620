//! Cores, memory and interrupts, as /proc and /sys show them.

use std::collections::BTreeSet;

use super::diagnosis::{Diagnosis, Severity};
use crate::host::kernel_files::KernelFiles;

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// `hot_cores` has the core of the sequencer, and then those of the shards, if they are pinned.
pub(super) fn check(kernel: &KernelFiles<'_>, hot_cores: &[usize], diagnosis: &mut Diagnosis) {
    check_swap(kernel, diagnosis);
    let cores: BTreeSet<usize> = hot_cores.iter().copied().collect();
    if cores.is_empty() {
        return diagnosis.add(
            Severity::Unknown,
            "cores",
            "no thread is pinned, so cores, NUMA and interrupts were not checked",
        );
    }
    let fact = format!("the sequencer and {} shard(s) run on core(s) {}", hot_cores.len() - 1, join(&cores));
    diagnosis.advise_unless(
        "cores",
        cores.len() == hot_cores.len(),
        fact,
        "give each a core of its own, or lower ringkeeper.shards",
    );
    check_governor(kernel, &cores, diagnosis);
    check_numa(kernel, &cores, diagnosis);
    check_interrupts(kernel, hot_cores[0], diagnosis);
}

fn check_swap(kernel: &KernelFiles<'_>, diagnosis: &mut Diagnosis) {
    let has_swap = kernel.read("proc/swaps").is_some_and(|table| table.lines().count() > 1);
    let swappiness = kernel.read("proc/sys/vm/swappiness").and_then(|text| text.parse::<u32>().ok());
    if let Some(swappiness) = swappiness.filter(|_| has_swap) {
        let remedy = "a swapped-out server misses its heartbeats; set the sysctl vm.swappiness=1";
        diagnosis.advise_unless(
            "swap",
            swappiness <= 1,
            format!("it is on, with swappiness {swappiness}"),
            remedy,
        );
    }
}

fn check_governor(kernel: &KernelFiles<'_>, cores: &BTreeSet<usize>, diagnosis: &mut Diagnosis) {
    let governor = |core| kernel.read(&format!("sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"));
    let governors: BTreeSet<String> = cores.iter().filter_map(governor).collect();
    if governors.is_empty() {
        return diagnosis.add(Severity::Unknown, "governor", "the kernel does not set the clock speed here");
    }
    let remedy = "a slowed core adds latency; run `cpupower frequency-set -g performance`";
    diagnosis.advise_unless(
        "governor",
        governors.iter().all(|name| name == "performance"),
        format!("it is {}", join(&governors)),
        remedy,
    );
}

fn check_numa(kernel: &KernelFiles<'_>, cores: &BTreeSet<usize>, diagnosis: &mut Diagnosis) {
    let mut nodes = kernel.names_in("sys/devices/system/node");
    nodes.retain(|node| {
        let own = kernel.cores_in(&format!("sys/devices/system/node/{node}/cpulist"));
        own.is_some_and(|own| own.iter().any(|core| cores.contains(core)))
    });
    if nodes.is_empty() {
        return diagnosis.add(Severity::Unknown, "NUMA", "the kernel shows no nodes");
    }
    let remedy =
        "all threads read one tree; keep ringkeeper.sequencerCore and ringkeeper.shardCores on one node";
    diagnosis.advise_unless("NUMA", nodes.len() == 1, format!("the threads are on {}", join(&nodes)), remedy);
}

/// Every write passes through the sequencer, so a network card that interrupts it delays them all.
fn check_interrupts(kernel: &KernelFiles<'_>, sequencer: usize, diagnosis: &mut Diagnosis) {
    let irqs_of = |card: String| {
        // A virtio card's interrupts belong to the PCI device above it.
        ["device", "device/.."]
            .map(|device| kernel.names_in(&format!("sys/class/net/{card}/{device}/msi_irqs")))
    };
    let irqs = kernel.names_in("sys/class/net").into_iter().flat_map(irqs_of).flatten();
    let targets = |irq: &str| {
        ["effective_affinity_list", "smp_affinity_list"]
            .iter()
            .find_map(|file| kernel.cores_in(&format!("proc/irq/{irq}/{file}")))
    };
    let placed: Vec<(String, bool)> =
        irqs.filter_map(|irq| targets(&irq).map(|cores| (irq, cores.contains(&sequencer)))).collect();
    let interrupting: BTreeSet<&String> =
        placed.iter().filter(|(_, interrupts)| *interrupts).map(|(irq, _)| irq).collect();
    if placed.is_empty() {
        diagnosis.add(Severity::Unknown, "interrupts", "the kernel shows none for network cards");
    } else if interrupting.is_empty() {
        diagnosis.add(
            Severity::Ok,
            "interrupts",
            format!("no network card interrupts the sequencer's core {sequencer}"),
        );
    } else {
        let remedy = "move them with /proc/irq/N/smp_affinity_list, and keep irqbalance off that core";
        diagnosis.advise_unless(
            "interrupts",
            false,
            format!("network interrupts {} reach the sequencer's core {sequencer}", join(interrupting)),
            remedy,
        );
    }
}
