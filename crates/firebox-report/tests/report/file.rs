use std::{fs, thread};

use firebox_report::{Error, Results, Row, Target, Unit, Verdict};

use crate::sample::{everything, run, timed};

fn read(bytes: impl AsRef<[u8]>) -> Result<Results, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Results::read(&file)
}

#[test]
fn results_read_back_as_written_also_after_a_byte_order_mark() {
    let json = everything().to_json();
    assert_eq!(read(&json).unwrap(), everything());
    assert_eq!(read(format!("\u{feff}{json}")).unwrap(), everything());
}

#[test]
fn a_file_of_format_1_still_opens() {
    assert_eq!(
        read(include_bytes!("../fixtures/results-v1.json")).unwrap(),
        everything()
    );
}

#[test]
fn a_file_with_only_the_documented_fields_opens() {
    let results = read(
        r#"{ "format": 1, "profile": "full", "unknown": 1,
        "system": { "cpu": "x", "threads": 2, "burn": "0.22.1" },
        "backends": [ { "name": "wgpu", "device": "llvmpipe", "software": true } ],
        "measurements": [
          { "suite": "s", "case": "c", "subject": "a", "backend": "flex", "metric": "time",
            "params": {}, "better": "lower", "status": "ok", "unit": "ns", "value": 21000, "samples": [] },
          { "suite": "s", "case": "c", "subject": "b", "backend": null, "metric": "time",
            "status": "failed", "reason": "why", "unit": null, "value": null, "samples": null } ],
        "targets": [ { "id": "t", "backend": "flex", "case": "c", "threshold": 4.0,
            "value": 6.7, "interval": [6.4, 7.1], "verdict": "met" } ] }"#,
    )
    .unwrap();
    assert_eq!(results.measurements[0].figure(), Some(21e3));
    assert_eq!(results.targets[0].verdict(), Verdict::Met);
    assert!(results.complete);
}

#[test]
fn no_figure_makes_a_file_unreadable_or_breaks_a_report() {
    for odd in [
        f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::MAX,
        f64::MIN,
        5e-324,
        0.0,
        -1.0,
    ] {
        let mut results = everything();
        for row in results.measurements.iter_mut().step_by(2) {
            row.value = Some(odd);
            row.samples.push(odd);
            row.interval = Some([odd, odd]);
            row.ratios.iter_mut().for_each(|ratio| ratio.value = odd);
            row.series
                .iter_mut()
                .for_each(|s| (s.x[0], s.y[1]) = (odd, Some(odd)));
        }
        for x in [odd, 1.0] {
            let row = Row::new("odd", x.to_string(), "firebox")
                .x("x", x)
                .param("p", odd);
            results
                .measurements
                .push(row.samples("m", Unit::Bytes, [odd; 9]));
            results.measurements.push(timed(&row.subject("peer"), x));
            results
                .measurements
                .push(timed(&row, 1.0).ratio_to("peer", odd, odd, odd));
            results
                .measurements
                .push(timed(&Row::new("odd", "flat", x.to_string()), odd));
        }
        results
            .targets
            .push(Target::at_least("odd", odd).value(odd).interval(odd, odd));

        let reread = read(results.to_json()).unwrap();
        assert_eq!(reread.measurements.len(), results.measurements.len());
        for results in [results, reread] {
            let page = results.to_html();
            assert!(
                !page.contains("\"NaN") && !page.contains("\"inf"),
                "a coordinate with {odd}"
            );
            assert!(results.to_markdown().contains("odd") && results.to_csv().contains("odd"));
            assert!(!results.to_github_json().contains(": null"));
        }
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let json = everything().to_json();
    for length in (0..json.len() - 1).step_by(7) {
        let error = read(&json.as_bytes()[..length]).unwrap_err();
        assert!(
            matches!(error, Error::Truncated { bytes, .. } if bytes == length),
            "{error}"
        );
    }
}

#[test]
fn a_newer_format_is_refused_whatever_else_changed() {
    let error = read(r#"{"measurements": 7, "format": 2}"#).unwrap_err();
    assert!(
        matches!(error, Error::NewerFormat { found: 2, .. }),
        "{error}"
    );
}

#[test]
fn other_files_are_refused_with_the_cause() {
    for (text, cause) in [
        ("{}", "missing field `format`"),
        (r#"{"format": 0}"#, "formats start at 1"),
        (r#"{"format": 1}"#, "missing field `measurements`"),
        ("suite,case", "line 1"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(
            error.contains("not a valid results file") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_reader_never_sees_part_of_a_report() {
    let folder = tempfile::tempdir().unwrap();
    let results = everything();
    results.write_reports(&folder).unwrap();
    let files = [
        ("results.json", results.to_json()),
        ("report.md", results.to_markdown()),
        ("report.html", results.to_html()),
    ];
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..10).for_each(|_| results.write_reports(&folder).unwrap()));
        while !writer.is_finished() {
            for (name, text) in &files {
                assert_eq!(&fs::read_to_string(folder.path().join(name)).unwrap(), text);
            }
        }
    });
    assert_eq!(fs::read_dir(&folder).unwrap().count(), files.len());
}

#[test]
fn a_write_that_fails_names_the_path_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("taken");
    fs::create_dir(&path).unwrap();
    let error = run([]).write(&path).unwrap_err();
    assert!(matches!(&error, Error::Write { path: named, .. } if *named == path));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_write_keeps_a_files_permissions_and_replaces_a_link_rather_than_its_target() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
    fs::write(&target, "kept").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&target, &link).unwrap();
    run([]).write(&link).unwrap();
    assert_eq!(fs::read_to_string(&target).unwrap(), "kept");
    run([]).write(&target).unwrap();
    for path in [link, target] {
        let mode = fs::symlink_metadata(path).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn a_folder_of_runs_holds_files_or_output_folders() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(
        Results::read_runs(&folder),
        Err(Error::NoRuns { .. })
    ));
    run([]).write(folder.path().join("a.json")).unwrap();
    everything().write_reports(folder.path().join("b")).unwrap();
    fs::write(folder.path().join("notes.txt"), "not results").unwrap();
    assert_eq!(
        Results::read_runs(&folder).unwrap(),
        [run([]), everything()]
    );
}
