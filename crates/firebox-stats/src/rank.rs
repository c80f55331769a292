//! The Mann-Whitney test, and the distribution of its U statistic.

use std::f64::consts::SQRT_2;

use statrs::function::erf::{erfc, erfc_inv};

use crate::error::Result;
use crate::estimate::TAIL;
use crate::significance::Test;
use crate::summary::sorted;

/// Up to this many pairs, U's distribution is counted; beyond it, it is close to normal.
const EXACT_PAIRS: usize = 400;

/// Tests whether one set's values tend to be larger than the other's, assuming no distribution.
///
/// The statistic is U of `a`. The p-value is exact for up to 400 pairs without ties; otherwise it
/// is the normal approximation, corrected for ties and continuity.
pub fn mann_whitney(a: &[f64], b: &[f64]) -> Result<Test> {
    let (a, b) = (sorted(a)?, sorted(b)?);
    let statistic: f64 = a
        .iter()
        .map(|x| (b.partition_point(|y| y < x) + b.partition_point(|y| y <= x)) as f64 / 2.0)
        .sum();
    let pairs = a.len() as f64 * b.len() as f64;
    let nearer_tail = statistic.min(pairs - statistic);
    let ties: f64 = sorted(&[&a[..], &b[..]].concat())?
        .chunk_by(|x, y| x == y)
        .map(|tied| (tied.len() as f64).powi(3) - tied.len() as f64)
        .sum();

    let p_value = if ties == 0.0 && pairs <= EXACT_PAIRS as f64 {
        2.0 * cumulative_u(a.len(), b.len())[nearer_tail as usize]
    } else {
        let distance = pairs / 2.0 - nearer_tail - 0.5;
        if distance > 0.0 {
            erfc(distance / deviation_of_u(a.len(), b.len(), ties) / SQRT_2)
        } else {
            1.0
        }
    };
    Ok(Test {
        statistic,
        p_value: p_value.min(1.0),
    })
}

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
    let u = pairs / 2.0 - 0.5 - z * deviation_of_u(m, n, 0.0);
    (u >= 0.0).then_some(u as u64)
}

fn deviation_of_u(m: usize, n: usize, ties: f64) -> f64 {
    let (m, n) = (m as f64, n as f64);
    let all = m + n;
    (m * n / 12.0 * (all + 1.0 - ties / (all * (all - 1.0)))).sqrt()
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
