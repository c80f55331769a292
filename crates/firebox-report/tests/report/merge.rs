use firebox_report::{Backend, Results, Row};

use crate::sample::{everything, run, timed};

fn single(subject: &str, time: f64) -> Results {
    run([timed(
        &Row::new("suite", "case", subject).backend("wgpu"),
        time,
    )])
}

#[test]
fn runs_of_one_machine_share_their_suites() {
    let mut merged = single("firebox", 1.0);
    merged.merge(single("burn", 2.0));
    assert_eq!(merged.speedups().len(), 1);
}

#[test]
fn a_repeated_run_is_kept_whole_and_apart() {
    let mut merged = everything();
    let mut second = everything();
    second.commit = Some("fedcba9".into());
    second.complete = false;
    merged.merge(second);

    assert_eq!(
        merged.measurements.len(),
        2 * everything().measurements.len()
    );
    assert_eq!(merged.targets.len(), 2 * everything().targets.len());
    assert_eq!(merged.speedups().len(), 2 * everything().speedups().len());
    assert!(merged.duplicates().is_empty() && !merged.complete);
    let report = merged.to_markdown();
    for text in ["Optimizer step (run 2)", "0123abc", "fedcba9"] {
        assert!(report.contains(text), "{text}");
    }
}

#[test]
fn no_ratio_is_formed_between_two_machines() {
    let mut merged = single("firebox", 1.0);
    let mut other = single("burn", 2.0);
    other.system.cpu = "Other CPU".into();
    merged.merge(other);
    assert!(merged.speedups().is_empty());
    assert!(merged.to_html().contains("Other CPU"));
}

#[test]
fn a_software_adapter_is_not_mistaken_for_the_gpu_of_another_run() {
    let [mut merged, mut other] = [single("firebox", 1.0), single("firebox", 2.0)];
    merged.backends.push(Backend::new("wgpu", "A GPU"));
    other
        .backends
        .push(Backend::new("wgpu", "llvmpipe").software(true));
    merged.merge(other);
    let labels = merged
        .measurements
        .iter()
        .map(|row| merged.backend_label(row.id().backend.unwrap()));
    assert_eq!(
        labels.collect::<Vec<_>>(),
        ["wgpu", "wgpu (run 2) (software)"]
    );
}
