//! Made-up results for the tests.

use firebox_report::{
    Backend, Better, Finding, Highlight, Measurement, Results, Row, Suite, System, Target, Unit,
};

pub fn run(rows: impl IntoIterator<Item = Measurement>) -> Results {
    let mut results = Results::new("test", System::new("Test CPU", 2));
    results.measurements.extend(rows);
    results
}

/// Nine samples within 2% of their median.
pub fn timed(row: &Row, median: f64) -> Measurement {
    let samples = [0, 3, -2, 1, -4, 4, -1, 2, -3].map(|k| median + median * f64::from(k) / 200.0);
    row.samples("time", Unit::Nanoseconds, samples)
}

/// One of everything that a report can show. `tests/fixtures/results-v1.json` was written from it.
pub fn everything() -> Results {
    let mut results = run([]);
    results.date = Some("2026-01-02T03:04:05Z".into());
    results.commit = Some("0123abc".into());
    results.command = Some("cargo xtask bench --profile test".into());
    results.system.burn = Some("0.22.1".into());
    results.system.memory_bytes = Some(8 << 30);
    results
        .system
        .versions
        .insert("rustc".into(), "1.95.0".into());
    results.backends = vec![
        Backend::new("flex", "Test CPU"),
        Backend::new("wgpu", "llvmpipe")
            .software(true)
            .driver("Vulkan"),
    ];
    results.suites.push(Suite::new(
        "step",
        "Optimizer step",
        "One step of each optimizer.",
    ));
    results
        .findings
        .push(Finding::new("step", "The step is bound by launches.").backend("wgpu"));

    let rows = &mut results.measurements;
    for (backend, ours, theirs) in [("flex", 21e3, 141e3), ("wgpu", 2e6, 1.5e6)] {
        let row = Row::new("step", "10x1000", "firebox")
            .backend(backend)
            .param("tensors", 10);
        rows.extend([timed(&row, ours), timed(&row.subject("burn"), theirs)]);
    }
    for (size, ours, theirs) in [
        (1_000, 2e6, 5e6),
        (10_000, 2e6, 9e6),
        (100_000, 2.2e6, 40e6),
    ] {
        let row = Row::new("flush", format!("{size} records"), "log").x("store size", size.into());
        let tree = timed(&row.subject("tree").baseline(), theirs);
        rows.extend([
            timed(&row, ours).ratio_to(
                "tree",
                ours / theirs,
                ours / theirs / 1.1,
                ours / theirs * 1.1,
            ),
            tree,
        ]);
    }
    let row = Row::new("train", "probe", "adam").backend("flex");
    let losses = |values: [f64; 4]| [0.0, 1.0, 2.0, 3.0].into_iter().zip(values);
    rows.extend([
        row.series("loss", Unit::Number, "epoch", losses([2.3, 0.9, 0.6, 0.5])),
        row.subject("sgd").series(
            "loss",
            Unit::Number,
            "epoch",
            losses([2.3, 3.0, 9.0, f64::NAN]),
        ),
        row.value("accuracy", Unit::Fraction, 0.812)
            .better(Better::Higher),
        row.value("throughput", Unit::PerSecond, 250e3)
            .interval(200e3, 400e3),
        row.value("heap", Unit::Bytes, 1_572_864.0)
            .detail()
            .note("at its peak"),
        row.subject("big").failed("time", "out of memory"),
        row.backend("wgpu")
            .skipped("time", "too slow on a software adapter"),
    ]);

    let target = Target::at_least("step-vs-burn", 4.0)
        .suite("step")
        .description("Burn's time ÷ ours");
    results.targets = vec![
        target.clone().backend("flex").value(6.7).interval(6.4, 7.1),
        target.backend("wgpu").value(0.75).interval(0.73, 0.77),
        Target::at_most("overhead", 1.03).value(1.032),
        Target::at_most("flush-vs-peer", 1.0).unjudged("the peer did not run"),
    ];
    results
}

/// Text that some format would take for markup.
pub const AWKWARD_NAMES: [&str; 14] = [
    "<script>document.title='run'</script>",
    "\"><img src=x>",
    "</style></title></svg></details>",
    "a|b",
    "a\\|b",
    "=1+1",
    "*a* _b_ ~~c~~ `d` $e$",
    "![a](b) [c](d)",
    "[a]: b",
    "&amp;",
    "# a",
    "- a",
    "1. a",
    "```",
];

/// Results with `name` in every place that holds text.
pub fn named(name: &str) -> Results {
    let unit = || Unit::Other(name.into());
    let row = Row::new(name, name, name).backend(name).param(name, name);
    let sweep = |x: f64| Row::new(name, format!("{name} {x}"), name).x(name, x);
    let mut results = run([
        row.samples(name, unit(), [2.0; 6])
            .better(Better::Lower)
            .note(name),
        row.subject("b")
            .baseline()
            .value(name, unit(), 1.0)
            .better(Better::Lower),
        row.series("curve", unit(), name, [(0.0, 1.0), (1.0, 2.0)]),
        row.failed("failed", name),
        sweep(1.0).value(name, unit(), 1.0),
        sweep(2.0).value(name, unit(), 2.0),
    ]);
    for text in [
        &mut results.title,
        &mut results.date,
        &mut results.commit,
        &mut results.command,
    ] {
        *text = Some(name.into());
    }
    results.system.cpu = name.into();
    results
        .backends
        .push(Backend::new(name, name).software(true));
    results.suites.push(Suite::new(name, name, name));
    let step = Row::new(name, name, "firebox").backend(name);
    let times = [timed(&step, 1e3), timed(&step.subject(name), 2e3)];
    results.measurements.extend(times);
    let highlight = Highlight::new(name, name, name).against(name, &[name]);
    results.highlights.push(highlight);
    results.findings.extend([
        Finding::new(name, name),
        Finding::new(name, name).backend(name),
    ]);
    results.targets.push(
        Target::at_least(name, 1.0)
            .case(name)
            .description(name)
            .unjudged(name),
    );
    results
}
