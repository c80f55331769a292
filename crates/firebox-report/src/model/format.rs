//! Figures as people read them.

use super::Unit;

impl Unit {
    /// A figure to three significant digits with a fitting prefix, such as `21.0 µs` or `1.50 MiB`.
    pub fn format(&self, value: f64) -> String {
        if !value.is_finite() {
            return value.to_string().replace("inf", "∞");
        }
        match self {
            Self::Nanoseconds => scaled(value, 1e3, &[" ns", " µs", " ms", " s"]),
            Self::Bytes => bytes(value),
            Self::BytesPerSecond => bytes(value) + "/s",
            Self::PerSecond => scaled(value, 1e3, &["/s", "k/s", "M/s", "G/s"]),
            Self::Ratio => significant(value) + "×",
            Self::Fraction => significant(value * 100.0) + "%",
            Self::Count | Self::Number => plain(value),
            Self::Other(name) => format!("{} {name}", plain(value)).trim_end().into(),
        }
    }
}

fn bytes(value: f64) -> String {
    if value.abs() < 1024.0 {
        return plain(value) + " B";
    }
    scaled(value / 1024.0, 1024.0, &[" KiB", " MiB", " GiB", " TiB"])
}

fn scaled(mut value: f64, step: f64, suffixes: &[&str]) -> String {
    let mut index = 0;
    while value.abs().round() >= step && index + 1 < suffixes.len() {
        value /= step;
        index += 1;
    }
    significant(value) + suffixes[index]
}

fn plain(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e12 {
        grouped(value)
    } else {
        significant(value)
    }
}

fn significant(value: f64) -> String {
    // The limits sit where rounding carries, so that 9.996 reads 10.0 and not 10.00.
    let decimals = match value.abs() {
        0.0 => return "0".into(),
        size if !(0.001..1e12).contains(&size) => return format!("{value:.2e}"),
        99.95.. => return grouped(value),
        9.995.. => 1,
        0.9995.. => 2,
        0.09995.. => 3,
        0.009995.. => 4,
        _ => 5,
    };
    format!("{value:.decimals$}")
}

fn grouped(value: f64) -> String {
    let digits = format!("{:.0}", value.abs());
    let mut text = String::from(if value < 0.0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}
