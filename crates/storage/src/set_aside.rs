//! Files taken out of use. Each is renamed `set-aside.<round>.<name>`, where a round holds all that
//! one event removed. ZooKeeper ignores them, and the tools can read a round as a history.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::disk::{Access, Metadata};
use super::error::{IoContext, Result};
use super::files::{Files, HistoryFile, PurgedFile, parent};

const PREFIX: &str = "set-aside.";
/// Older rounds are deleted.
pub(super) const ROUNDS_MAX: usize = 64;

/// A round that is being filled.
pub(super) struct SetAsideRound<'a> {
    files: &'a Files,
    prefix: String,
}

impl SetAsideRound<'_> {
    fn path_for(&self, path: &Path) -> PathBuf {
        parent(path).join(format!("{}{}", self.prefix, path.file_name().unwrap_or_default().display()))
    }

    /// Durably, and in order.
    pub fn take<'a>(&self, files: impl IntoIterator<Item = &'a HistoryFile>) -> Result<()> {
        files.into_iter().try_for_each(|file| {
            tracing::info!("setting {:?} aside as {}*", file.path, self.prefix);
            self.files.rename(&file.path, &self.path_for(&file.path))
        })
    }

    /// Keeps these pieces under the name of `path`, durably.
    pub fn save(&self, path: &Path, pieces: &[&[u8]]) -> Result<()> {
        let path = self.path_for(path);
        tracing::info!("keeping a copy in {path:?}");
        self.files.write_whole(&path, pieces, Access::Cached)?;
        self.files.sync_dir(parent(&path))
    }
}

fn prefix_of(round: u64) -> String {
    format!("{PREFIX}{round}.")
}

impl Files {
    /// Oldest first.
    pub(super) fn rounds(&self) -> Result<BTreeMap<u64, Vec<PathBuf>>> {
        let round_of = |name: &str| name.strip_prefix(PREFIX)?.split('.').next()?.parse::<u32>().ok();
        let mut rounds = BTreeMap::<u64, Vec<PathBuf>>::new();
        for dir in self.distinct_dirs()? {
            for name in self.list(dir)? {
                if let Some(round) = round_of(&name) {
                    rounds.entry(round.into()).or_default().push(dir.join(name));
                }
            }
        }
        Ok(rounds)
    }

    pub(super) fn new_round(&self) -> Result<SetAsideRound<'_>> {
        let last = self.rounds()?.last_key_value().map_or(0, |(&round, _)| round);
        Ok(SetAsideRound { files: self, prefix: prefix_of(last + 1) })
    }

    /// Each round as a history of its own, newest first.
    pub fn set_aside_histories(&self) -> Result<Vec<Self>> {
        Ok(self.rounds()?.into_keys().rev().map(|round| self.with_prefix(prefix_of(round))).collect())
    }

    /// Deletes the oldest rounds while there are too many, or while they take more room than is free,
    /// and any that was last written before `superseded_before`. The history in use must be sound.
    pub(super) fn purge_set_aside(&self, superseded_before: Option<SystemTime>) -> Result<Vec<PurgedFile>> {
        let mut rounds = Vec::new();
        for paths in self.rounds()?.into_values() {
            let described = paths.into_iter().map(|path| Ok((self.metadata(&path)?, path)));
            rounds.push(described.collect::<Result<Vec<(Metadata, PathBuf)>>>()?);
        }
        let mut removed = Vec::new();
        for (index, round) in rounds.iter().enumerate() {
            let left = &rounds[index..];
            let is_superseded = round.iter().all(|(file, _)| Some(file.modified) < superseded_before);
            if left.len() > ROUNDS_MAX || is_superseded || self.exceeds_free_space(left)? {
                for (file, path) in round {
                    tracing::info!("deleting {path:?}");
                    self.remove(path)?;
                    removed.push(PurgedFile { path: path.clone(), modified: file.modified });
                }
            }
        }
        Ok(removed)
    }

    fn exceeds_free_space(&self, rounds: &[Vec<(Metadata, PathBuf)>]) -> Result<bool> {
        for dir in self.distinct_dirs()? {
            let inside = rounds.iter().flatten().filter(|(_, path)| parent(path) == dir);
            let taken: u64 = inside.map(|(file, _)| file.len).sum();
            if taken > self.disk.free_bytes(dir).io_context("measure", dir)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
