//! How much memory this process may use.

use std::path::{Path, PathBuf};

use super::kernel_files::KernelFiles;

/// The least of the machine's memory and the limits of this process's cgroup and its ancestors.
pub fn usable_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let physical = machine.totalram as u64 * u64::from(machine.mem_unit);
    cgroup_limit(&KernelFiles(Path::new("/"))).map_or(physical, |limit| limit.min(physical))
}

fn cgroup_limit(kernel: &KernelFiles<'_>) -> Option<u64> {
    let groups = kernel.read("proc/self/cgroup")?;
    let mounts = kernel.read("proc/self/mountinfo")?;
    let mounts = mounts.lines().filter_map(CgroupMount::parse);
    mounts.filter_map(|mount| mount.least_limit(kernel, &groups)).min()
}

/// A mount of cgroup v2, or of the memory controller of cgroup v1.
struct CgroupMount {
    is_v2: bool,
    /// The group that the mount shows at its top. In a container, that is often the container's own.
    top_group: PathBuf,
    /// Without the leading slash.
    directory: PathBuf,
}

impl CgroupMount {
    /// From a line of /proc/self/mountinfo.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_v2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if names_memory(options) => false,
            _ => return None,
        };
        // systemd's names of groups often have backslashes.
        let mut paths =
            mount.split(' ').skip(3).map(|path| path.replace(r"\040", " ").replace(r"\134", r"\"));
        let top_group = paths.next()?.into();
        Some(Self { is_v2, top_group, directory: paths.next()?.trim_start_matches('/').into() })
    }

    /// `groups` is the text of /proc/self/cgroup.
    fn least_limit(&self, kernel: &KernelFiles<'_>, groups: &str) -> Option<u64> {
        let own = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            (if self.is_v2 { controllers.is_empty() } else { names_memory(controllers) }).then_some(group)
        })?;
        let below_top = Path::new(own).strip_prefix(&self.top_group).ok()?;
        below_top.ancestors().filter_map(|group| self.limit_of(kernel, group)).min()
    }

    fn limit_of(&self, kernel: &KernelFiles<'_>, group: &Path) -> Option<u64> {
        let read = |name: &str| kernel.read(self.directory.join(group).join(name).to_str()?);
        let limits = if self.is_v2 {
            // Above `memory.high` the kernel stalls the process. No limit reads as "max".
            [read("memory.max"), read("memory.high")]
        } else {
            // The statistics also cover ancestors that the mount does not show.
            let inherited = read("memory.stat").and_then(|statistics| {
                let value = |line: &str| line.strip_prefix("hierarchical_memory_limit ").map(String::from);
                statistics.lines().find_map(value)
            });
            [read("memory.limit_in_bytes"), inherited]
        };
        limits.into_iter().filter_map(|limit| limit?.parse().ok()).min()
    }
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in
            [("proc/self/cgroup", groups), ("proc/self/mountinfo", mounts)].iter().chain(files)
        {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        cgroup_limit(&KernelFiles(root.path()))
    }

    #[test]
    fn the_least_limit_of_a_v2_group_and_its_ancestors_counts() {
        let mounts = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw";
        let mut files = vec![("cg/a/b/memory.max", "max"), ("cg/other/memory.max", "1")];
        assert_eq!(limit("0::/a/b", mounts, &files), None);
        files.push(("cg/a/memory.max", "900"));
        assert_eq!(limit("0::/a/b", mounts, &files), Some(900));
        files.push(("cg/a/b/memory.high", "800"));
        assert_eq!(limit("0::/a/b", mounts, &files), Some(800));
        assert_eq!(limit("0::/", mounts, &[("cg/memory.max", "700")]), Some(700));
    }

    #[test]
    fn a_v1_container_finds_its_limit_at_the_top_of_the_mount() {
        let groups = "5:cpu,cpuacct:/elsewhere\n4:memory:/pods/a\\x2db\n0::/";
        let mounts = "31 22 0:27 / /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
                      32 22 0:28 /pods/a\\134x2db /cg/memory ro - cgroup cgroup rw,memory\n\
                      33 22 0:29 / /cg/unified ro - cgroup2 cgroup2 rw";
        let mut files = vec![("cg/memory/memory.limit_in_bytes", "900")];
        assert_eq!(limit(groups, mounts, &files), Some(900));
        files.push(("cg/memory/memory.stat", "cache 1\nhierarchical_memory_limit 800"));
        assert_eq!(limit(groups, mounts, &files), Some(800));
    }

    #[test]
    fn without_cgroups_the_machine_is_the_limit() {
        assert_eq!(limit("", "", &[]), None);
        assert!(usable_bytes() > 0);
    }
}
