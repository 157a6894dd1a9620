//! The dynamic configuration files, which hold the membership, in ZooKeeper's format.
//!
//! Where those cannot be written, as in a ConfigMap, the membership is kept in `dataDir`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use proto::membership::Membership;
use proto::{ServerId, Zxid};
use rustix::fs::{Access, access};

use super::error::ConfigError;
use super::file::{Properties, read_bytes, read_properties};
use crate::spare_descriptors::open_or_wait;

const KEPT_COMMITTED: &str = "ringkeeper.members";
const KEPT_PROPOSED: &str = "ringkeeper.members.next";

/// Every method blocks until its change is durable. A crash at any point leaves a whole membership
/// for the next start, the old or the new.
#[derive(Clone, Debug)]
pub struct DynamicFiles {
    zoo_cfg: PathBuf,
    data_dir: PathBuf,
    id: ServerId,
}

impl DynamicFiles {
    pub(super) fn new(zoo_cfg: &Path, data_dir: &Path, id: ServerId) -> Self {
        Self { zoo_cfg: zoo_cfg.to_owned(), data_dir: data_dir.to_owned(), id }
    }

    /// Records a membership that has been proposed.
    pub fn write_next(&self, membership: &Membership) -> io::Result<()> {
        let lines = sorted_lines(membership, true);
        let beside = self.check_link().and_then(|()| self.replace(&self.next_path(), lines.as_bytes()));
        beside.or_else(|_| self.replace(&self.data_dir.join(KEPT_PROPOSED), lines.as_bytes()))
    }

    /// Makes `membership` the one that the next start reads.
    pub fn commit(&self, membership: &Membership) -> io::Result<()> {
        let kept = self.data_dir.join(KEPT_COMMITTED);
        // Without its own line a server cannot start, so one that is no member leaves zoo.cfg as it is.
        match membership.member(self.id).map(|_| self.rewrite_zoo_cfg(membership)) {
            None => self.replace(&kept, sorted_lines(membership, true).as_bytes())?,
            Some(Ok(())) => remove_up_to(&kept, membership.version),
            Some(Err(error)) => {
                self.replace(&kept, sorted_lines(membership, true).as_bytes())?;
                tracing::warn!("{error}. The membership is kept in {kept:?}, which ZooKeeper does not read");
            }
        }
        // A later proposal may already be on record.
        remove_up_to(&self.next_path(), membership.version);
        remove_up_to(&self.data_dir.join(KEPT_PROPOSED), membership.version);
        Ok(())
    }

    /// The membership in force: the configured one, unless a newer one is kept in `dataDir`.
    pub(super) fn read_committed(
        &self,
        configured: Membership,
        warnings: &mut Vec<String>,
    ) -> Result<Membership, ConfigError> {
        let path = self.data_dir.join(KEPT_COMMITTED);
        let Some(kept) = read_kept(&path, &configured)? else { return Ok(configured) };
        // A server that a reconfig removed starts as any other that is yet to be added.
        if kept.member(self.id).is_none() {
            warnings.push(format!("{path:?} says that this server was removed, or is yet to be added; `ringkeeper member add` adds it"));
            return Ok(configured);
        }
        if !kept.has_same_members(&configured) {
            warnings.push(format!(
                "the members come from {path:?}, since a reconfig could not rewrite {:?}. Copy its server lines to the configuration; ZooKeeper would start with the old ones",
                self.zoo_cfg
            ));
        }
        Ok(kept)
    }

    /// As in ZooKeeper, the file beside zoo.cfg counts only if there is a `dynamicConfigFile`.
    pub(super) fn read_proposed(
        &self,
        configured: &Membership,
        is_dynamic: bool,
    ) -> Result<Option<Membership>, ConfigError> {
        let beside = if is_dynamic { read_versioned(&self.next_path())? } else { None };
        let kept = read_kept(&self.data_dir.join(KEPT_PROPOSED), configured)?;
        Ok(beside.into_iter().chain(kept).max_by_key(|membership| membership.version))
    }

    fn rewrite_zoo_cfg(&self, membership: &Membership) -> io::Result<()> {
        self.check_link()?;
        let mut properties = read_properties(&self.zoo_cfg).map_err(io::Error::other)?;
        if properties.remove("dynamicConfigFile").is_none() {
            let original = read_bytes(&self.zoo_cfg).map_err(io::Error::other)?;
            self.replace(&with_suffix(&self.zoo_cfg, ".bak"), &original)?;
        }
        let suffix = format!(".dynamic.{:x}", membership.version.0);
        let dynamic = with_suffix(&self.zoo_cfg, &suffix);
        self.replace(&dynamic, sorted_lines(membership, false).as_bytes())?;

        let own = membership.member(self.id);
        properties.retain(|key, _| match key.as_str() {
            "clientPort" | "clientPortAddress" => own.is_none_or(|own| own.client.is_none()),
            "secureClientPort" | "secureClientPortAddress" => {
                own.is_none_or(|own| own.secure_client.is_none())
            }
            _ => !Membership::owns_key(key) && key != "peerType",
        });
        let dynamic = fs::canonicalize(&dynamic).map_err(|error| write_error(&dynamic, error))?;
        let dynamic = dynamic.to_str();
        let dynamic = dynamic.ok_or_else(|| io::Error::other("zoo.cfg's path is not UTF-8"))?;
        let mut text: String = properties.iter().map(|(key, value)| static_line(key, value)).collect();
        // Operators' scripts take the last line.
        text += &static_line("dynamicConfigFile", dynamic);
        self.replace(&self.zoo_cfg, text.as_bytes())
    }

