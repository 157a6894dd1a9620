//! Where settings come from: zoo.cfg and `-D` flags, with ZooKeeper's precedence and lenient parsing.
//!
//! Each key is taken once. What is left at the end is unknown.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::file;
use super::file::Properties;

pub(super) const INT_MAX: i64 = i32::MAX as i64;
const INT: RangeInclusive<i64> = -INT_MAX - 1..=INT_MAX;
const LONG: RangeInclusive<i64> = i64::MIN..=i64::MAX;

pub(super) struct ConfigSource {
    pub file: Properties,
    pub flags: Properties,
    /// What ZooKeeper would hold as system properties: all flags, and the keys taken as such.
    pub properties: Properties,
    /// What the operator should be told once logging has started.
    pub warnings: Vec<String>,
    /// The `ringkeeper.` keys of the file that are also given as flags.
    pub overruled: Vec<String>,
    /// The keys that were looked for, set or not.
    pub asked: BTreeMap<String, KeyKind>,
}

/// Where a key may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyKind {
    InFile,
    Property,
    Flag,
    Ours,
}

/// One key, set or not.
pub(super) struct ConfigEntry<'a> {
    key: String,
    value: Option<String>,
    /// A malformed value gives a warning and not an error, because ZooKeeper starts with one.
    is_lax: bool,
    /// The range of Java's type. A number outside it is malformed.
    width: RangeInclusive<i64>,
    /// Java reads the number with `parseInt` or `parseLong`, which take no hex or octal.
    is_decimal: bool,
    warnings: &'a mut Vec<String>,
}

impl ConfigSource {
    /// A key that only zoo.cfg can set.
    pub fn key(&mut self, key: &str) -> ConfigEntry<'_> {
        let value = self.file.remove(key);
        self.entry(key, value, KeyKind::InFile)
    }

    /// A key that is also the flag `-Dzookeeper.<key>`. The file wins.
    pub fn property(&mut self, key: &str) -> ConfigEntry<'_> {
        let flag = self.flags.remove(&format!("zookeeper.{key}"));
        let value = self.file.remove(key).or(flag);
        self.properties.extend(value.clone().map(|value| (format!("zookeeper.{key}"), value)));
        self.entry(key, value, KeyKind::Property)
    }

    /// A name that only a flag can set.
    pub fn flag(&mut self, name: &str) -> ConfigEntry<'_> {
        if self.file.remove(name).is_some() {
            self.warnings
                .push(format!("ignoring {name} in the file, as ZooKeeper does; give it as -D{name}=…"));
        }
        let value = self.flags.remove(name);
        self.entry(name, value, KeyKind::Flag)
    }

    /// A `ringkeeper.` key. The flag of the same name wins.
    pub fn ours(&mut self, key: &str) -> ConfigEntry<'_> {
        let in_file = self.file.remove(key);
        self.overruled.extend((in_file.is_some() && self.flags.contains_key(key)).then(|| key.into()));
        let value = self.flags.remove(key).or(in_file);
        self.entry(key, value, KeyKind::Ours)
    }

    /// What `property` would find, without taking it.
    pub fn peek_property(&self, key: &str) -> Option<&str> {
        self.file.get(key).or_else(|| self.flags.get(&format!("zookeeper.{key}"))).map(String::as_str)
    }

    /// The keys not yet taken that `property` would find, and that begin with `prefix`.
    pub fn properties_under(&self, prefix: &str) -> Vec<String> {
        let flags = self.flags.keys();
        let flags = flags.filter_map(|name| name.strip_prefix("zookeeper."));
        let keys = self.file.keys().map(String::as_str).chain(flags);
        let keys = keys.filter(|key| key.starts_with(prefix));
        keys.map(str::to_owned).collect()
    }

    fn entry(&mut self, key: &str, value: Option<String>, kind: KeyKind) -> ConfigEntry<'_> {
        self.asked.insert(key.to_owned(), kind);
        let is_lax = matches!(kind, KeyKind::Property | KeyKind::Flag);
        let width = if is_lax { INT } else { LONG };
        ConfigEntry {
            key: key.to_owned(),
            value,
            is_lax,
            width,
            is_decimal: !is_lax,
            warnings: &mut self.warnings,
        }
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

    /// For a property that Java holds in 64 bits.
    pub fn long(self) -> Self {
        Self { width: LONG, ..self }
    }

    /// For a property that Java reads in decimal only.
    pub fn decimal(self) -> Self {
        Self { is_decimal: true, ..self }
    }

    /// A number outside `range` is refused.
    pub fn number<T: TryFrom<i64>>(mut self, range: RangeInclusive<i64>) -> Result<Option<T>, ConfigError> {
        let number = self.read_number();
        let allowed = format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(allowed, |_| number.filter(|number| range.contains(number))?.try_into().ok())
    }

    /// A number outside `range` gives the default, with a warning.
    pub fn number_or(mut self, range: RangeInclusive<i64>, default: i64) -> i64 {
        match self.read_number() {
            Some(number) if range.contains(&number) => number,
            Some(number) => {
                self.warnings.push(format!("{}={number} is out of range; using {default}", self.key));
                default
            }
            None => default,
        }
    }

    /// Any number that Java's type holds.
    pub fn any_number(self) -> Result<Option<i64>, ConfigError> {
        let range = if self.is_lax { LONG } else { INT };
        self.number(range)
    }

    /// A limit that zero or less turns off.
    pub fn limit<T: TryFrom<i64>>(self, default: i64) -> Result<Option<T>, ConfigError> {
        let number = self.any_number()?.unwrap_or(default);
        Ok(T::try_from(number).ok().filter(|_| number > 0))
    }

    /// A number that is raised to `least` if it is below it.
    pub fn at_least(mut self, least: i64, default: i64) -> Result<u64, ConfigError> {
        if let Some(number) = self.read_number().filter(|&number| number < least) {
            let warning = format!("{}={number} is too small; using {least}", self.key);
            self.warnings.push(warning);
        }
        Ok(self.any_number()?.unwrap_or(default).max(least) as u64)
    }

    /// A malformed property is dropped, with a warning.
    fn read_number(&mut self) -> Option<i64> {
        let text = self.value.as_deref()?;
        let number = if self.is_decimal { text.parse().ok() } else { decode(text) };
        let number = number.filter(|number| self.width.contains(number));
        if number.is_none() && self.is_lax {
            let form = if self.is_decimal { "a decimal number" } else { "a number" };
            let bits = if self.width == INT { 32 } else { 64 };
            self.warnings
                .push(format!("{}={text:?} is not {form} of {bits} bits; using the default", self.key));
            self.value = None;
        }
        number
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

    /// For a security setting, which a typing mistake must not turn off. A template's empty value is
    /// the default.
    pub fn strict_boolean(self, default: bool) -> Result<bool, ConfigError> {
        Self { is_lax: false, ..self }.unless_empty().boolean(default)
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
        if self.value.as_deref() == Some("") {
            return Err(ConfigError::bad_value(&self.key, "", "a path; give one, or remove the line"));
        }
        self.parsed("a path, in a file saved as UTF-8", |text| {
            (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| text.into())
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
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    i64::try_from(sign * i128::from(magnitude)).ok()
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
    Ok(ConfigSource {
        file,
        properties: flags.clone(),
        flags,
        warnings,
        overruled: Vec::new(),
        asked: BTreeMap::new(),
    })
}

pub(super) fn is_flag_name(name: &str) -> bool {
    let prefixes = ["zookeeper.", "ringkeeper.", "jute.", "readonlymode.", "znode.", "java.", "user."];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
