//! Finds each row in every run, and settles what needs no statistics.

use std::collections::HashMap;

use super::Outcome;
use crate::{Better, Error, Measurement, Results, Status, group::group_by};

/// One row in the runs that have it; there is at least one.
pub(super) struct History<'a> {
    pub old: Vec<&'a Measurement>,
    pub new: Vec<&'a Measurement>,
}

pub(super) fn histories<'a>(old: &'a [Results], new: &'a [Results]) -> Vec<History<'a>> {
    let mut rows = Vec::new();
    for (index, run) in old.iter().chain(new).enumerate() {
        // Rows that share an identity are matched in order, so that none hides another.
        let mut repeats = HashMap::new();
        for row in &run.measurements {
            let repeat = repeats.entry(row.id()).or_insert(0_usize);
            rows.push((*repeat, index >= old.len(), row));
            *repeat += 1;
        }
    }
    let groups = group_by(rows, |&(repeat, _, row)| (row.id(), repeat));
    let histories = groups.into_iter().map(|(_, rows)| {
        let side = |new| rows.iter().filter(|r| r.1 == new).map(|r| r.2).collect();
        History {
            old: side(false),
            new: side(true),
        }
    });
    histories.collect()
}

pub(super) fn figures(rows: &[&Measurement]) -> Vec<f64> {
    rows.iter().filter_map(|row| row.figure()).collect()
}

impl<'a> History<'a> {
    pub fn measured(&self) -> impl Iterator<Item = &'a Measurement> {
        let rows = self.old.iter().chain(&self.new).copied();
        rows.filter(|row| row.figure().is_some())
    }

    /// The row that stands for the others in a table.
    pub fn row(&self) -> &'a Measurement {
        let newest_first = self.new.iter().chain(&self.old).copied();
        let failed = self
            .new
            .iter()
            .copied()
            .find(|r| r.status == Status::Failed);
        let measured = self.new.iter().copied().find(|r| r.figure().is_some());
        let row = failed.filter(|_| self.newly_failed()).or(measured);
        let mut rows = row.into_iter().chain(newest_first);
        rows.next().expect("a history has a row")
    }

    fn newly_failed(&self) -> bool {
        let failed = |rows: &[&Measurement]| rows.iter().any(|row| row.status == Status::Failed);
        failed(&self.new) && !failed(&self.old)
    }

    /// The outcome, unless it depends on the figures.
    pub fn settled(&self) -> Option<Outcome> {
        if self.newly_failed() {
            return Some(Outcome::NewlyFailed);
        }
        let row = self.row();
        match (figures(&self.old).is_empty(), figures(&self.new).is_empty()) {
            (true, true) => Some(Outcome::NotJudged),
            (true, false) => Some(Outcome::Added),
            (false, true) => Some(Outcome::Missing),
            _ if !self.measured().all(|other| other.is_like(row)) => Some(Outcome::Incomparable),
            _ if row.detail || row.better == Better::Neither => Some(Outcome::NotJudged),
            _ => None,
        }
    }
}

/// Two files without a row in common are a wrong call, and must not pass for a clean comparison.
pub(super) fn check_comparable(histories: &[History]) -> Result<(), Error> {
    let shared: Vec<_> = (histories.iter())
        .filter(|history| !history.old.is_empty() && !history.new.is_empty())
        .map(History::settled)
        .collect();
    let failed = histories.iter().any(History::newly_failed);
    if failed || shared.iter().any(|o| o.is_none_or(Outcome::is_regression)) {
        return Ok(());
    }
    let cause = if shared.is_empty() {
        "the runs have no row in common"
    } else if shared.contains(&Some(Outcome::Incomparable)) {
        "the rows that the runs share differ in params, unit or direction"
    } else {
        "no row with a better direction was measured on both sides"
    };
    Err(Error::NothingComparable(cause.into()))
}
