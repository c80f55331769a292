//! Tells a change from the noise between runs. Everything here is on a log scale, where 0.05 is
//! about 5%, and a "deviation" is that of one run's value.

use firebox_stats::{holm, mean, percentile, t_critical, t_p_value};

use super::{
    Change, Outcome,
    matching::{History, figures},
};
use crate::{Better, Measurement, Unit};

/// The accepted chance of even one false alarm in a comparison.
const FALSE_ALARMS: f64 = 0.01;
/// A row is the same if its 90% interval lies within the threshold: two one-sided tests at 5%.
const EQUIVALENCE: f64 = 0.1;
/// How many runs' worth of trust the expected deviation gets. Few, because timing noise has heavy
/// tails, and so has a t distribution with few degrees of freedom.
const PRIOR_DEGREES: f64 = 8.0;
/// Samples of one process share its memory layout and its neighbours, so that any number of them
/// is worth only this many independent ones.
const INDEPENDENT_SAMPLES: f64 = 3.0;
/// The least deviation assumed of any row.
const LEAST_DEVIATION: f64 = 0.015;
/// The deviation assumed of a timing that has no samples to show its own.
const SINGLE_SHOT_DEVIATION: f64 = 0.05;
/// With fewer rows than this, their movement would be mostly the changes that are sought.
const ROWS_FOR_FILE_NOISE: usize = 12;
/// A row that moved by more deviations than this does not count towards the file's noise.
const GAP: f64 = 5.0;

/// One judged row's values, scaled so that differences are relative.
struct Track {
    old: Vec<f64>,
    new: Vec<f64>,
    /// The rise from the old mean to the new, negated if more is better.
    worsening: f64,
    is_logarithmic: bool,
    is_timed: bool,
    sample_deviation: f64,
}

impl Track {
    fn of(history: &History) -> Self {
        let (old, new) = (figures(&history.old), figures(&history.new));
        let is_logarithmic = old.iter().chain(&new).all(|value| *value > 0.0);
        // Zero has no logarithm; differences are then shares of the largest value.
        let sizes = old.iter().chain(&new).map(|value| value.abs());
        let largest = sizes.fold(f64::MIN_POSITIVE, f64::max);
        let scale = |value: &f64| match is_logarithmic {
            true => value.ln(),
            false => value / largest,
        };
        let [old, new]: [Vec<f64>; 2] = [old, new].map(|side| side.iter().map(scale).collect());
        let row = history.row();
        let is_timed = is_timed(&row.unit);
        let deviations = history.measured().map(|row| match spread(row) {
            Some(deviation) => deviation,
            None if is_timed => SINGLE_SHOT_DEVIATION,
            None => 0.0,
        });
        let squares: Vec<f64> = deviations.map(|deviation| deviation.powi(2)).collect();
        let rise = average(&new) - average(&old);
        Self {
            worsening: if row.better == Better::Higher {
                -rise
            } else {
                rise
            },
            sample_deviation: average(&squares).sqrt(),
            old,
            new,
            is_logarithmic,
            is_timed,
        }
    }

    /// The standard error of the change, and its degrees of freedom.
    fn error(&self, file_deviation: f64) -> (f64, f64) {
        let expected = self.sample_deviation.hypot(file_deviation);
        let expected = expected.max(LEAST_DEVIATION).powi(2);
        let runs = [self.old.len() as f64, self.new.len() as f64];
        let degrees = runs[0] + runs[1] - 2.0;
        let squares = sum_of_squares(&self.old) + sum_of_squares(&self.new);
        // A few runs that happen to agree prove little, but a few that disagree are believed.
        let blended = (PRIOR_DEGREES * expected + squares) / (PRIOR_DEGREES + degrees);
        let variance = blended.max(squares / degrees.max(1.0));
        let error = (variance * (runs[0].recip() + runs[1].recip())).sqrt();
        (error, PRIOR_DEGREES + degrees)
    }
}

fn is_timed(unit: &Unit) -> bool {
    matches!(
        unit,
        Unit::Nanoseconds | Unit::PerSecond | Unit::BytesPerSecond
    )
}

fn average(values: &[f64]) -> f64 {
    mean(values).unwrap_or(0.0)
}

fn sum_of_squares(values: &[f64]) -> f64 {
    let centre = average(values);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}

/// How far a row's samples suggest that its median could move.
fn spread(row: &Measurement) -> Option<f64> {
    let count = row.samples.len();
    let size = row.figure()?.abs();
    if count < 2 || size == 0.0 {
        return None;
    }
    let at = |percent| percentile(&row.samples, percent).ok().map(|p| p.value);
    // A normal distribution's quartiles are 1.349 deviations apart.
    let deviation = (at(75.0)? - at(25.0)?) / 1.349 / size;
    Some(deviation / (count as f64).min(INDEPENDENT_SAMPLES).sqrt())
}

