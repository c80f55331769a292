use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Highlight, Measurement, RowId, Status, Target};

/// The version of the results file that this crate writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// Everything that one run measured. Every report is rendered from this alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    format: u32,
    /// The report's heading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The named set of sizes that ran.
    #[serde(default)]
    pub profile: String,
    /// False while a run is under way, and so in what an interrupted run leaves.
    #[serde(default = "yes")]
    pub complete: bool,
    /// When the run began, in RFC 3339 form.
    pub date: Option<String>,
    /// The commit of the code that was measured.
    pub commit: Option<String>,
    /// The command that reproduces the run.
    pub command: Option<String>,
    /// The machine and the software on it.
    #[serde(default)]
    pub system: System,
    /// The backends that ran.
    #[serde(default)]
    pub backends: Vec<Backend>,
    /// Titles and descriptions of suites; a suite needs no entry.
    #[serde(default)]
    pub suites: Vec<Suite>,
    /// The rows, in the order that reports show them.
    pub measurements: Vec<Measurement>,
    /// The targets that the run was judged by.
    #[serde(default)]
    pub targets: Vec<Target>,
    /// The comparisons that open the report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub highlights: Vec<Highlight>,
    /// The ids of targets whose ranges follow those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headlines: Vec<String>,
    /// What the suites concluded from their figures.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// The provenance of the runs that were [merged](Results::merge) in, without their rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<Results>,
}

fn yes() -> bool {
    true
}

impl Results {
    /// Results without rows, marked complete.
    pub fn new(profile: impl Into<String>, system: System) -> Self {
        Self {
            format: FORMAT,
            title: None,
            profile: profile.into(),
            complete: true,
            date: None,
            commit: None,
            command: None,
            system,
            backends: Vec::new(),
            suites: Vec::new(),
            measurements: Vec::new(),
            targets: Vec::new(),
            highlights: Vec::new(),
            headlines: Vec::new(),
            findings: Vec::new(),
            merged: Vec::new(),
        }
    }

    /// The backend of that name.
    pub fn backend(&self, name: &str) -> Option<&Backend> {
        self.backends.iter().find(|backend| backend.name == name)
    }

    /// A backend's name as reports show it, which says so if its adapter is a software one.
    pub fn backend_label(&self, name: &str) -> String {
        match self.backend(name) {
            Some(backend) if backend.software => format!("{name} (software)"),
            _ => name.into(),
        }
    }

    /// The rows that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Measurement> {
        let rows = self.measurements.iter();
        rows.filter(|row| row.status == Status::Failed)
    }

    /// The identity of each row that repeats an earlier one. A sound run has none.
    pub fn duplicates(&self) -> Vec<RowId<'_>> {
        let mut seen = HashSet::new();
        let ids = self.measurements.iter().map(Measurement::id);
        ids.filter(|id| !seen.insert(*id)).collect()
    }
}

/// The machine and the software on it. What is not known is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct System {
    /// The processor's model.
    pub cpu: String,
    /// The hardware threads that the run could use.
    pub threads: usize,
    /// The installed memory.
    pub memory_bytes: Option<u64>,
    /// The operating system and its version.
    pub os: Option<String>,
    /// The processor's architecture.
    pub arch: Option<String>,
    /// Burn's version.
    pub burn: Option<String>,
    /// Other versions by name: the compiler, Firebox, the peers.
    pub versions: BTreeMap<String, String>,
    /// Build features and instruction sets that bear on speed.
    pub features: Vec<String>,
}

impl System {
    /// A machine of which only the processor is known; the other fields can be assigned.
    pub fn new(cpu: impl Into<String>, threads: usize) -> Self {
        Self {
            cpu: cpu.into(),
            threads,
            ..Self::default()
        }
    }

    pub(crate) fn is_same_machine(&self, other: &Self) -> bool {
        (&self.cpu, self.threads) == (&other.cpu, other.threads)
    }

    pub(crate) fn processor(&self) -> String {
        let cpu = Some(self.cpu.as_str()).filter(|cpu| !cpu.is_empty());
        let cpu = cpu.unwrap_or("an unknown processor");
        match self.threads {
            0 => cpu.into(),
            1 => format!("{cpu}, 1 thread"),
            threads => format!("{cpu}, {threads} threads"),
        }
    }
}

/// A backend and the device that it ran on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backend {
    /// The name that rows refer to.
    pub name: String,
    /// The processor or adapter.
    #[serde(default)]
    pub device: String,
    /// Whether the adapter is emulated on the CPU, so that its figures say nothing about a GPU.
    #[serde(default)]
    pub software: bool,
    /// The graphics API and driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
}

impl Backend {
    /// A backend on real hardware.
    pub fn new(name: impl Into<String>, device: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            device: device.into(),
            software: false,
            driver: None,
        }
    }

    /// Sets whether the adapter is emulated on the CPU.
    #[must_use]
    pub fn software(mut self, software: bool) -> Self {
        self.software = software;
        self
    }

    /// Names the graphics API and driver.
    #[must_use]
    pub fn driver(mut self, driver: impl Into<String>) -> Self {
        self.driver = Some(driver.into());
        self
    }

    pub(crate) fn is_same_device(&self, other: &Self) -> bool {
        (&self.device, self.software) == (&other.device, other.software)
    }

    pub(crate) fn adapter(&self) -> String {
        let kind = if self.software {
            ", a software adapter"
        } else {
            ""
        };
        format!("{}{kind}", self.device)
    }
}

/// How a report introduces a suite.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suite {
    /// The name that rows refer to.
    pub name: String,
    /// The section's heading.
    pub title: String,
    /// What the suite measures, in a sentence or two.
    #[serde(default)]
    pub description: String,
}

impl Suite {
    /// A suite's name, heading and description.
    pub fn new(
        name: impl Into<String>,
        title: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            description: description.into(),
        }
    }
}

/// A sentence that a suite computed from its figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The suite.
    pub suite: String,
    /// The backend, if it is about one.
    pub backend: Option<String>,
    /// The sentence, in plain text.
    pub text: String,
}

impl Finding {
    /// A finding about no particular backend.
    pub fn new(suite: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            suite: suite.into(),
            backend: None,
            text: text.into(),
        }
    }

    /// Names the backend. Reports show it beside the sentence.
    #[must_use]
    pub fn backend(mut self, backend: impl Into<String>) -> Self {
        self.backend = Some(backend.into());
        self
    }
}
