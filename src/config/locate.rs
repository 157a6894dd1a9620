//! Single settings for scripts, which must be able to stop or ask a server without reading its secrets.

use std::env;
use std::path::{Path, PathBuf};

use proto::membership::Address;

use super::error::ConfigError;
use super::members::MemberConfig;
use super::source::{ConfigSource, WITHOUT_A_FILE, open};

pub fn data_dir(zoo_cfg: &Path) -> Result<PathBuf, ConfigError> {
    read_data_dir(&mut open(Some(zoo_cfg), &[])?)
}

pub fn log_dir(zoo_cfg: &Path) -> Result<PathBuf, ConfigError> {
    let mut source = open(Some(zoo_cfg), &[])?;
    source.key("dataLogDir").path()?.map_or_else(|| read_data_dir(&mut source), Ok)
}

pub fn storage_settings(zoo_cfg: &Path, flags: &[String]) -> Result<storage::Settings, ConfigError> {
    let mut source = open(Some(zoo_cfg), flags)?;
    let data_dir = read_data_dir(&mut source)?;
    let is_member = MemberConfig::read(&mut source, Some(zoo_cfg), &data_dir)?.ensemble.is_some();
    super::disk::settings(&mut source, data_dir, is_member)
}

/// The server's working directory is not known, so a relative `dataDir` is tried from this process's
/// working directory and from the directory of zoo.cfg.
pub fn existing_data_dir(zoo_cfg: &Path) -> Result<PathBuf, ConfigError> {
    let stated = data_dir(zoo_cfg)?;
    let beside = zoo_cfg.with_file_name("").join(&stated);
    match (stated.canonicalize(), beside.canonicalize()) {
        (Ok(here), Ok(there)) if here != there => Err(ConfigError::Invalid(format!(
            "dataDir in {zoo_cfg:?} is relative, and may be {here:?} or {there:?}; make it absolute, or run this from another directory"
        ))),
        (Err(_), Ok(_)) => Ok(beside),
        _ => Ok(stated),
    }
}

/// Where a server on this machine may have its data, the likeliest first. The zoo.cfg files tried are
/// those of zkServer.sh, of ringkeeper's packages and of ZooKeeper's.
pub fn usual_data_dirs() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let file = variable("ZOOCFG").unwrap_or("zoo.cfg".into());
    let named_in = |dir: PathBuf| existing_data_dir(&dir.join(&file)).ok();
    if let Some(dir) = variable("ZOOCFGDIR") {
        return Vec::from_iter(named_in(dir.into()));
    }
    let without_a_file = WITHOUT_A_FILE.into_iter().filter(|(key, _)| *key == "dataDir");
    let of_tarball =
        env::current_exe().ok().and_then(|program| Some(program.parent()?.with_file_name("conf")));
    let dirs = of_tarball.into_iter().chain(["/etc/ringkeeper", "/etc/zookeeper/conf"].map(PathBuf::from));
    without_a_file.map(|(_, dir)| dir.into()).chain(dirs.filter_map(named_in)).collect()
}

pub struct LocatedPort {
    pub address: Address,
    pub is_secure: bool,
}

/// The plain port if there is one, and otherwise the secure one.
pub fn client_port(zoo_cfg: &Path, flags: &[String]) -> Result<LocatedPort, ConfigError> {
    let mut source = open(Some(zoo_cfg), flags)?;
    let data_dir = read_data_dir(&mut source)?;
    let addresses = MemberConfig::read(&mut source, Some(zoo_cfg), &data_dir)?.client_addresses;
    let is_secure = addresses.plain.is_none();
    let address = addresses.plain.or(addresses.secure).ok_or(ConfigError::Missing("clientPort"))?;
    Ok(LocatedPort { address, is_secure })
}

fn read_data_dir(source: &mut ConfigSource) -> Result<PathBuf, ConfigError> {
    source.key("dataDir").path()?.ok_or(ConfigError::Missing("dataDir"))
}
