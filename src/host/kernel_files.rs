//! Reading /proc and /sys.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::config::parse_core_list;

/// The directory that holds `proc` and `sys`.
pub struct KernelFiles<'a>(pub &'a Path);

impl KernelFiles<'_> {
    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.0.join(path)).ok().map(|text| text.trim().to_owned())
    }

    pub fn names_in(&self, dir: &str) -> BTreeSet<String> {
        let entries = fs::read_dir(self.0.join(dir)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    pub fn cores_in(&self, path: &str) -> Option<Vec<usize>> {
        parse_core_list(&self.read(path)?)
    }
}
