//! Where settings come from: zoo.cfg and `-D` flags, with ZooKeeper's precedence and lenient parsing.
//!
//! Each key is taken once. What is left at the end is unknown.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::file;
use super::file::Properties;

pub(super) const INT_MAX: i64 = i32::MAX as i64;

pub(super) struct ConfigSource {
    pub file: Properties,
    pub flags: Properties,
    /// What ZooKeeper would hold as system properties: all flags, and the keys taken as such.
    pub properties: Properties,
    /// What the operator should be told once logging has started.
    pub warnings: Vec<String>,
}

/// One key, set or not.
pub(super) struct ConfigEntry<'a> {
    key: String,
    value: Option<String>,
    /// A malformed value gives a warning and not an error, because ZooKeeper starts with one.
    is_lax: bool,
    warnings: &'a mut Vec<String>,
}

impl ConfigSource {
    /// A key that only zoo.cfg can set.
    pub fn key(&mut self, key: &str) -> ConfigEntry<'_> {
        let value = self.file.remove(key);
        self.entry(key, value, false)
    }

    /// A key that is also the flag `-Dzookeeper.<key>`. The file wins.
    pub fn property(&mut self, key: &str) -> ConfigEntry<'_> {
        let flag = self.flags.remove(&format!("zookeeper.{key}"));
        let value = self.file.remove(key).or(flag);
        self.properties.extend(value.clone().map(|value| (format!("zookeeper.{key}"), value)));
        self.entry(key, value, true)
    }

    /// A name that only a flag can set.
    pub fn flag(&mut self, name: &str) -> ConfigEntry<'_> {
        if self.file.remove(name).is_some() {
            self.warnings
                .push(format!("ignoring {name} in the file, as ZooKeeper does; give it as -D{name}=…"));
        }
        let value = self.flags.remove(name);
        self.entry(name, value, true)
    }

    /// A `ringkeeper.` key. The flag of the same name wins.
    pub fn ours(&mut self, key: &str) -> ConfigEntry<'_> {
        let in_file = self.file.remove(key);
        let value = self.flags.remove(key).or(in_file);
        self.entry(key, value, false)
    }

    /// The keys not yet taken that `property` would find, and that begin with `prefix`.
    pub fn properties_under(&self, prefix: &str) -> Vec<String> {
        let flags = self.flags.keys();
        let flags = flags.filter_map(|name| name.strip_prefix("zookeeper."));
        let keys = self.file.keys().map(String::as_str).chain(flags);
        let keys = keys.filter(|key| key.starts_with(prefix));
        keys.map(str::to_owned).collect()
    }

    fn entry(&mut self, key: &str, value: Option<String>, is_lax: bool) -> ConfigEntry<'_> {
        ConfigEntry { key: key.to_owned(), value, is_lax, warnings: &mut self.warnings }
    }
}

