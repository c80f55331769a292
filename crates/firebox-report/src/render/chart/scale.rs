//! Axes: where a figure falls, and which figures get a label.

use crate::Unit;

/// Figures that span more than this factor get a logarithmic axis.
const LOGARITHMIC_SPAN: f64 = 12.0;
const MOST_TICKS: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Scale {
    low: f64,
    high: f64,
    pub is_logarithmic: bool,
}

impl Scale {
    /// The span of the values, which must be finite: logarithmic if it is wide and positive.
    pub fn fitting(values: impl IntoIterator<Item = f64>) -> Self {
        let scale = Self::linear(values);
        Self {
            is_logarithmic: scale.low > 0.0 && scale.high > scale.low * LOGARITHMIC_SPAN,
            ..scale
        }
    }

    pub fn linear(values: impl IntoIterator<Item = f64>) -> Self {
        // The limit keeps the axis' own arithmetic finite.
        let values = values.into_iter().map(|value| value.clamp(-1e300, 1e300));
        let ends = values.map(|value| (value, value));
        let ends = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = ends.unwrap_or((0.0, 1.0));
        let room = match high - low > (high.abs() * 1e-9).max(1e-300) {
            true => 0.0,
            false if low.abs() < 1e-290 => 1.0,
            false => low.abs() * 0.05,
        };
        Self {
            low: low - room,
            high: high + room,
            is_logarithmic: false,
        }
    }

    /// The span of the values, which must be positive.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>) -> Self {
        Self {
            is_logarithmic: true,
            ..Self::linear(values.into_iter().map(|value| value.max(1e-280)))
        }
    }

    /// Starts a linear axis at zero, so that a flat line looks flat.
    pub fn with_zero(self) -> Self {
        match self.is_logarithmic {
            true => self,
            false => Self::linear([self.low.min(0.0), self.high.max(0.0) * 1.08]),
        }
    }

    /// Where the value falls, from 0 to 1; one outside the axis stops at its end.
    pub fn place(&self, value: f64) -> f64 {
        let warp = |v: f64| if self.is_logarithmic { v.ln() } else { v };
        let value = value.clamp(self.low, self.high);
        (warp(value) - warp(self.low)) / (warp(self.high) - warp(self.low))
    }

    /// Round figures within the axis, with their labels.
    pub fn ticks(&self, unit: &Unit) -> Vec<(f64, String)> {
        let binary = matches!(unit, Unit::Bytes | Unit::BytesPerSecond);
        let mut values = match self.is_logarithmic {
            true => self.powers(binary),
            false => Vec::new(),
        };
        if values.len() < 2 {
            values = self.multiples(binary);
        }
        labelled(&values, unit)
    }

    fn powers(&self, binary: bool) -> Vec<f64> {
        let base: f64 = if binary { 2.0 } else { 10.0 };
        let [first, last] = [self.low, self.high].map(|end| end.log(base).floor() as i32);
        let within = |factors: &[f64], stride: i32| -> Vec<f64> {
            let exponents = (first..=last + 1).filter(|exponent| exponent % stride == 0);
            let values = exponents.flat_map(|e| factors.iter().map(move |f| f * base.powi(e)));
            values.filter(|value| self.holds(*value)).collect()
        };
        let finer: &[&[f64]] = if binary {
            &[]
        } else {
            &[&[1.0, 2.0, 5.0], &[1.0, 3.0]]
        };
        let mut choices = (finer.iter().map(|factors| within(factors, 1)))
            .chain((1..).map(|stride| within(&[1.0], stride)));
        choices
            .find(|values| values.len() <= MOST_TICKS)
            .unwrap_or_default()
    }

    fn multiples(&self, binary: bool) -> Vec<f64> {
        let least = (self.high - self.low) / (MOST_TICKS - 1) as f64;
        let decade = 10_f64.powf(least.log10().floor());
        let round = [1.0, 2.0, 5.0].map(|factor| factor * decade);
        let step = match binary {
            true => least.log2().ceil().exp2(),
            false => (round.into_iter().find(|step| *step >= least)).unwrap_or(10.0 * decade),
        };
        let first = (self.low / step).floor();
        let values = (0..=MOST_TICKS).map(|index| (first + index as f64) * step);
        values.filter(|value| self.holds(*value)).collect()
    }

    fn holds(&self, value: f64) -> bool {
        self.low - self.low.abs() * 1e-12 <= value && value <= self.high + self.high.abs() * 1e-12
    }
}

/// Labels with as many digits as it takes to tell them apart, and no trailing zeros.
pub(super) fn labelled(values: &[f64], unit: &Unit) -> Vec<(f64, String)> {
    let label = |value: f64, digits| {
        let text = unit.format_digits(value, digits);
        let end = text.find(|c: char| !matches!(c, '0'..='9' | '.' | ',' | '-'));
        let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
        match number.contains('.') {
            _ if value == 0.0 => "0".into(),
            true => format!(
                "{}{suffix}",
                number.trim_end_matches('0').trim_end_matches('.')
            ),
            false => text,
        }
    };
    let differ = |digits: &usize| {
        let mut pairs = values.windows(2);
        pairs.all(|pair| label(pair[0], *digits) != label(pair[1], *digits))
    };
    let digits = (3..10).find(differ).unwrap_or(10);
    values.iter().map(|&v| (v, label(v, digits))).collect()
}
