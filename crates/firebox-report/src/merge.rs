//! Several runs as one.

use std::{collections::HashSet, mem::take};

use crate::{Measurement, Results};

impl Results {
    /// Adds another run's rows, targets, findings and provenance. Nothing is dropped or averaged.
    ///
    /// A suite is kept apart as `name (run 2)` if it repeats a row that is already here, or if it
    /// was measured on another processor, so that no ratio is formed between two machines. A
    /// backend whose name is taken by another device is renamed in the same way.
    pub fn merge(&mut self, mut other: Results) {
        let suffix = format!(" (run {})", self.merged.len() + 2);
        let same_machine = self.system.is_same_machine(&other.system);
        for backend in other.backends.clone() {
            let known = self.backend(&backend.name);
            if known.is_some_and(|known| !known.is_same_device(&backend)) {
                other.rename_backend(&backend.name, &(backend.name.clone() + &suffix));
            }
        }
        let taken: HashSet<_> = self.measurements.iter().map(Measurement::id).collect();
        let apart: HashSet<String> = (other.measurements.iter())
            .filter(|row| !same_machine || taken.contains(&row.id()))
            .map(|row| row.suite.clone())
            .collect();
        other.set_apart(&apart, &suffix);

        for backend in &other.backends {
            if self.backend(&backend.name).is_none() {
                self.backends.push(backend.clone());
            }
        }
        for suite in take(&mut other.suites) {
            if self.suites.iter().all(|known| known.name != suite.name) {
                self.suites.push(suite);
            }
        }
        for highlight in take(&mut other.highlights) {
            if !self.highlights.contains(&highlight) {
                self.highlights.push(highlight);
            }
        }
        for id in take(&mut other.headlines) {
            if !self.headlines.contains(&id) {
                self.headlines.push(id);
            }
        }
        self.measurements.append(&mut other.measurements);
        self.targets.append(&mut other.targets);
        self.findings.append(&mut other.findings);
        self.complete &= other.complete;
        let further = take(&mut other.merged);
        self.merged.push(other);
        self.merged.extend(further);
    }

    /// This run, then those that were merged into it.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &Results> {
        std::iter::once(self).chain(&self.merged)
    }

    fn rename_backend(&mut self, old: &str, new: &str) {
        let names = (self.backends.iter_mut().map(|backend| &mut backend.name))
            .chain(self.measurements.iter_mut().flat_map(|r| &mut r.backend))
            .chain(self.targets.iter_mut().flat_map(|t| &mut t.backend))
            .chain(self.findings.iter_mut().flat_map(|f| &mut f.backend));
        for name in names.filter(|name| *name == old) {
            *name = new.into();
        }
    }

    fn set_apart(&mut self, suites: &HashSet<String>, suffix: &str) {
        for suite in self.suites.iter_mut().filter(|s| suites.contains(&s.name)) {
            suite.title += suffix;
            suite.name += suffix;
        }
        let names = (self.measurements.iter_mut().map(|row| &mut row.suite))
            .chain(self.targets.iter_mut().flat_map(|target| &mut target.suite))
            .chain(self.findings.iter_mut().map(|finding| &mut finding.suite));
        for name in names.filter(|name| suites.contains(*name)) {
            *name += suffix;
        }
    }
}
