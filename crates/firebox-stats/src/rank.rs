//! The distribution of Mann and Whitney's U statistic, which gives an unpaired ratio its interval.

use std::f64::consts::SQRT_2;

use statrs::function::erf::erfc_inv;

use crate::estimate::TAIL;

/// Up to this many pairs, U's distribution is counted; beyond it, it is close to normal.
const EXACT_PAIRS: usize = 400;

/// The largest u for which U ≤ u is no likelier than `TAIL`, if any.
pub(crate) fn critical_u(m: usize, n: usize) -> Option<u64> {
    let pairs = m as f64 * n as f64;
    if pairs <= EXACT_PAIRS as f64 {
        return cumulative_u(m, n)
            .iter()
            .rposition(|&chance| chance <= TAIL)
            .map(|u| u as u64);
    }
    let z = SQRT_2 * erfc_inv(2.0 * TAIL);
    let deviation = (pairs * (m + n + 1) as f64 / 12.0).sqrt();
    let u = pairs / 2.0 - 0.5 - z * deviation;
    (u >= 0.0).then_some(u as u64)
}

/// P(U ≤ u) for each u. The orderings with U = u are counted by the coefficient of q^u in the
/// product over i = 1..=m of (1 − q^(n+i)) / (1 − q^i); with `EXACT_PAIRS` they fit an i64.
fn cumulative_u(m: usize, n: usize) -> Vec<f64> {
    let mut orderings = vec![0_i64; m * n + 1];
    orderings[0] = 1;
    for i in 1..=m {
        for u in (n + i..orderings.len()).rev() {
            orderings[u] -= orderings[u - n - i];
        }
        for u in i..orderings.len() {
            orderings[u] += orderings[u - i];
        }
    }
    let total = orderings.iter().sum::<i64>() as f64;
    let running = orderings.iter().scan(0, |sum, count| {
        *sum += count;
        Some(*sum as f64 / total)
    });
    running.collect()
}
