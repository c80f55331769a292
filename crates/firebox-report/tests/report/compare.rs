use firebox_report::{
    Backend, Better, Comparison, Error, Measurement, Outcome, Results, Row, Unit,
};

use crate::sample::{everything, run, timed};

fn row() -> Row {
    Row::new("suite", "case", "subject").param("size", 10)
}

fn runs(times: &[f64]) -> Vec<Results> {
    times
        .iter()
        .map(|&time| run([timed(&row(), time)]))
        .collect()
}

fn outcome(old: &[Results], new: &[Results], threshold: f64) -> Outcome {
    let comparison = Comparison::builder(old, new).threshold(threshold).build();
    comparison.unwrap().changes[0].outcome
}

/// The outcome of a row that stands beside one that does not change.
fn change(old: Option<Measurement>, new: Option<Measurement>) -> Outcome {
    let steady = timed(&row().subject("steady"), 1.0);
    let [old, new] = [old, new].map(|row| [run(row.into_iter().chain([steady.clone()]))]);
    let changes = Comparison::builder(&old, &new).build().unwrap().changes;
    changes
        .iter()
        .find(|change| change.row.subject == "subject")
        .unwrap()
        .outcome
}

#[test]
fn a_run_is_the_same_as_itself() {
    let runs = [everything()];
    let changes = Comparison::builder(&runs, &runs)
        .threshold(0.0)
        .build()
        .unwrap()
        .changes;
    assert!(
        changes
            .iter()
            .all(|c| matches!(c.outcome, Outcome::Same | Outcome::NotJudged))
    );
}

#[test]
fn a_steady_row_is_faster_slower_same_or_unclear() {
    for (time, expected) in [
        (50.0, Outcome::Faster),
        (100.5, Outcome::Same),
        (104.5, Outcome::Unclear),
        (110.0, Outcome::Slower),
    ] {
        assert_eq!(
            outcome(&runs(&[100.0]), &runs(&[time]), 5.0),
            expected,
            "{time}"
        );
    }
}

#[test]
fn a_change_under_the_threshold_is_the_same() {
    assert_eq!(
        outcome(&runs(&[100.0]), &runs(&[120.0]), 30.0),
        Outcome::Same
    );
}

#[test]
fn a_figure_that_should_be_high_regresses_when_it_falls() {
    let rate = |value| Some(row().value("rate", Unit::PerSecond, value));
    assert_eq!(change(rate(100.0), rate(60.0)), Outcome::Slower);
    assert_eq!(change(rate(60.0), rate(100.0)), Outcome::Faster);
}

#[test]
fn zero_and_negative_figures_are_judged_too() {
    let misses = |value| {
        Some(
            row()
                .value("misses", Unit::Count, value)
                .better(Better::Lower),
        )
    };
    assert_eq!(change(misses(0.0), misses(0.0)), Outcome::Same);
    assert_eq!(change(misses(0.0), misses(3.0)), Outcome::Slower);
    assert_eq!(change(misses(-1.0), misses(-2.0)), Outcome::Faster);
}

#[test]
fn scattered_samples_leave_a_change_unclear() {
    let scattered = |scale: f64| {
        Some(row().samples(
            "time",
            Unit::Nanoseconds,
            (5..15).map(|k| scale * f64::from(k)),
        ))
    };
    assert_eq!(change(scattered(1.0), scattered(1.2)), Outcome::Unclear);
}

#[test]
fn the_spread_between_runs_outweighs_steady_samples() {
    let noisy = outcome(
        &runs(&[80.0, 100.0, 125.0]),
        &runs(&[96.0, 120.0, 150.0]),
        5.0,
    );
    let quiet = outcome(
        &runs(&[99.0, 100.0, 101.0]),
        &runs(&[119.0, 120.0, 121.0]),
        5.0,
    );
    assert_eq!((noisy, quiet), (Outcome::Unclear, Outcome::Slower));
}

#[test]
fn rows_that_vanish_or_start_failing_are_regressions() {
    let ok = || Some(timed(&row(), 1.0));
    let failed = || Some(row().failed("time", "why"));
    let skipped = || Some(row().skipped("time", "why"));
    for (old, new, expected, is_regression) in [
        (ok(), None, Outcome::Missing, true),
        (ok(), skipped(), Outcome::Missing, true),
        (ok(), failed(), Outcome::NewlyFailed, true),
        (None, failed(), Outcome::NewlyFailed, true),
        (failed(), failed(), Outcome::NotJudged, false),
        (skipped(), None, Outcome::NotJudged, false),
        (failed(), ok(), Outcome::Added, false),
        (
            ok(),
            Some(timed(&row(), 9.0).param("size", 90)),
            Outcome::Incomparable,
            false,
        ),
        (
            ok(),
            Some(timed(&row(), 9.0).detail()),
            Outcome::NotJudged,
            false,
        ),
    ] {
        let outcome = change(old, new);
        assert_eq!(
            (outcome, outcome.is_regression()),
            (expected, is_regression)
        );
    }
}

#[test]
fn one_failure_among_repeated_runs_counts() {
    let mut new = runs(&[1.0, 1.0]);
    new.push(run([row().failed("time", "why")]));
    assert_eq!(outcome(&runs(&[1.0]), &new, 5.0), Outcome::NewlyFailed);
}

#[test]
fn runs_without_a_comparable_row_are_an_error() {
    let old = runs(&[1.0]);
    let resized = run([timed(&row(), 1.0).param("size", 20)]);
    for new in [
        vec![],
        vec![run([])],
        vec![run([timed(&row().subject("b"), 1.0)])],
        vec![resized],
    ] {
        let error = Comparison::builder(&old, &new).build().unwrap_err();
        assert!(matches!(error, Error::NothingComparable(_)), "{error}");
    }
}

#[test]
fn other_hardware_is_refused_unless_allowed() {
    let old = [everything()];
    let edits: [fn(&mut Results); 3] = [
        |run| run.system.cpu = "Other CPU".into(),
        |run| run.system.threads = 64,
        |run| run.backends[1] = Backend::new("wgpu", "A GPU"),
    ];
    for edit in edits {
        let mut new = [everything(), everything()];
        edit(&mut new[1]);
        let builder = Comparison::builder(&old, &new);
        assert!(matches!(
            builder.clone().build(),
            Err(Error::DifferentHardware { .. })
        ));
        let allowed = builder.allow_different_hardware(true).build().unwrap();
        assert!(allowed.to_summary().contains("The hardware differs"));
    }
}

#[test]
fn an_impossible_threshold_is_refused() {
    let runs = runs(&[1.0]);
    for threshold in [-1.0, f64::NAN, f64::INFINITY] {
        let outcome = Comparison::builder(&runs, &runs)
            .threshold(threshold)
            .build();
        assert!(matches!(outcome, Err(Error::Threshold(_))));
    }
}