    /// A link to a read-only file is left alone: whatever made the link may make it again at each start.
    fn check_link(&self) -> io::Result<()> {
        if !self.zoo_cfg.is_symlink() {
            return Ok(());
        }
        access(&self.zoo_cfg, Access::WRITE_OK).map_err(|error| write_error(&self.zoo_cfg, error.into()))
    }

    fn next_path(&self) -> PathBuf {
        with_suffix(&self.zoo_cfg, ".dynamic.next")
    }

    /// New files get zoo.cfg's permissions, since it and its copy may hold passwords.
    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let temporary = with_suffix(path, ".tmp");
        let write = || {
            // The file is this user's, who may have read zoo.cfg through its group.
            let mode =
                fs::metadata(&self.zoo_cfg).map_or(0o600, |metadata| metadata.permissions().mode() | 0o400);
            if temporary.exists() {
                fs::remove_file(&temporary)?;
            }
            let mut options = File::options();
            let mut file = options.write(true).create_new(true).mode(mode).open(&temporary)?;
            file.write_all(contents)?;
            file.sync_all()?;
            fs::rename(&temporary, path)?;
            sync_parent(path)
        };
        open_or_wait(write).map_err(|error| {
            _ = fs::remove_file(&temporary);
            write_error(path, error)
        })
    }
}

/// A membership in `dataDir` that overrules the configured one. An ensemble's first membership is only
/// a copy of the configured one with a version, so it gives way to an edit.
fn read_kept(path: &Path, configured: &Membership) -> Result<Option<Membership>, ConfigError> {
    let Some(kept) = read_versioned(path)? else { return Ok(None) };
    if kept.version == Zxid::ZERO {
        let reason = "it has no version line, so it is damaged; copy it from another member";
        return Err(ConfigError::in_file(path, reason));
    }
    let is_edited = kept.version.counter() == 0 && !kept.has_same_members(configured);
    Ok((kept.version > configured.version && !is_edited).then_some(kept))
}

fn read_versioned(path: &Path) -> Result<Option<Membership>, ConfigError> {
    if !path.try_exists().map_err(|error| ConfigError::in_file(path, error))? {
        return Ok(None);
    }
    membership_in(path, &read_properties(path)?).map(Some)
}

/// A file that stays is harmless: a start passes over an older version than the one in force.
fn remove_up_to(path: &Path, version: Zxid) {
    if read_versioned(path).is_ok_and(|found| found.is_some_and(|found| found.version <= version)) {
        _ = fs::remove_file(path).and_then(|()| sync_parent(path));
    }
}

/// Reads a `dynamicConfigFile`, whose version is the end of its name.
pub(super) fn read_dynamic(path: &Path) -> Result<Membership, ConfigError> {
    let properties = read_properties(path)?;
    if properties.contains_key("version") {
        let reason = "it must not have a version key; the version is the end of its name";
        return Err(ConfigError::in_file(path, reason));
    }
    let mut membership = membership_in(path, &properties)?;
    let suffix = path.extension().and_then(|suffix| suffix.to_str());
    membership.version = suffix.and_then(Zxid::from_hex).unwrap_or(Zxid::ZERO);
    Ok(membership)
}

fn membership_in(path: &Path, properties: &Properties) -> Result<Membership, ConfigError> {
    Membership::from_properties(properties.iter().map(|(key, value)| (&**key, &**value)))
        .map_err(|error| ConfigError::in_file(path, error))
}

fn sorted_lines(membership: &Membership, with_version: bool) -> String {
    let text = membership.to_string();
    let mut lines: Vec<&str> = text.lines().collect();
    lines.retain(|line| with_version || !line.starts_with("version="));
    lines.sort_unstable();
    lines.join("\n")
}

/// Escapes as little as possible, since zkServer.sh reads this file with grep. Non-ASCII characters
/// become escapes, which ZooKeeper and ringkeeper read alike.
fn static_line(key: &str, value: &str) -> String {
    let escaped = |text: &str, special: &str| -> String {
        let escape = |c: char| match c {
            _ if c == '\\' || special.contains(c) => format!("\\{c}"),
            // The parser does not join surrogate pairs.
            ' '..='~' | '\u{10000}'.. => c.to_string(),
            _ => format!("\\u{:04x}", u32::from(c)),
        };
        text.chars().map(escape).collect()
    };
    format!("{}={}\n", escaped(key, " =:#!"), escaped(value, ""))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    open_or_wait(|| File::open(path.parent().unwrap_or(&path)))?.sync_all()
}

fn write_error(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {path:?}: {error}"))
}
