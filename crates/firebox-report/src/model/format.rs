//! Figures as people read them.

use super::Unit;

impl Unit {
    /// A figure to three significant digits with a fitting prefix, such as `21.0 µs` or `1.50 MiB`.
    pub fn format(&self, value: f64) -> String {
        self.format_digits(value, 3)
    }

    /// [`Unit::format`] with another number of significant digits, from 1 to 17.
    pub fn format_digits(&self, value: f64, digits: usize) -> String {
        if !value.is_finite() {
            return value.to_string().replace("inf", "∞");
        }
        let digits = digits.clamp(1, 17);
        let scaled = |mut value: f64, step: f64, suffixes: &[&str]| {
            let mut index = 0;
            while value.abs().round() >= step && index + 1 < suffixes.len() {
                value /= step;
                index += 1;
            }
            significant(value, digits) + suffixes[index]
        };
        let plain = || match value.fract() == 0.0 && value.abs() < 1e12 {
            true => grouped(value),
            false => significant(value, digits),
        };
        let bytes = || match value.abs() < 1024.0 {
            true => plain() + " B",
            false => scaled(value / 1024.0, 1024.0, &[" KiB", " MiB", " GiB", " TiB"]),
        };
        match self {
            Self::Nanoseconds => scaled(value, 1e3, &[" ns", " µs", " ms", " s"]),
            Self::Bytes => bytes(),
            Self::BytesPerSecond => bytes() + "/s",
            Self::PerSecond => scaled(value, 1e3, &["/s", "k/s", "M/s", "G/s"]),
            Self::Ratio => significant(value, digits) + "×",
            Self::Fraction => significant(value * 100.0, digits) + "%",
            Self::Count | Self::Number => plain(),
            Self::Other(name) => format!("{} {name}", plain()).trim_end().into(),
        }
    }
}

fn significant(value: f64, digits: usize) -> String {
    if value == 0.0 {
        return "0".into();
    }
    // The exponent is read after rounding, so that 9.996 reads 10.0 and not 10.00.
    let scientific = format!("{value:.*e}", digits - 1);
    let exponent = scientific.split_once('e').map(|(_, tail)| tail.parse());
    let Some(Ok(exponent @ -3..12_isize)) = exponent else {
        return scientific;
    };
    match (digits - 1).saturating_add_signed(-exponent) {
        0 => grouped(value),
        decimals => format!("{value:.decimals$}"),
    }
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
