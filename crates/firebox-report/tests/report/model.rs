use firebox_report::{Better, Row, Status, Target, Unit, Verdict};

use crate::sample::{run, timed};

fn row() -> Row {
    Row::new("suite", "case", "subject")
}

#[test]
fn the_value_is_the_median_and_samples_keep_their_order() {
    let even = row().samples("time", Unit::Nanoseconds, (1..=10).rev().map(f64::from));
    assert_eq!((even.value, even.samples[0]), (Some(5.5), 10.0));
    assert_eq!(
        row().samples("time", Unit::Number, [9.0, 1.0, 2.0]).value,
        Some(2.0)
    );
}

#[test]
fn a_figure_that_is_absent_or_not_finite_is_a_failed_row() {
    for failed in [
        row().samples("m", Unit::Number, []),
        row().samples("m", Unit::Number, [1.0, f64::NAN]),
        row().value("m", Unit::Number, f64::INFINITY),
        row().series("m", Unit::Number, "step", []),
    ] {
        assert_eq!((failed.status, failed.value), (Status::Failed, None));
        assert!(failed.reason.is_some());
    }
}

#[test]
fn the_unit_sets_the_direction_unless_one_is_given() {
    let better = |unit| row().value("m", unit, 1.0).better;
    assert_eq!(better(Unit::Bytes), Better::Lower);
    assert_eq!(better(Unit::PerSecond), Better::Higher);
    assert_eq!(better(Unit::Fraction), Better::Neither);
    assert_eq!(
        row()
            .value("m", Unit::Bytes, 1.0)
            .better(Better::Higher)
            .better,
        Better::Higher
    );
}

#[test]
fn a_verdict_follows_the_whole_interval() {
    use Verdict::{Met, Missed, Unclear};
    for ([low, value, high], at_least, at_most) in [
        ([4.1, 5.0, 6.0], Met, Missed),
        ([4.0, 5.0, 6.0], Met, Unclear),
        ([3.9, 5.0, 6.0], Unclear, Unclear),
        ([2.0, 3.0, 3.9], Missed, Met),
        ([f64::NAN, 5.0, 6.0], Unclear, Unclear),
        ([4.5, 5.0, f64::INFINITY], Met, Missed),
        ([5.0, f64::NAN, 6.0], Unclear, Unclear),
    ] {
        let judge = |target: Target| target.value(value).interval(low, high).verdict();
        assert_eq!(
            judge(Target::at_least("t", 4.0)),
            at_least,
            "{low} {value} {high}"
        );
        assert_eq!(
            judge(Target::at_most("t", 4.0)),
            at_most,
            "{low} {value} {high}"
        );
    }
    assert_eq!(Target::at_least("t", 4.0).verdict(), Unclear);
    assert_eq!(
        Target::at_least("t", 4.0)
            .value(5.0)
            .unjudged("why")
            .verdict(),
        Unclear
    );
}

#[test]
fn a_verdict_that_was_edited_in_the_file_is_not_believed() {
    let missed = Target::at_least("t", 4.0).value(3.0);
    let json = serde_json::to_string(&missed).unwrap();
    assert!(json.contains(r#""verdict":"missed""#));
    let edited: Target = serde_json::from_str(&json.replace("missed", "met")).unwrap();
    assert_eq!(edited.verdict(), Verdict::Missed);
}

#[test]
fn figures_get_readable_units() {
    for (unit, value, text) in [
        (Unit::Nanoseconds, 0.0, "0 ns"),
        (Unit::Nanoseconds, 21e3, "21.0 µs"),
        (Unit::Nanoseconds, 999_700.0, "1.00 ms"),
        (Unit::Nanoseconds, 7.2e12, "7,200 s"),
        (Unit::Bytes, 512.0, "512 B"),
        (Unit::Bytes, -1_572_864.0, "-1.50 MiB"),
        (Unit::BytesPerSecond, 2048.0, "2.00 KiB/s"),
        (Unit::PerSecond, 940_000.0, "940k/s"),
        (Unit::Count, 11_689_512.0, "11,689,512"),
        (Unit::Ratio, 9.996, "10.0×"),
        (Unit::Fraction, 0.812, "81.2%"),
        (Unit::Number, 1.5e-9, "1.50e-9"),
        (Unit::Other("J".into()), 0.25, "0.250 J"),
    ] {
        assert_eq!(unit.format(value), text);
    }
}

#[test]
fn rows_with_one_identity_are_reported() {
    let results = run([
        timed(&row(), 1.0),
        timed(&row().backend("flex"), 1.0),
        timed(&row(), 2.0),
    ]);
    assert_eq!(results.duplicates(), [results.measurements[0].id()]);
}
