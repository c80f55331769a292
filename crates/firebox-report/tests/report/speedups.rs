use firebox_report::{Better, Measurement, Row, Unit};

use crate::sample::{run, timed};

fn row(subject: &str) -> Row {
    Row::new("suite", "case", subject).param("size", 10)
}

fn speedups(rows: impl IntoIterator<Item = Measurement>) -> Vec<String> {
    let results = run(rows);
    let lines = results.speedups().into_iter();
    lines
        .map(|s| format!("{}/{} {:.2}", s.subject.subject, s.other.subject, s.value))
        .collect()
}

#[test]
fn firebox_subjects_are_compared_with_every_peer() {
    let rows = [
        ("firebox", 1.0),
        ("firebox-slow", 8.0),
        ("burn", 4.0),
        ("fireboxer", 2.0),
    ];
    assert_eq!(
        speedups(rows.map(|(subject, time)| timed(&row(subject), time))),
        [
            "firebox/burn 4.00",
            "firebox/fireboxer 2.00",
            "firebox-slow/burn 0.50",
            "firebox-slow/fireboxer 0.25"
        ]
    );
}

#[test]
fn a_baseline_is_what_every_other_subject_is_compared_with() {
    let rows = [
        timed(&row("firebox"), 1.0),
        timed(&row("a").baseline(), 4.0),
        timed(&row("b"), 2.0),
    ];
    assert_eq!(speedups(rows), ["firebox/a 4.00", "b/a 2.00"]);
}

#[test]
fn a_higher_rate_is_a_speedup() {
    let rate = |subject, value| row(subject).value("rate", Unit::PerSecond, value);
    assert_eq!(
        speedups([rate("firebox", 300.0), rate("burn", 100.0)]),
        ["firebox/burn 3.00"]
    );
}

#[test]
fn a_peer_without_a_backend_meets_every_backend() {
    let ours = |backend, time| timed(&row("firebox").backend(backend), time);
    let rows = [
        ours("flex", 1.0),
        ours("wgpu", 4.0),
        timed(&row("torch"), 2.0),
    ];
    assert_eq!(speedups(rows), ["firebox/torch 2.00", "firebox/torch 0.50"]);
}

#[test]
fn no_ratio_is_formed_of_unlike_or_unmeasured_rows() {
    let ours = timed(&row("firebox").backend("flex"), 1.0);
    let peer = row("burn").backend("flex");
    assert_eq!(
        speedups([ours.clone(), timed(&peer, 2.0).param("size", 10.0)]).len(),
        1
    );
    for other in [
        timed(&peer, 2.0).param("size", 20),
        timed(&peer, 2.0).param("depth", 1),
        timed(&peer, 2.0).detail(),
        timed(&peer, 2.0).better(Better::Higher),
        timed(&peer, 0.0),
        timed(&peer.clone().backend("wgpu"), 2.0),
        peer.value("time", Unit::Bytes, 2.0),
        peer.failed("time", "why"),
    ] {
        assert_eq!(speedups([ours.clone(), other]), [""; 0]);
    }
}

#[test]
fn the_ratio_that_the_harness_gave_is_preferred_from_either_row() {
    let (ours, peer) = (timed(&row("firebox"), 1.0), timed(&row("burn"), 3.0));
    for rows in [
        [
            ours.clone().ratio_to("burn", 0.25, 0.125, 0.5),
            peer.clone(),
        ],
        [ours, peer.ratio_to("firebox", 4.0, 2.0, 8.0)],
    ] {
        let results = run(rows);
        let speedup = results.speedups()[0];
        assert_eq!((speedup.value, speedup.interval), (4.0, Some([2.0, 8.0])));
    }
}

#[test]
fn a_difference_within_the_interval_is_neither_won_nor_lost() {
    for (peer, expected) in [
        (1.5, (true, false)),
        (1.005, (false, false)),
        (0.5, (false, true)),
    ] {
        let results = run([timed(&row("firebox"), 1.0), timed(&row("burn"), peer)]);
        let speedup = results.speedups()[0];
        assert_eq!((speedup.is_win(), speedup.is_loss()), expected);
    }
}
