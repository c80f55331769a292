//! The page in headless Chromium, opened as a local file.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use firebox_report::Results;
use serde_json::{Value, json};

use crate::sample::{everything, named};

/// Nothing here may reach for the network.
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

fn chromium() -> Option<PathBuf> {
    let on_path = || {
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
        let names = ["chromium", "chromium-browser", "chromium.exe"];
        let mut paths = folders.iter().flat_map(|f| names.map(|name| f.join(name)));
        paths.find(|path| path.is_file())
    };
    let found = env::var_os("FIREBOX_CHROMIUM")
        .map(PathBuf::from)
        .or_else(on_path);
    if found.is_none() {
        let advice = "no chromium on PATH; install it, or name one in FIREBOX_CHROMIUM";
        let required = env::var_os("FIREBOX_REQUIRE_CHROMIUM").is_some_and(|value| value == "1");
        assert!(!required, "{advice}");
        // The test harness would swallow `eprintln!`.
        let notice = format!("skipped: {advice}\n");
        io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

#[cfg(unix)]
fn is_root(own_folder: &Path) -> bool {
    std::os::unix::fs::MetadataExt::uid(&own_folder.metadata().unwrap()) == 0
}

#[cfg(not(unix))]
fn is_root(_: &Path) -> bool {
    false
}

/// What `probe.html` finds in the wide, light page and in the narrow, dark one.
fn probe(chromium: &Path, results: &Results) -> [Value; 2] {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    results.write_reports(folder).unwrap();
    fs::write(folder.join("probe.html"), include_str!("probe.html")).unwrap();
    let output = Command::new(chromium)
        .args(FLAGS)
        // Chromium refuses to start its sandbox as root.
        .args(is_root(folder).then_some("--no-sandbox"))
        .arg(format!(
            "--user-data-dir={}",
            folder.join("profile").display()
        ))
        .args(["--allow-file-access-from-files", "--dump-dom"])
        .arg(folder.join("probe.html"))
        .output()
        .unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let facts = dom
        .split_once(r#"<pre id="facts">"#)
        .and_then(|(_, rest)| rest.split_once("</pre>"));
    let facts = facts.and_then(|(facts, _)| serde_json::from_str(facts).ok());
    facts.unwrap_or_else(|| panic!("{dom}\n{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn the_page_draws_its_charts_wide_and_narrow_light_and_dark() {
    let Some(chromium) = chromium() else { return };
    let expected = [false, true].map(|dark| {
        json!({
            "dark": dark, "overflows": false, "curves": 4, "histograms": 4, "intervals": 11,
            "clipped": 0, "deadLinks": 0, "foreign": 0, "heading": "Benchmark%20report",
        })
    });
    assert_eq!(probe(&chromium, &everything()), expected);
}

#[test]
fn a_name_is_shown_and_not_run() {
    let Some(chromium) = chromium() else { return };
    let [facts, _] = probe(&chromium, &named("<script>"));
    assert_eq!(
        (&facts["heading"], &facts["foreign"]),
        (&json!("%3Cscript%3E"), &json!(0))
    );
}
