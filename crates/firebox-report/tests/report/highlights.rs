use firebox_report::{Backend, Highlight, Results, Row};

use crate::sample::{run, timed};

/// Each case has its name, its backend, and the microseconds of `firebox`, `eager` and `compiled`.
fn steps(cases: &[(&str, &str, [f64; 3])]) -> Results {
    let mut results = run(cases.iter().flat_map(|&(case, backend, times)| {
        let row = move |subject| Row::new("step", case, subject).backend(backend);
        let subjects = ["firebox", "eager", "compiled"].into_iter().zip(times);
        subjects.map(move |(subject, time)| timed(&row(subject), time * 1e3))
    }));
    results.backends = vec![Backend::new("wgpu", "llvmpipe").software(true)];
    let step = Highlight::new("Step", "a step", "step").cases(&["mlp*", "cnn"]);
    results.highlights = vec![
        step.clone().against("Absent", &["absent"]),
        step.clone().against("Torch", &["eager", "compiled"]),
        step.against("Eager", &["eager"]),
    ];
    results
}

fn mixed() -> Results {
    steps(&[
        ("mlp small", "flex", [10.0, 5.0, 8.0]),
        ("mlp large", "flex", [10.0, 90.0, 30.0]),
        ("cnn", "flex", [20.0, 40.0, 60.0]),
        ("cnn", "wgpu", [1.0, 500.0, 500.0]),
        ("cnn, other", "flex", [1.0, 700.0, 700.0]),
    ])
}

#[test]
fn a_line_has_the_first_rival_that_ran_at_its_fastest_and_no_software_adapter() {
    let mut merged = run([]);
    merged.merge(serde_json::from_str(&mixed().to_json()).unwrap());
    let report = merged.to_markdown();

    let line = "| Step | a step | Torch | 20.0 µs | 40.0 µs | **0.500× to 3.00×** | cnn on flex (of 3 cases) |";
    assert_eq!(report.lines().nth(6), Some(line), "{report}");
    assert_eq!(report.lines().nth(7), Some(""));
    assert!(merged.to_html().contains("0.500× to 3.00×"));
}

#[test]
fn a_line_that_has_only_a_software_adapter_names_it() {
    let text = steps(&[("cnn", "wgpu", [1.0, 5.0, 6.0])]).to_text();
    let table = "Part  What is timed  Against     Ours   Theirs  Speed-up  Middle case\n\
             Step  a step         Torch    1.00 µs  5.00 µs     5.00×  cnn on wgpu (software)\n";
    assert!(text.contains(table), "{text}");
}

#[test]
fn the_summary_gives_every_subjects_time_under_the_name_of_the_part() {
    let summary = mixed().to_summary();
    for text in [
        "## Step",
        "| Case | Backend | firebox | eager | compiled | Speed-up over Torch |",
        "| mlp large | flex | 10.0 µs | 90.0 µs | 30.0 µs | 3.00× [",
    ] {
        assert!(summary.contains(text), "{text} in {summary}");
    }
    for text in ["cnn, other", "| wgpu", "Comparisons lost"] {
        assert!(!summary.contains(text), "{text} in {summary}");
    }
}

#[test]
fn one_huge_ratio_is_an_arrow_and_leaves_the_axis_to_the_others() {
    let page = steps(&[
        ("mlp small", "flex", [1.0, 2.0, 2.0]),
        ("mlp large", "flex", [1.0, 3.0, 3.0]),
        ("cnn", "flex", [1.0, 13_000.0, 13_000.0]),
    ])
    .to_html();
    let (header, _) = page.split_once("</header>").unwrap();
    assert_eq!(header.matches("class=\"beyond\"").count(), 1);
    assert!(header.contains(">10×</text>") && !header.contains(">100×</text>"));
}
