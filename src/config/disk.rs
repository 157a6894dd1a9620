//! The keys that govern logs and snapshots.

use std::path::PathBuf;
use std::time::Duration;

use state::tree;
use storage::{Compression, Settings};

use super::error::ConfigError;
use super::source::ConfigSource;

/// ZooKeeper's padding takes no space, so a huge `preAllocSize` harms nothing there. Ours takes space.
const MAX_LOG_BYTES: u64 = 1 << 30;
const MIN_PURGE_INTERVAL: Duration = Duration::from_secs(1);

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
    let initial_counter =
        source.property("testingonly.initialZxid").long().decimal().number(0..=u32::MAX.into())?;
    Ok(Settings {
        ensemble,
        force_sync,
        pre_alloc_bytes: log_length(source, default.pre_alloc_bytes)?,
        log_size_limit_bytes: size_limit(source, "txnLogSizeLimitInKb", default.log_size_limit_bytes)?,
        snap_count: source.property("snapCount").at_least(2, 100_000)?,
        snap_size_limit_bytes: size_limit(source, "snapSizeLimitInKb", default.snap_size_limit_bytes)?,
        compression: compression(source),
        digest_enabled: source.property("digest.enabled").boolean(true)?,
        serialize_last_zxid: source.property("serializeLastProcessedZxid.enabled").boolean(true)?,
        snap_retain_count: source.key("autopurge.snapRetainCount").at_least(3, 3)? as usize,
        purges_when_short: source.ours("ringkeeper.purgeWhenShort").boolean(true)?,
        trust_empty_snapshot: source.property("snapshot.trust.empty").boolean(false)?,
        datadir_autocreate: source.property("datadir.autocreate").boolean(true)?,
        db_autocreate: source.property("db.autocreate").boolean(true)?,
        initial_counter: initial_counter.unwrap_or(0),
        recent_txns: source.property("commitLogCount").decimal().at_least(500, 500)? as usize,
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
    let kib = source.property(key).long().any_number()?;
    Ok(kib.map_or(default, |kib| (kib > 0).then(|| kib.saturating_mul(1024) as u64)))
}

/// At zero or less ZooKeeper pads no log. Our logs always have a length.
fn log_length(source: &mut ConfigSource, default: u64) -> Result<u64, ConfigError> {
    let kib = source.property("preAllocSize").long().decimal().limit::<u64>(0)?;
    let Some(kib) = kib else { return Ok(default) };
    if kib > MAX_LOG_BYTES >> 10 {
        source.warnings.push(format!("preAllocSize={kib} is in KiB; using 1 GiB, the most for a log file"));
        return Ok(MAX_LOG_BYTES);
    }
    Ok(kib << 10)
}

/// In hours, or with one of ZooKeeper 3.10's units. Off at zero or less.
pub(super) fn purge_interval(source: &mut ConfigSource) -> Result<Option<Duration>, ConfigError> {
    let allowed = "a whole number of hours, or a whole number and then ms, s, m, h or d";
    let millis = source.key("autopurge.purgeInterval").parsed(allowed, |text| {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit_ms = match &*text[number.len()..].to_ascii_lowercase() {
            "ms" => 1,
            "s" => 1000,
            "m" => 60_000,
            "h" | "" => 3_600_000,
            "d" => 86_400_000,
            _ => return None,
        };
        Some(i64::from(number.parse::<i32>().ok()?) * unit_ms)
    })?;
    Ok(millis.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms as u64).max(MIN_PURGE_INTERVAL)))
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
