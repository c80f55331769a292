//! What a run will do, resolved from the flags, the config and the machine before anything is measured.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use crate::args::{Args, Inputs};
use crate::backend::{Adapter, Backend, probe};
use crate::config::{ConfigFile, JobSettings, Profile, Settings, Variant};

use crate::names::choose;
use crate::protocol::Order;
use crate::suite::{Entry, peer_versions};
use crate::suites;

/// One suite on one backend.
#[derive(Debug)]
pub struct Job {
    pub suite: Entry,
    pub backend: Option<Backend>,
    pub settings: JobSettings,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub profile: Profile,
    pub jobs: Vec<Job>,
    pub adapter: Option<Adapter>,
    /// Whether `--device` chose the adapter, rather than Burn.
    pub adapter_was_named: bool,
    pub inputs: Inputs,
    pub peer_versions: Vec<(String, String)>,
}

impl Plan {
    pub fn resolve(args: &Args) -> Result<Self> {
        let all = suites::all();
        let mut config = args
            .config
            .as_ref()
            .map(|path| ConfigFile::read(path, &all))
            .transpose()?
            .unwrap_or_default();
        let profile = args
            .profile
            .as_deref()
            .map(Profile::named)
            .transpose()?
            .or(config.profile)
            .unwrap_or_default();
        let suite =
            |name: &str| choose("suite", name, &all, |suite| suite.name).map(|suite| suite.name);
        let named = flags_or(&args.suite, suite, std::mem::take(&mut config.suites))?;
        let skipped = flags_or(&args.skip, suite, std::mem::take(&mut config.skip))?;
        let mut backends = flags_or(
            &args.backend,
            Backend::named,
            std::mem::take(&mut config.backends),
        )?;
        if backends.is_empty() {
            backends = Backend::ALL.to_vec();
        }
        backends.sort();
        backends.dedup();
        let settings = Settings::new(profile, suites::PROFILES, config, &all)?;

        let inputs = args.inputs.clone();
        let wanted = |suite: &Entry| {
            if named.is_empty() {
                settings.includes(suite) && (suite.runs_unasked)(&inputs)
            } else {
                named.contains(&suite.name)
            }
        };
        let chosen: Vec<Entry> = all
            .iter()
            .copied()
            .filter(|suite| wanted(suite) && !skipped.contains(&suite.name))
            .collect();
        ensure!(
            !chosen.is_empty(),
            "every chosen suite is also skipped, so there is nothing to run"
        );

        let uses_wgpu =
            backends.contains(&Backend::Wgpu) && chosen.iter().any(|suite| suite.on_backends);
        let adapter = match (uses_wgpu, &args.device) {
            (true, None) => probe::ask(None).chosen,
            (true, Some(name)) => Ok(probe::ask(Some(name))
                .chosen
                .map_err(|cause| anyhow!("--device: {cause}"))?),
            (false, Some(_)) => {
                bail!("--device names a wgpu adapter, and nothing in this run uses wgpu")
            }
            (false, None) => Err(String::new()),
        };
        let plan = Self {
            profile,
            jobs: jobs(&chosen, &backends, &adapter, &settings)?,
            adapter: adapter.ok(),
            adapter_was_named: args.device.is_some(),
            inputs,
            peer_versions: (args.inputs.peers.as_deref())
                .map(peer_versions)
                .transpose()?
                .unwrap_or_default(),
        };
        for jobs in plan.jobs_by_suite() {
            let sizes = jobs.iter().map(|job| job.settings.sizes.clone());
            (jobs[0].suite.check_inputs)(sizes.collect(), &plan.inputs)?;
        }
        Ok(plan)
    }

    /// Lets each suite write to disk or use the network, which a dry run leaves out.
    pub fn prepare(&mut self) -> Result<()> {
        let mut inputs = self.inputs.clone();
        for jobs in self.jobs_by_suite() {
            (jobs[0].suite.prepare)(&mut inputs)?;
        }
        self.inputs = inputs;
        Ok(())
    }

    fn jobs_by_suite(&self) -> impl Iterator<Item = &[Job]> {
        self.jobs.chunk_by(|a, b| a.suite.name == b.suite.name)
    }

    pub fn order(&self, job: &Job, scratch: PathBuf) -> Order {
        let adapter = self
            .adapter
            .as_ref()
            .filter(|_| job.backend == Some(Backend::Wgpu));
        Order {
            suite: job.suite.name.to_owned(),
            sizes: job.settings.sizes.clone(),
            backend: job.backend,
            adapter: adapter
                .filter(|_| self.adapter_was_named)
                .map(|adapter| adapter.label.clone()),
            software: adapter.is_some_and(|adapter| adapter.software),
            patience: job.settings.patience,
            scratch,
            inputs: self.inputs.clone(),
            finished_cases: Vec::new(),
        }
    }
}

fn flags_or<T>(
    flags: &[String],
    resolve: impl Fn(&str) -> Result<T>,
    configured: Vec<T>,
) -> Result<Vec<T>> {
    if flags.is_empty() {
        Ok(configured)
    } else {
        flags.iter().map(|name| resolve(name)).collect()
    }
}

fn jobs(
    suites: &[Entry],
    backends: &[Backend],
    adapter: &Result<Adapter, String>,
    settings: &Settings,
) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for &suite in suites {
        let backends = if suite.on_backends {
            backends.iter().copied().map(Some).collect()
        } else {
            vec![None]
        };
        for backend in backends {
            let adapter = (backend == Some(Backend::Wgpu)).then_some(adapter);
            let software = matches!(adapter, Some(Ok(Adapter { software: true, .. })));
            let mut settings = settings.of(&suite, Variant { backend, software })?;
            if let Some(Err(cause)) = adapter {
                settings.skip = Some(cause.clone());
            }
            if settings.skip.is_some() {
                settings.expected = Duration::ZERO;
            }
            jobs.push(Job {
                suite,
                backend,
                settings,
            });
        }
    }
    Ok(jobs)
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.suite.name)?;
        self.backend
            .map_or(Ok(()), |backend| write!(f, " on {backend}"))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "profile: {}", self.profile.name())?;
        if let Some(adapter) = &self.adapter {
            writeln!(f, "adapter: {adapter}")?;
        }
        for job in &self.jobs {
            if let Some(reason) = &job.settings.skip {
                writeln!(f, "\n{job} is skipped: {reason}")?;
                continue;
            }
            writeln!(
                f,
                "\n{job}, at most {} s a case",
                job.settings.time_limit.as_secs()
            )?;
            match job.settings.patience {
                Some(time) => writeln!(f, "  an unclear target gets {} s more", time.as_secs())?,
                None if self.profile == Profile::Full => writeln!(
                    f,
                    "  no target is judged, because the config changes its sizes"
                )?,
                None => {}
            }
            for (key, value) in &job.settings.sizes {
                writeln!(f, "  {key} = {value}")?;
            }
        }
        Ok(())
    }
}

/// What `--list` prints.
pub fn listing() -> String {
    let mut text = "Suites:\n".to_owned();
    for suite in suites::all() {
        text += &format!("  {:<18}{}\n", suite.name, suite.title);
    }
    let probe = probe::ask(None);
    text += "\nwgpu adapters:\n";
    for adapter in &probe.adapters {
        let is_default = probe
            .chosen
            .as_ref()
            .is_ok_and(|chosen| chosen.label == adapter.label);
        text += &format!(
            "  {adapter}{}\n",
            if is_default { ", the default" } else { "" }
        );
    }
    if let Err(cause) = &probe.chosen {
        text += &format!("  {cause}\n");
    }
    text
}
