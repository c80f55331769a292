//! Where and how a run was made.

use super::View;
use crate::{Results, Unit};

pub(in crate::render) struct Provenance<'a> {
    /// Names the run, if several were merged.
    pub heading: Option<String>,
    pub facts: Vec<(String, String)>,
    pub command: Option<&'a str>,
}

impl View<'_> {
    /// The line under the title.
    pub fn byline(&self) -> String {
        let results = self.results;
        let parts = [
            Some(results.system.processor()),
            (results.system.burn.as_ref()).map(|version| format!("Burn {version}")),
            (!results.profile.is_empty()).then(|| format!("profile {}", results.profile)),
            results.date.clone(),
            (!results.merged.is_empty())
                .then(|| format!("first of {} runs", results.runs().count())),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    pub fn provenance(&self) -> Vec<Provenance<'_>> {
        let several = !self.results.merged.is_empty();
        let runs = self.results.runs().zip(1..);
        let runs = runs.map(|(run, number)| Provenance {
            heading: several.then(|| format!("Run {number}")),
            facts: facts(run),
            command: run.command.as_deref(),
        });
        runs.collect()
    }
}

/// Machine, adapters, versions, commit and date, by name. What is not known is left out.
pub(in crate::render) fn facts(run: &Results) -> Vec<(String, String)> {
    let system = &run.system;
    let memory = system.memory_bytes.map(|b| Unit::Bytes.format(b as f64));
    let machine = [
        Some(system.processor()),
        memory,
        system.os.clone(),
        system.arch.clone(),
    ];
    let machine: Vec<_> = machine.into_iter().flatten().collect();
    let mut facts = vec![("Machine".into(), machine.join(", "))];
    for backend in &run.backends {
        let driver = backend.driver.as_ref().map(|driver| format!("; {driver}"));
        let device = backend.adapter() + &driver.unwrap_or_default();
        facts.push((format!("Backend {}", backend.name), device));
    }
    let burn = system.burn.iter().map(|version| format!("Burn {version}"));
    let others = system.versions.iter().map(|(n, v)| format!("{n} {v}"));
    let rest = [
        (
            "Versions",
            burn.chain(others).collect::<Vec<_>>().join(", "),
        ),
        ("Features", system.features.join(", ")),
        ("Profile", run.profile.clone()),
        ("Commit", run.commit.clone().unwrap_or_default()),
        ("Date", run.date.clone().unwrap_or_default()),
    ];
    facts.extend(rest.map(|(name, text)| (name.into(), text)));
    facts.retain(|(_, text)| !text.is_empty());
    facts
}
