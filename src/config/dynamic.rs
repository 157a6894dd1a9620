//! The dynamic configuration files, which hold the membership, in ZooKeeper's format.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use proto::membership::Membership;
use proto::{ServerId, Zxid};

use super::error::ConfigError;
use super::file::{Properties, read_bytes, read_properties};

/// Every method blocks until its change is durable. A crash at any point leaves a zoo.cfg that
/// names a whole membership, the old or the new.
#[derive(Clone, Debug)]
pub struct DynamicFiles {
    zoo_cfg: PathBuf,
    id: ServerId,
}

impl DynamicFiles {
    pub(super) fn new(zoo_cfg: &Path, id: ServerId) -> Self {
        let zoo_cfg = zoo_cfg.to_owned();
        Self { zoo_cfg, id }
    }

    /// Records a membership that has been proposed.
    pub fn write_next(&self, membership: &Membership) -> io::Result<()> {
        let lines = sorted_lines(membership, true);
        self.replace(&self.next_path(), lines.as_bytes())
    }

    /// Makes `membership` the one that the next start reads.
    pub fn commit(&self, membership: &Membership) -> io::Result<()> {
        let mut properties = read_properties(&self.zoo_cfg).map_err(io::Error::other)?;
        if !properties.contains_key("dynamicConfigFile") {
            let original = read_bytes(&self.zoo_cfg).map_err(io::Error::other)?;
            self.replace(&with_suffix(&self.zoo_cfg, ".bak"), &original)?;
        }
        let suffix = format!(".dynamic.{:x}", membership.version.0);
        let dynamic = with_suffix(&self.zoo_cfg, &suffix);
        self.replace(&dynamic, sorted_lines(membership, false).as_bytes())?;

        let own_line = membership.member(self.id);
        let has_client_address = own_line.is_some_and(|member| member.client.is_some());
        properties.retain(|key, _| {
            let is_client_address = key == "clientPort" || key == "clientPortAddress";
            !(Membership::owns_key(key) || key == "peerType" || is_client_address && has_client_address)
        });
        let dynamic = fs::canonicalize(&dynamic).map_err(|error| write_error(&dynamic, error))?;
        let dynamic = dynamic.to_str();
        let dynamic = dynamic.ok_or_else(|| io::Error::other("zoo.cfg's path is not UTF-8"))?;
        properties.insert("dynamicConfigFile".to_owned(), dynamic.to_owned());
        self.replace(&self.zoo_cfg, static_text(&properties).as_bytes())?;

        // A later proposal may already be on record.
        let next = self.read_next().map_err(io::Error::other)?;
        if next.is_some_and(|next| next.version <= membership.version) {
            let path = self.next_path();
            let removed = fs::remove_file(&path).and_then(|()| sync_parent(&path));
            removed.map_err(|error| write_error(&path, error))?;
        }
        Ok(())
    }

    pub(super) fn read_next(&self) -> Result<Option<Membership>, ConfigError> {
        let path = self.next_path();
        if !path.exists() {
            return Ok(None);
        }
        membership_in(&path, &read_properties(&path)?).map(Some)
    }

    fn next_path(&self) -> PathBuf {
        with_suffix(&self.zoo_cfg, ".dynamic.next")
    }

    /// New files get zoo.cfg's permissions, since it and its copy may hold passwords.
    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let write = || {
            let mode = fs::metadata(&self.zoo_cfg)?.permissions().mode();
            let temporary = with_suffix(path, ".tmp");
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
        write().map_err(|error| write_error(path, error))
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
fn static_text(properties: &Properties) -> String {
    let escaped = |text: &str, special: &str| -> String {
        let escape = |c: char| match c {
            _ if c == '\\' || special.contains(c) => format!("\\{c}"),
            // The parser does not join surrogate pairs.
            ' '..='~' | '\u{10000}'.. => c.to_string(),
            _ => format!("\\u{:04x}", u32::from(c)),
        };
        text.chars().map(escape).collect()
    };
    let line =
        |(key, value): (&String, &String)| format!("{}={}\n", escaped(key, " =:#!"), escaped(value, ""));
    properties.iter().map(line).collect()
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

fn write_error(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {path:?}: {error}"))
}
