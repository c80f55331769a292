//! Layering a suite's settings: the profile, the backend's part of it, and the user's keys.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use super::file::ConfigFile;
use super::keys::{Origin, Profile, SCOPES, Setting, Variant, flatten};
use crate::names::unknown;
use crate::suite::{Entry, Problem};

const SKIP: &str = "skip";
const TIME_LIMIT: &str = "time_limit_seconds";
const EXPECTED: &str = "expected_seconds";
const PATIENCE: &str = "patience_seconds";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
const MOST_SECONDS: i64 = 7 * 24 * 3600;

/// Lays `value` over `table[key]`. Tables merge, so that a user names only what differs.
fn overlay(table: &mut Table, key: &str, value: &Value) {
    match (table.get_mut(key), value) {
        (Some(Value::Table(below)), Value::Table(above)) => {
            above
                .iter()
                .for_each(|(key, value)| overlay(below, key, value));
        }
        _ => drop(table.insert(key.to_owned(), value.clone())),
    }
}

/// The resolved settings of one suite on one backend.
#[derive(Debug, PartialEq)]
pub struct JobSettings {
    pub sizes: Table,
    /// For each case.
    pub time_limit: Duration,
    /// Roughly how long the job takes on two cores. It only weighs the job in the progress bar.
    pub expected: Duration,
    /// How long a comparison may go on while a target is unclear. `None` where none is judged.
    pub patience: Option<Duration>,
    /// Why the job does not run.
    pub skip: Option<String>,
}

/// Every setting of a run.
#[derive(Debug)]
pub struct Settings {
    profile: Profile,
    all: Vec<Setting>,
    /// Which profile has a table for which suite.
    listed: Vec<(Profile, String)>,
    config: PathBuf,
}

impl Settings {
    /// Layers `config` over `profile`, and checks all of it, whichever suites will run.
    pub fn new(
        profile: Profile,
        built_in: &[&str],
        config: ConfigFile,
        suites: &[Entry],
    ) -> Result<Self> {
        let mut settings = Self {
            profile,
            all: config.settings,
            listed: Vec::new(),
            config: config.path,
        };
        for text in built_in {
            settings
                .add_built_in(text)
                .context("a built-in profile is broken")?;
        }
        settings
            .all
            .sort_by_key(|setting| (setting.rank(), setting.line()));
        for suite in suites {
            let configured =
                |setting: &Setting| setting.suite == suite.name && setting.line().is_some();
            if settings.all.iter().any(configured) {
                for variant in Variant::all_of(suite) {
                    settings.of(suite, variant)?;
                }
            }
            let misplaced = |setting: &&Setting| configured(setting) && setting.scope.is_some();
            if let Some(setting) = settings
                .all
                .iter()
                .find(misplaced)
                .filter(|_| !suite.on_backends)
            {
                let name = suite.name;
                bail!(
                    "{}: {name} uses no backend; put `{}` under [{name}]",
                    settings.place(setting),
                    setting.key
                );
            }
        }
        Ok(settings)
    }

    fn add_built_in(&mut self, text: &str) -> Result<()> {
        for (profile, suites) in text.parse::<Table>()? {
            let profile = (profile != "all")
                .then(|| Profile::named(&profile))
                .transpose()?;
            let origin = profile.map_or(Origin::EveryProfile, Origin::Profile);
            for (suite, table) in suites.try_into::<Table>()? {
                self.all
                    .extend(flatten(&suite, table.try_into()?, &|_| origin));
                self.listed.extend(profile.map(|profile| (profile, suite)));
            }
        }
        Ok(())
    }

    /// Whether the profile runs `suite` when no suite is named.
    pub fn includes(&self, suite: &Entry) -> bool {
        self.sizes_profile(suite) == Some(self.profile)
    }

    /// A suite that the profile leaves out takes the sizes of the next larger one.
    fn sizes_profile(&self, suite: &Entry) -> Option<Profile> {
        let listing = self.listed.iter().filter(|(_, name)| name == suite.name);
        listing
            .map(|&(profile, _)| profile)
            .filter(|&profile| profile >= self.profile)
            .min()
    }

