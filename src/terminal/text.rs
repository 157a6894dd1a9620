//! Values as operators read and type them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use proto::{Acl, Perms, SessionId, Zxid};
use state::tree::path;

pub const PERM_LETTERS: [(char, Perms); 5] = [
    ('c', Perms::CREATE),
    ('d', Perms::DELETE),
    ('r', Perms::READ),
    ('w', Perms::WRITE),
    ('a', Perms::ADMIN),
];

/// Escapes untrusted text, so that it stays on one line and cannot control the terminal.
pub fn escape(raw: &str) -> String {
    escape_where(raw, |c| c != '"' && c != '\'')
}

/// Escapes what is unprintable among the chosen characters.
pub fn escape_where(raw: &str, is_chosen: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(raw.len());
    for c in raw.chars() {
        if is_chosen(c) { text.extend(c.escape_debug()) } else { text.push(c) }
    }
    text
}

/// Keeps newlines and tabs, and escapes other control characters, so that znode data cannot control the
/// terminal.
pub fn for_terminal(raw: &str) -> String {
    escape_where(&raw.replace("\r\n", "\n"), |c| c.is_control() && c != '\n' && c != '\t')
}

pub fn perms(perms: Perms) -> String {
    PERM_LETTERS.iter().filter(|(_, bit)| perms.intersects(*bit)).map(|(letter, _)| letter).collect()
}

pub fn acl(list: &[Acl]) -> String {
    let entry = |entry: &Acl| format!("{}:{}:{}", entry.who.scheme, entry.who.id, perms(entry.perms));
    list.iter().map(entry).collect::<Vec<_>>().join(",")
}

/// In a `strftime` format. A time beyond the calendar stays a number.
pub fn local_time(ms: i64, format: &str) -> String {
    let zoned = Timestamp::from_millisecond(ms).map(|time| time.to_zoned_datetime(TimeZone::system()));
    zoned.map_or(ms.to_string(), |time| time.strftime(format).to_string())
}

/// In UTC, in a form that [`parse_time`] reads.
pub fn time(ms: i64) -> String {
    Timestamp::from_millisecond(ms).map_or(ms.to_string(), |time| format!("{time:.3}"))
}

/// Milliseconds since 1970. A time without an offset is local.
pub fn parse_time(text: &str) -> Result<i64, String> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let civil = text.parse().map_err(
        |_| "expected a time such as 2026-03-01T14:30:00Z, or a local one such as \"2026-03-01 14:30\"",
    )?;
    let time = TimeZone::system().to_ambiguous_timestamp(civil).unambiguous();
    time.map(Timestamp::as_millisecond)
        .map_err(|_| "the clocks changed at that time; add an offset such as +01:00".into())
}

/// File names show zxids in hex without `0x`, and some tools in decimal, so bare digits are ambiguous.
fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.to_lowercase().strip_prefix("0x")?, 16).ok()
}

pub fn parse_zxid(text: &str) -> Result<Zxid, &'static str> {
    parse_hex(text)
        .and_then(|zxid| zxid.try_into().ok())
        .map(Zxid)
        .ok_or("expected hex with 0x, such as 0x10000002a")
}

pub fn parse_session(text: &str) -> Result<SessionId, &'static str> {
    parse_hex(text).map(|id| SessionId(id as i64)).ok_or("expected hex with 0x, such as 0x1000a3f29c40001")
}

/// Aligned columns, every cell escaped.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let escaped = rows.into_iter().map(|row| row.map(|cell| escape(&cell)));
    let rows: Vec<[String; N]> = std::iter::once(heading.map(String::from)).chain(escaped).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let padded = row
            .iter()
            .zip(widths)
            .take(N - 1)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())));
        format!("{}{}", padded.collect::<String>(), row[N - 1]).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn parse_path(text: &str) -> Result<String, &'static str> {
    let plain = if text.len() > 1 { text.strip_suffix('/').unwrap_or(text) } else { text };
    if path::is_valid(plain) { Ok(plain.into()) } else { Err("expected a znode's path, such as /app/config") }
}

/// For `serialize_with`: a zxid or session in hex, since JSON's numbers lose the low digits.
pub fn shown<S: serde::Serializer>(value: &impl std::fmt::Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}

/// A znode's data in a report.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum ZnodeData {
    #[serde(rename = "data")]
    Text(String),
    #[serde(rename = "data_base64")]
    Base64(String),
}

impl ZnodeData {
    pub fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Base64(STANDARD.encode(bytes)), |text| Self::Text(text.into()))
    }
}

impl std::fmt::Display for ZnodeData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Base64(text) => write!(f, "base64:{text}"),
        }
    }
}
