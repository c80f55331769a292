use crate::error::Error;
use crate::random::derive;

/// Draws items with replacement, each in proportion to its weight.
pub(crate) struct Weighted {
    /// Running totals, up to the last item that can be drawn.
    cumulative: Vec<f64>,
    pub draws: usize,
    /// Lets a saved state notice other weights.
    pub fingerprint: u64,
}

impl Weighted {
    pub fn new(weights: &[f64], draws: usize, len: usize) -> Result<Self, Error> {
        let refuse = |reason: String| Err(Error::invalid("weighted", reason));
        if weights.len() != len {
            return refuse(format!(
                "expected {len} weights, one for each item, found {}",
                weights.len()
            ));
        }
        if let Some((index, weight)) = weights
            .iter()
            .enumerate()
            .find(|(_, w)| !(w.is_finite() && **w >= 0.0))
        {
            return refuse(format!(
                "expected finite weights of 0 or more, found {weight} at item {index}"
            ));
        }
        let drawable = weights
            .iter()
            .rposition(|&weight| weight > 0.0)
            .map_or(0, |last| last + 1);
        let mut total = 0.0;
        let cumulative = weights[..drawable]
            .iter()
            .map(|weight| {
                total += weight;
                total
            })
            .collect();
        if len > 0 && !(total > 0.0 && total.is_finite()) {
            return refuse(format!("expected a finite sum above 0, found {total}"));
        }
        Ok(Self {
            cumulative,
            draws: if len == 0 { 0 } else { draws },
            fingerprint: weights
                .iter()
                .fold(0, |hash, weight| derive(hash, weight.to_bits())),
        })
    }

    pub fn index(&self, key: u64, position: usize) -> usize {
        let last = self.cumulative.len() - 1;
        let fraction = (derive(key, position as u64) >> 11) as f64 / (1u64 << 53) as f64;
        let point = fraction * self.cumulative[last];
        // The product can round up to the total.
        self.cumulative
            .partition_point(|&sum| sum <= point)
            .min(last)
    }
}