    /// The settings of `suite` on `variant`, within its limits.
    pub fn of(&self, suite: &Entry, variant: Variant) -> Result<JobSettings> {
        let profile = self.sizes_profile(suite).unwrap_or(self.profile);
        let applies = |setting: &&Setting| {
            let elsewhere = matches!(setting.origin, Origin::Profile(other) if other != profile);
            setting.suite == suite.name && setting.applies_to(variant) && !elsewhere
        };
        let layers: Vec<&Setting> = self.all.iter().filter(applies).collect();
        let problem = match resolve(suite, profile, &layers) {
            Ok(mut resolved) => {
                // A target holds at the sizes that it was set for, which are the full profile's.
                let resizes =
                    |it: &&Setting| it.line().is_some() && resolved.sizes.contains_key(&it.key);
                if self.profile != Profile::Full || layers.iter().any(resizes) {
                    resolved.patience = None;
                }
                return Ok(resolved);
            }
            Err(problem) => problem,
        };
        let place = match culprit(suite, profile, &layers, &problem) {
            Some(setting) => format!("{}, at `{}`", self.place(setting), setting.key),
            None => format!("the {} profile", profile.name()),
        };
        bail!(
            "{place}: in [{}], {}",
            suite.name,
            with_suggestion(&problem.message)
        )
    }

    fn place(&self, setting: &Setting) -> String {
        format!(
            "{}, line {}",
            self.config.display(),
            setting.line().unwrap_or_default()
        )
    }
}

fn resolve(suite: &Entry, profile: Profile, layers: &[&Setting]) -> Result<JobSettings, Problem> {
    let mut sizes = Table::new();
    layers
        .iter()
        .for_each(|setting| overlay(&mut sizes, &setting.key, &setting.value));
    let wrong = |key: &str, value: Value, advice: &str| Problem {
        key: Some(key.to_owned()),
        message: format!("`{key}` is {value}; {advice}"),
    };
    let skip = match sizes.remove(SKIP) {
        None | Some(Value::Boolean(false)) => None,
        Some(Value::Boolean(true)) => Some("the config skips it".to_owned()),
        Some(Value::String(reason)) => Some(reason),
        Some(other) => {
            return Err(wrong(
                SKIP,
                other,
                "write true, false or a reason in quotes",
            ));
        }
    };
    let mut seconds = |key, default| match sizes.remove(key) {
        None => Ok(default),
        Some(Value::Integer(seconds @ 1..=MOST_SECONDS)) => Ok(Duration::from_secs(seconds as u64)),
        Some(other) => Err(wrong(
            key,
            other,
            &format!("use a whole number from 1 to {MOST_SECONDS}"),
        )),
    };
    let time_limit = seconds(TIME_LIMIT, profile.time_limit())?;
    let expected = seconds(EXPECTED, Duration::from_secs(2))?;
    let patience = Some(seconds(PATIENCE, DEFAULT_PATIENCE)?);
    (suite.check)(&sizes)?;
    Ok(JobSettings {
        sizes,
        time_limit,
        expected,
        patience,
        skip,
    })
}

/// The user's key to blame: the one that the problem names, else one without which it goes away.
fn culprit<'a>(
    suite: &Entry,
    profile: Profile,
    layers: &[&'a Setting],
    problem: &Problem,
) -> Option<&'a Setting> {
    let users = || {
        layers
            .iter()
            .copied()
            .filter(|setting| setting.line().is_some())
    };
    let causes_it = |suspect: &&Setting| {
        let others: Vec<_> = layers
            .iter()
            .copied()
            .filter(|other| !std::ptr::eq(*other, *suspect))
            .collect();
        !matches!(resolve(suite, profile, &others), Err(other) if other.message == problem.message)
    };
    let named = users().rfind(|setting| Some(&setting.key) == problem.key.as_ref());
    named
        .or_else(|| users().find(causes_it))
        .or_else(|| users().next())
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`" with the nearest of those.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split('`').next(), quoted.next()) {
        (Some("unknown field "), Some(typed)) => {
            let mut known: Vec<&str> = quoted.chain([SKIP, TIME_LIMIT, PATIENCE]).collect();
            known.extend(SCOPES);
            unknown("key", typed, &known)
        }
        (Some("unknown variant "), Some(typed)) => {
            unknown("value", typed, &quoted.collect::<Vec<_>>())
        }
        _ => message
            .replace("usize", "a whole number from 0 up")
            .replace("f64", "a number"),
    }
}
