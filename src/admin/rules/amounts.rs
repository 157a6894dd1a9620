//! Sizes and lengths of time, as an operator types them.

use std::num::NonZeroU64;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// K, M and G are powers of 1024, with or without `B` or `iB`.
pub fn parse_bytes(text: &str) -> Result<NonZeroU64, &'static str> {
    let text = text.trim().to_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim_start() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = || NonZeroU64::new(digits.parse::<u64>().ok()?.checked_mul(scale?)?);
    bytes().ok_or("expected a whole number of bytes above 0, such as 50000, 500K or 2M")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span =
        text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.filter(|duration| duration.as_millis() > 0).ok_or("expected a time such as 90s, 10m, 2h or 7d")
}