impl ConfigEntry<'_> {
    pub fn text(self) -> Option<String> {
        self.value
    }

    /// The parts between commas, trimmed.
    pub fn list(self) -> Vec<String> {
        let parts = self.value.iter().flat_map(|value| value.split(','));
        let parts = parts.map(str::trim).filter(|part| !part.is_empty());
        parts.map(str::to_owned).collect()
    }

    /// The value as `parse` reads it. `allowed` completes "it must be".
    pub fn parsed<T>(
        self,
        allowed: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = &self.value else {
            return Ok(None);
        };
        match parse(value) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(ConfigError::bad_value(&self.key, value, allowed)),
        }
    }

    pub fn number<T: TryFrom<i64>>(self, range: RangeInclusive<i64>) -> Result<Option<T>, ConfigError> {
        let is_lax = self.is_lax;
        let parse = |text: &str| if is_lax { decode(text) } else { text.parse().ok() };
        if let Some(value) = self.value.as_deref().filter(|v| is_lax && decode(v).is_none()) {
            self.warnings.push(format!(
                "{}={value:?} is not a number; using the default, as ZooKeeper does",
                self.key
            ));
            return Ok(None);
        }
        let allowed = format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(allowed, |text| {
            let number = parse(text).filter(|number| range.contains(number))?;
            number.try_into().ok()
        })
    }

    /// A limit that zero or less turns off.
    pub fn limit<T: TryFrom<i64>>(self, default: i64) -> Result<Option<T>, ConfigError> {
        let number = self.number(-INT_MAX - 1..=INT_MAX)?.unwrap_or(default);
        Ok(T::try_from(number).ok().filter(|_| number > 0))
    }

    /// A number that is raised to `least` if it is below it.
    pub fn at_least(self, least: i64, default: i64) -> Result<u64, ConfigError> {
        let given = self.value.as_deref().and_then(decode);
        if let Some(number) = given.filter(|&number| number < least) {
            let warning = format!("{}={number} is too small; using {least}", self.key);
            self.warnings.push(warning);
        }
        let number = self.number(-INT_MAX - 1..=INT_MAX)?.unwrap_or(default);
        Ok(number.max(least) as u64)
    }

    pub fn boolean(self, default: bool) -> Result<bool, ConfigError> {
        let parse = |text: &str| text.to_ascii_lowercase().parse::<bool>().ok();
        if let Some(value) = self.value.as_deref().filter(|v| self.is_lax && parse(v).is_none()) {
            self.warnings.push(format!(
                "{}={value:?} is neither true nor false; taking it as false, as ZooKeeper does",
                self.key
            ));
            return Ok(false);
        }
        Ok(self.parsed("true or false", parse)?.unwrap_or(default))
    }

    /// For a security setting, which a typing mistake must not turn off.
    pub fn strict_boolean(self, default: bool) -> Result<bool, ConfigError> {
        Self { is_lax: false, ..self }.boolean(default)
    }

    pub fn unless_empty(self) -> Self {
        Self { value: self.value.filter(|value| !value.is_empty()), ..self }
    }

    /// Only exactly `yes` or `no` changes the default.
    pub fn yes_or_no(self, default: bool) -> bool {
        match self.value.as_deref() {
            None => default,
            Some("yes") => true,
            Some("no") => false,
            Some(value) => {
                self.warnings.push(format!(
                    "{}={value:?} is neither yes nor no; using the default, as ZooKeeper does",
                    self.key
                ));
                default
            }
        }
    }

    pub fn path(self) -> Result<Option<PathBuf>, ConfigError> {
        if let Some(value) = &self.value {
            // ZooKeeper reads zoo.cfg as Latin-1, so it may have created a directory with another name.
            // Starting empty beside that directory would look like a loss of all data.
            let as_java: String = value.bytes().map(char::from).collect();
            if as_java != *value && PathBuf::from(&as_java).exists() {
                let allowed = format!(
                    "unambiguous, but ZooKeeper reads it as {as_java:?}, which exists; rename that, or use \\uXXXX escapes"
                );
                return Err(ConfigError::bad_value(&self.key, value, allowed));
            }
            let has_remark = value.contains(" #") || value.contains("\t#") || value.starts_with(['"', '\'']);
            if has_remark && !PathBuf::from(value).exists() {
                let allowed = "a bare path, without quotes or a comment, or else one that exists";
                return Err(ConfigError::bad_value(&self.key, value, allowed));
            }
        }
        self.parsed("a path, in a file saved as UTF-8", |text| {
            let is_sound = !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER);
            is_sound.then(|| text.into())
        })
    }
}

/// Java's `Long.decode`, which reads numeric properties: `0x` and `#` are hex, `0` is octal.
fn decode(text: &str) -> Option<i64> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (radix, digits) = [("0x", 16), ("0X", 16), ("#", 16), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, digits.strip_prefix(prefix)?)))
        .filter(|(_, digits)| !digits.is_empty())
        .unwrap_or((10, digits));
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    i64::try_from(magnitude).ok().map(|number| sign * number)
}

/// The keys that apply when there is no zoo.cfg.
pub(super) const WITHOUT_A_FILE: [(&str, &str); 3] =
    [("dataDir", "ringkeeper-data"), ("clientPort", "2181"), ("clientPortAddress", "127.0.0.1")];

pub(super) fn open(zoo_cfg: Option<&Path>, flags: &[String]) -> Result<ConfigSource, ConfigError> {
    let pair = |(key, value): (&str, &str)| (key.trim().to_owned(), value.trim().to_owned());
    let flags = flags.iter().map(|flag| flag.split_once('=').unwrap_or((flag, "")));
    let mut flags: Properties = flags.map(pair).collect();
    let file = match zoo_cfg {
        Some(path) => file::read_properties(path)?,
        None => {
            let (true_flags, keys): (Properties, Properties) =
                flags.into_iter().partition(|(name, _)| is_flag_name(name));
            flags = true_flags;
            WITHOUT_A_FILE.map(pair).into_iter().chain(keys).collect()
        }
    };
    let warnings = Vec::new();
    Ok(ConfigSource { file, properties: flags.clone(), flags, warnings })
}

pub(super) fn is_flag_name(name: &str) -> bool {
    let prefixes = ["zookeeper.", "ringkeeper.", "jute.", "readonlymode.", "znode.", "java."];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
