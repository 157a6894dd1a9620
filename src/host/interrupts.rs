//! Which core handles a disk's interrupts, as /sys and /proc show it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{major, minor};

/// The one core that the disk under `dir` interrupts. A disk with a queue for each core has none.
pub fn core_of_disk(dir: &Path) -> Option<usize> {
    let device = dir.ancestors().find_map(|dir| dir.metadata().ok())?.dev();
    core_of_device(Path::new("/"), &format!("{}:{}", major(device), minor(device)))
}

fn core_of_device(root: &Path, device: &str) -> Option<usize> {
    let device = root.join("sys/dev/block").join(device).canonicalize().ok()?;
    // A partition's queues belong to its disk, and the disk's interrupts to its controller.
    let numbers_in = |folder: &str| {
        let entries = device.ancestors().find_map(|owner| fs::read_dir(owner.join(folder)).ok())?;
        entries.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect::<Option<Vec<u32>>>()
    };
    numbers_in("mq").filter(|queues| queues.len() == 1)?;
    // The controller's administrative interrupts have lower numbers than the queue's.
    let irq = numbers_in("msi_irqs")?.into_iter().max()?;
    fs::read_to_string(root.join(format!("proc/irq/{irq}/effective_affinity_list"))).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disk_with_one_queue_has_a_core() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for dir in ["pci/msi_irqs/35", "pci/msi_irqs/36", "pci/vda/mq/0", "pci/vda/vda1", "dev/block"] {
            fs::create_dir_all(at("sys").join(dir)).unwrap();
        }
        std::os::unix::fs::symlink(at("sys/pci/vda/vda1"), at("sys/dev/block/254:1")).unwrap();
        fs::create_dir_all(at("proc/irq/36")).unwrap();
        fs::write(at("proc/irq/36/effective_affinity_list"), "3\n").unwrap();
        assert_eq!(core_of_device(root.path(), "254:1"), Some(3));
        assert_eq!(core_of_device(root.path(), "0:25"), None);
        fs::create_dir(at("sys/pci/vda/mq/1")).unwrap();
        assert_eq!(core_of_device(root.path(), "254:1"), None);
    }
}
