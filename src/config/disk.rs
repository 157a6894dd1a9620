//! The keys that govern logs and snapshots.

use std::path::PathBuf;

use state::tree;
use storage::{Compression, Settings};

use super::error::ConfigError;
use super::source::{ConfigSource, INT_MAX};

/// The largest size in KiB whose size in bytes fits an `i64`.
const MAX_KIB: i64 = i64::MAX >> 10;

pub(super) fn settings(
    source: &mut ConfigSource,
    data_dir: PathBuf,
    ensemble: bool,
) -> Result<Settings, ConfigError> {
    let log_dir = source.key("dataLogDir").path()?.unwrap_or_else(|| data_dir.clone());
    let default = Settings::new(data_dir, log_dir);
    let force_sync = source.property("forceSync").yes_or_no(true);
    if !force_sync {
        source.warnings.push("forceSync=no: a power cut can lose acknowledged writes".into());
    }
    let pre_alloc_kib = source.property("preAllocSize").number::<u64>(1..=INT_MAX)?;
    Ok(Settings {
        ensemble,
        force_sync,
        pre_alloc_bytes: pre_alloc_kib.map_or(default.pre_alloc_bytes, |kib| kib << 10),
        log_size_limit_bytes: size_limit(source, "txnLogSizeLimitInKb", default.log_size_limit_bytes)?,
        snap_count: source.property("snapCount").at_least(2, 100_000)?,
        snap_size_limit_bytes: size_limit(source, "snapSizeLimitInKb", default.snap_size_limit_bytes)?,
        compression: compression(source),
        digest_enabled: source.property("digest.enabled").boolean(true)?,
        serialize_last_zxid: source.property("serializeLastProcessedZxid.enabled").boolean(true)?,
        snap_retain_count: source.key("autopurge.snapRetainCount").at_least(3, 3)? as usize,
        trust_empty_snapshot: source.property("snapshot.trust.empty").boolean(false)?,
        datadir_autocreate: source.property("datadir.autocreate").boolean(true)?,
        db_autocreate: source.property("db.autocreate").boolean(true)?,
        initial_counter: source.property("testingonly.initialZxid").number(0..=u32::MAX.into())?.unwrap_or(0),
        recent_txns: source.property("commitLogCount").at_least(500, 500)? as usize,
        tree: tree::TreeOptions {
            extended_types: source.property("extendedTypesEnabled").boolean(false)?,
            emulate_353_ttl: source.property("emulate353TTLNodes").boolean(false)?,
        },
        seed: fastrand::u64(..),
        ..default
    })
}

/// Given in KiB, and off at zero or less.
fn size_limit(
    source: &mut ConfigSource,
    key: &str,
    default: Option<u64>,
) -> Result<Option<u64>, ConfigError> {
    let kib = source.property(key).number::<i64>(-MAX_KIB..=MAX_KIB)?;
    Ok(kib.map_or(default, |kib| (kib > 0).then_some((kib as u64) << 10)))
}

fn compression(source: &mut ConfigSource) -> Compression {
    let key = "snapshot.compression.method";
    match source.property(key).text().map(|name| name.to_lowercase()).as_deref() {
        None | Some("") => Compression::None,
        Some("gz") => Compression::Gzip,
        Some("snappy") => Compression::Snappy,
        Some(other) => {
            let warning =
                format!("{key}={other:?} is neither gz nor snappy; not compressing, as ZooKeeper does");
            source.warnings.push(warning);
            Compression::None
        }
    }
}