/// How far the rows of one kind move between two runs of the same code.
fn file_deviation(tracks: &[&Track]) -> f64 {
    if tracks.len() < ROWS_FOR_FILE_NOISE {
        return 0.0;
    }
    let sides = tracks.iter().flat_map(|track| [&track.old, &track.new]);
    let pairs = sides.flat_map(|side| side.windows(2));
    let mut moves: Vec<f64> = pairs.map(|pair| (pair[1] - pair[0]).abs()).collect();
    if moves.len() < ROWS_FOR_FILE_NOISE {
        // Without repeats, most rows are taken to be unchanged. Their common shift is left out,
        // or a change that slows everything would excuse itself.
        let changes: Vec<f64> = tracks.iter().map(|track| track.worsening).collect();
        let shift = commonest(&changes);
        moves = changes.iter().map(|c| (c - shift).abs()).collect();
    }
    // Both percentiles estimate the deviation of a normal distribution. The tail is what raises
    // false alarms, so the estimate grows from the quiet rows outwards until it reaches a gap:
    // what lies beyond that is real change, and must not pass for noise.
    let at = |moves: &[f64], percent| percentile(moves, percent).map_or(0.0, |p| p.value);
    let mut deviation = at(&moves, 25.0) / 0.319;
    for _ in 0..8 {
        let reach = GAP * deviation.max(LEAST_DEVIATION);
        let near: Vec<f64> = moves.iter().copied().filter(|m| *m <= reach).collect();
        deviation = at(&near, 90.0) / 1.645;
    }
    deviation / std::f64::consts::SQRT_2
}

/// The middle of the narrowest range that holds a third of the values. Unlike the median, it stays
/// within one cluster when half of the rows have moved.
fn commonest(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let width = |range: &[f64]| range[range.len() - 1] - range[0];
    let ranges = sorted.windows(sorted.len() / 3 + 1);
    let narrowest = ranges.min_by(|a, b| width(a).total_cmp(&width(b)));
    narrowest.map_or(0.0, |range| range[range.len() / 2])
}

pub(super) fn judge<'a>(histories: &[History<'a>], threshold_percent: f64) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    let mut tracks = Vec::new();
    for (index, history) in histories.iter().enumerate() {
        let settled = history.settled();
        if settled.is_none() {
            tracks.push((index, Track::of(history)));
        }
        changes.push(Change {
            row: history.row(),
            outcome: settled.unwrap_or(Outcome::Unclear),
            old: typical(&history.old),
            new: typical(&history.new),
            resolution: None,
        });
    }

    let file_deviations = [false, true].map(|timed| {
        let kind = tracks
            .iter()
            .map(|(_, t)| t)
            .filter(|t| t.is_timed == timed);
        file_deviation(&kind.collect::<Vec<_>>())
    });
    let error = |track: &Track| track.error(file_deviations[usize::from(track.is_timed)]);
    let p_values = tracks.iter().map(|(_, track)| {
        let (error, degrees) = error(track);
        t_p_value(track.worsening / error, degrees).unwrap_or(1.0)
    });
    let adjusted = holm(&p_values.collect::<Vec<_>>()).unwrap_or_default();

    let threshold = (threshold_percent / 100.0).ln_1p();
    for ((index, track), p_value) in tracks.iter().zip(adjusted) {
        let (error, degrees) = error(track);
        let margin = |alpha| t_critical(alpha, degrees).map_or(f64::INFINITY, |t| t * error);
        let size = track.worsening.abs();
        let is_real = p_value < FALSE_ALARMS && size > threshold;
        let change = &mut changes[*index];
        change.outcome = if is_real && track.worsening > 0.0 {
            Outcome::Slower
        } else if is_real {
            Outcome::Faster
        } else if size == 0.0 || size + margin(EQUIVALENCE) <= threshold {
            Outcome::Same
        } else {
            Outcome::Unclear
        };
        let least = margin(FALSE_ALARMS / tracks.len() as f64).max(threshold);
        change.resolution = track.is_logarithmic.then(|| least.exp());
    }
    changes
}

fn typical(rows: &[&Measurement]) -> Option<f64> {
    let values = figures(rows);
    if values.len() > 1 && values.iter().all(|value| *value > 0.0) {
        let logarithms: Vec<f64> = values.iter().map(|value| value.ln()).collect();
        return Some(average(&logarithms).exp());
    }
    mean(&values).ok()
}
