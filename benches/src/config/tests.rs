use std::path::Path;

use serde::Deserialize;

use super::file::decode;
use super::*;
use crate::backend::Backend;
use crate::suite::{Context, Entry, Limits, Suite};

const BUILT_IN: &str = "
[all.some-suite]
sizes = [1, 2]
rate = 0.5
run_count = 1
[smoke.some-suite]
[full.some-suite]
run_count = 50
[full.some-suite.ndarray]
run_count = 20
[full.some-suite.software]
run_count = 3
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SomeSuite {
    sizes: Vec<usize>,
    rate: f64,
    run_count: usize,
}

impl Suite for SomeSuite {
    const NAME: &str = "some-suite";
    const TITLE: &str = "";
    const ABOUT: &str = "";

    const PARAMS: &[&str] = &[];

    fn limit(&self, limits: &mut Limits) {
        limits
            .counts("sizes", &self.sizes, 1..=1 << 30)
            .number("rate", self.rate, 0.0..=1.0);
        limits.count("run_count", self.run_count, 1..=1000);
        limits.memory("sizes", &[self.sizes.iter().sum(), self.run_count]);
    }

    fn run(&self, _: &Context) -> anyhow::Result<()> {
        Ok(())
    }
}

fn settings(profile: Profile, config: impl AsRef<[u8]>) -> anyhow::Result<Settings> {
    let suites = [Entry::of::<SomeSuite>()];
    let config = ConfigFile::parse(Path::new("my.toml"), &decode(config.as_ref())?, &suites)?;
    Settings::new(profile, &[BUILT_IN], config, &suites)
}

/// On ndarray, flex, a GPU and a software adapter.
fn resolved(profile: Profile, config: impl AsRef<[u8]>) -> Vec<JobSettings> {
    let (settings, suite) = (settings(profile, config).unwrap(), Entry::of::<SomeSuite>());
    Variant::all_of(&suite)
        .into_iter()
        .map(|variant| settings.of(&suite, variant).unwrap())
        .collect()
}

fn run_counts(profile: Profile, config: &str) -> Vec<i64> {
    resolved(profile, config)
        .iter()
        .map(|job| job.sizes["run_count"].as_integer().unwrap())
        .collect()
}

#[test]
fn a_config_needs_only_the_keys_that_differ() {
    assert_eq!(run_counts(Profile::Smoke, ""), [1, 1, 1, 1]);
    assert_eq!(run_counts(Profile::Full, ""), [20, 50, 50, 3]);
    assert_eq!(
        run_counts(Profile::Full, "some-suite.run_count = 7"),
        [7, 7, 7, 3]
    );
    assert_eq!(
        run_counts(Profile::Full, "some-suite.flex.run_count = 7"),
        [20, 7, 50, 3]
    );
    assert_eq!(
        run_counts(Profile::Full, "some-suite.software.run_count = 7"),
        [20, 50, 50, 7]
    );
}

#[test]
fn a_suite_that_a_profile_leaves_out_takes_the_next_larger_sizes() {
    assert!(
        !settings(Profile::Default, "")
            .unwrap()
            .includes(&Entry::of::<SomeSuite>())
    );
    assert_eq!(
        run_counts(Profile::Default, ""),
        run_counts(Profile::Full, "")
    );
}

#[test]
fn targets_are_judged_only_at_the_full_profiles_own_sizes() {
    let patience = |profile, config: &str| {
        let jobs = resolved(profile, config).into_iter();
        Vec::from_iter(jobs.map(|job| job.patience.map(|time| time.as_secs())))
    };
    assert_eq!(patience(Profile::Smoke, ""), [None; 4]);
    assert_eq!(patience(Profile::Default, ""), [None; 4]);
    let config = "some-suite.patience_seconds = 7\nsome-suite.flex.run_count = 7";
    assert_eq!(
        patience(Profile::Full, config),
        [Some(7), None, Some(7), Some(7)]
    );
}

#[test]
fn a_config_as_people_save_it_gives_the_same_plan() {
    let clean = "[some-suite]\nrate = 1.0\nrun_count = 100\n[some-suite.wgpu]\nsizes = [4]\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{clean}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let variants: [Vec<u8>; 7] = [
        format!("\u{FEFF}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.to_uppercase().into(),
        clean.replace("1.0", "1").replace("100", "1e2").into(),
        clean
            .replace("some-suite", "some_suite")
            .replace("run_count", "run-count")
            .into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for variant in variants {
        assert_eq!(
            resolved(Profile::Full, variant),
            resolved(Profile::Full, clean)
        );
    }
}

#[test]
fn choices_take_any_case_and_a_lone_name() {
    let text = "Profile = 'FULL'\nbackends = ['WGPU', 'Flex']\nsuite = 'Some_Suite'";
    let config =
        ConfigFile::parse(Path::new("my.toml"), text, &[Entry::of::<SomeSuite>()]).unwrap();
    assert_eq!(config.profile, Some(Profile::Full));
    assert_eq!(config.backends, [Backend::Wgpu, Backend::Flex]);
    assert_eq!(config.suites, ["some-suite"]);
}

#[test]
fn a_mistake_gets_its_line_and_a_suggestion() {
    for (config, line, advice) in [
        (
            "[some-suite]\nrate = 1\nrun_cuont = 2",
            3,
            "did you mean `run_count`?",
        ),
        ("\n[some-siute]\nrate = 1", 2, "did you mean `some-suite`?"),
        (
            "[some-suite]\n[some-suite.wgup]\nrate = 1",
            2,
            "did you mean `wgpu`?",
        ),
        ("\n\nbackends = ['flx']", 3, "did you mean `flex`?"),
        ("[some-suite]\nrate = 1\nrun_count = 0", 3, "use 1 to 1000"),
        (
            "[some-suite]\nrate = 1\nrun_count = -1\nsizes = [3]",
            3,
            "a whole number",
        ),
        (
            "[some-suite]\nrate = 1\n[some-suite.software]\nrun_count = 'x'",
            4,
            "a whole number",
        ),
        ("[some-suite]\nrate = nan", 2, "use 0 to 1"),
        ("[some-suite]\nsizes = []", 2, "give 1 to 64"),
        ("[some-suite]\nsizes = [2, 2]", 2, "twice"),
        ("[some-suite]\nsizes = [1000000000]", 2, "limit of 16 GiB"),
        ("[some-suite]\ntime_limit_seconds = 0", 2, "from 1 to"),
        ("[some-suite]\nrun-count = 2\nrun_count = 3", 1, "twice"),
        ("backends = []", 1, "is empty"),
        ("\nsome-suite = 3", 2, "write a table"),
        ("\n[some-suite", 2, "not valid TOML"),
    ] {
        let message = format!("{:#}", settings(Profile::Full, config).unwrap_err());
        assert!(
            message.contains(&format!("line {line}")) && message.contains(advice),
            "{config}\n{message}"
        );
    }
}

#[test]
fn every_built_in_profile_is_within_the_limits_on_every_device() {
    let suites = crate::suites::all();
    for profile in Profile::ALL {
        let settings = Settings::new(
            profile,
            crate::suites::PROFILES,
            ConfigFile::default(),
            &suites,
        )
        .unwrap();
        for suite in &suites {
            assert!(
                profile != Profile::Full || settings.includes(suite),
                "{}",
                suite.name
            );
            for variant in Variant::all_of(suite) {
                let sizes = settings.of(suite, variant).unwrap().sizes;
                let absent = suite.params.iter().find(|key| !sizes.contains_key(**key));
                assert_eq!(absent, None, "{}", suite.name);
            }
        }
    }
}
