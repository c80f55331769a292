use firebox_report::{Results, Row, System, Target, Unit};

fn results(targets: impl IntoIterator<Item = Target>) -> Results {
    let mut results = Results::new("test", System::new("Test CPU", 2));
    let row = Row::new("forward", "batch 32", "mine");
    results.measurements = vec![row.value("time", Unit::Nanoseconds, 5.0)];
    results.targets.extend(targets);
    results
}

#[test]
fn a_users_own_report_speaks_of_no_targets() {
    let own = results([]);
    for text in [own.to_markdown(), own.to_summary(), own.to_html()] {
        assert!(
            !text.contains("Target") && !text.contains("targets") && !text.contains("Headline")
        );
    }
}

#[test]
fn a_target_counts_once_by_its_worst_case_and_unmeasured_is_not_unclear() {
    let target = |id| Target::at_least(id, 2.0);
    let summary = results([
        target("met").value(3.0),
        target("met").value(4.0),
        target("missed").value(3.0),
        target("missed").value(1.0),
        target("gpu").value(3.0),
        target("gpu").unjudged("unmeasured: it needs a GPU"),
        target("unclear").unjudged("too few samples"),
    ])
    .to_summary();

    assert!(
        summary.contains("1 of 4 targets met, **1 missed**, 1 unclear, 1 unmeasured"),
        "{summary}"
    );
    assert!(
        summary.contains("| unmeasured (it needs a GPU) |"),
        "{summary}"
    );
}

#[test]
fn a_report_opens_with_the_range_of_each_headline_even_after_a_merge() {
    let read = |backend, value| Target::at_least("read", 1.0).backend(backend).value(value);
    let mut run = results([read("flex", 2.8), read("flex", 0.88), read("wgpu", 5.0)]);
    run.headlines = vec!["absent".into(), "read".into()];
    let mut merged = results([]);
    merged.merge(serde_json::from_str(&serde_json::to_string(&run).unwrap()).unwrap());
    let summary = merged.to_summary();

    let line = summary.find("| read | 0.880× to 5.00× | 0.880× to 2.80× | 5.00× |");
    assert!(
        line.is_some() && line < summary.find("targets met"),
        "{summary}"
    );
    assert!(!summary.contains("absent"));
    assert!(merged.to_html().contains("0.880× to 5.00×"));
}

#[test]
fn many_cases_are_summed_up_by_target_and_only_the_unmet_are_listed() {
    let case = |value: u8| {
        let target = Target::at_least("read", 2.0).case(format!("size {value}"));
        target.value(value.into())
    };
    let summary = results((1..=20).map(case)).to_summary();

    assert!(
        summary.contains("| read | ≥ 2.00× | 1.00× to 20.0× | **1 missed, 19 met** |"),
        "{summary}"
    );
    assert!(summary.contains("| size 1 |") && !summary.contains("| size 2 |"));
}
