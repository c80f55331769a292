use firebox_report::{Comparison, Row};
use pulldown_cmark::{Event, Options, Parser};

use crate::sample::{AWKWARD_NAMES, everything, named, run, timed};

#[test]
fn markdown_matches_its_snapshot() {
    insta::assert_snapshot!("markdown", everything().to_markdown());
}

#[test]
fn html_matches_its_snapshot() {
    let page = everything().to_html();
    let (_, body) = page.split_once("</head>").unwrap();
    insta::assert_snapshot!("html", body.replace("<figure>", "\n<figure>"));
}

#[test]
fn csv_matches_its_snapshot() {
    insta::assert_snapshot!("csv", everything().to_csv());
}

#[test]
fn a_comparison_matches_its_snapshot() {
    let (old, mut new) = ([everything()], [everything()]);
    let rows = &mut new[0].measurements;
    let step = Row::new("step", "10x1000", "firebox").param("tensors", 10);
    rows[0] = timed(&step.clone().backend("flex"), 42e3);
    rows[2] = timed(&step.backend("wgpu"), 1e6);
    rows[3] = Row::new("step", "10x1000", "burn")
        .backend("wgpu")
        .failed("time", "device lost");
    rows.retain(|row| row.metric != "accuracy");
    let comparison = Comparison::builder(&old, &new).build().unwrap();
    insta::assert_snapshot!("comparison", comparison.to_markdown());
}

#[test]
fn the_summary_has_every_target_loss_and_the_provenance_but_no_rows() {
    let summary = everything().to_summary();
    for text in [
        "**missed**",
        "| met",
        "the peer did not run",
        "**0.750×**",
        "0123abc",
        "xtask bench",
    ] {
        assert!(summary.contains(text), "{text} in {summary}");
    }
    assert!(!summary.contains("p95"));
}

#[test]
fn github_entries_are_all_smaller_is_better() {
    let entries: Vec<serde_json::Value> =
        serde_json::from_str(&everything().to_github_json()).unwrap();
    let entry = |name: &str| entries.iter().find(|entry| entry["name"] == name).unwrap();
    let time = entry("step / 10x1000 / firebox / wgpu (software) / time");
    assert_eq!((&time["value"], &time["unit"]), (&2e6.into(), &"ns".into()));
    assert!(time["extra"].as_str().unwrap().contains("Commit: 0123abc"));
    let rate = entry("train / probe / adam / flex / throughput");
    assert_eq!(
        (&rate["value"], &rate["unit"]),
        (&4000.0.into(), &"ns/item".into())
    );
    assert_eq!(rate["range"], "± 1250");
    assert_eq!(
        entries.len(),
        12,
        "failed, skipped, detail and directionless rows are left out"
    );
}

#[test]
fn a_software_adapter_is_named_in_every_table() {
    let report = everything().to_markdown();
    let lines: Vec<_> = report
        .lines()
        .filter(|l| l.starts_with('|') && l.contains("wgpu"))
        .collect();
    assert!(lines.len() > 5);
    assert!(
        lines.iter().all(|line| line.contains("wgpu (software)")),
        "{lines:#?}"
    );
}

#[test]
fn an_unfinished_or_empty_run_says_so() {
    let mut results = run([]);
    results.complete = false;
    for report in [
        results.to_markdown(),
        results.to_summary(),
        results.to_html(),
    ] {
        assert!(report.contains("did not finish") && report.contains("Nothing was measured"));
    }
}

#[test]
fn names_stay_text_in_markdown() {
    // Apart from its text, the parsed report must be that of a harmless name.
    let parse = |name: &str| {
        let markdown = named(name).to_markdown();
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH;
        let (mut structure, mut text) = (Vec::new(), String::new());
        for event in Parser::new_ext(&markdown, options) {
            match event {
                Event::Text(piece) => text += &piece,
                other => structure.push(other.into_static()),
            }
        }
        (structure, text.matches(name).count())
    };
    let (structure, count) = parse("harmless");
    for name in AWKWARD_NAMES {
        assert_eq!(parse(name), (structure.clone(), count), "{name}");
    }
    assert_eq!(parse("a\n\n# b").0, structure);
}

#[test]
fn names_stay_text_in_html() {
    let markup = |name| named(name).to_html().matches(['<', '>', '"']).count();
    for name in AWKWARD_NAMES {
        assert_eq!(markup(name), markup("harmless"), "{name}");
    }
}

#[test]
fn names_stay_text_in_csv() {
    for (name, cell) in [
        ("=1+1", "'=1+1"),
        (" +1", "' +1"),
        ("-1", "'-1"),
        ("@a", "'@a"),
        ("a,\"b\"\nc", "a,\"b\"\nc"),
    ] {
        let csv = named(name).to_csv();
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let records: Vec<_> = reader.records().map(Result::unwrap).collect();
        assert_eq!((records.len(), &records[0][0]), (8, cell));
        let mut cells = records.iter().flatten();
        assert!(cells.all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])));
    }
}
