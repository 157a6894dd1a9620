//! Figures in a few digits.

/// With a suffix for thousands, millions and so on.
pub(super) fn rate(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..9.95 => format!("{value:.1}"),
        ..9999.5 => format!("{value:.0}"),
        _ => scaled(value, 1000.0, &["", "k", "M", "G"]),
    }
}

pub(super) fn bytes(value: f64) -> String {
    scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB"])
}

pub(super) fn time(micros: Option<f64>) -> String {
    micros.map_or("-".into(), |micros| scaled(micros, 1000.0, &[" µs", " ms", " s"]))
}

fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let mut value = value;
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = usize::from(unit > 0 && value < 99.95);
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_take_the_unit_that_suits_them() {
        assert_eq!([0.0, 0.2, 2000.0, 12_345.0, 2.5e6].map(rate), ["0", "0.2", "2000", "12.3k", "2.5M"]);
        assert_eq!([0.0, 1000.0, 3e8].map(bytes), ["0 B", "1.0 KiB", "286 MiB"]);
        assert_eq!([None, Some(38.0), Some(61e3), Some(7e6)].map(time), ["-", "38 µs", "61.0 ms", "7.0 s"]);
    }
}
