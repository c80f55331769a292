//! One case of a suite: its alternation, its rows and its targets.

use std::cell::RefCell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Result, anyhow};
use firebox_measure::{Bench, BenchBuilder, Subject, Timings};
use firebox_report::{Finding, Measurement, Row, Target, Unit};

use super::{Context, FIREBOX, Goal, Peer};
use crate::protocol::{Event, send};

/// What a case records is kept only if it ends without an error, so a figure whose answer turns
/// out wrong never reaches a report.
pub struct Case<'a> {
    pub cx: &'a Context,
    pub name: &'a str,
    row: RefCell<Row>,
    recorded: RefCell<Vec<Event>>,
}

impl Context {
    /// Runs one case, whose name is unique in the suite. An error, a panic, a crash or a hang in it
    /// becomes a failed row, and the other cases still run. After a crash or a hang they run in a
    /// new process, where the cases that came before are passed over. `None` means failed or
    /// passed over.
    pub fn case<T>(&self, name: &str, measure: impl FnOnce(&Case) -> Result<T>) -> Option<T> {
        let repeated = self.begun.borrow().iter().any(|begun| begun == name);
        self.begun.borrow_mut().push(name.to_owned());
        if self.order.finished_cases.iter().any(|it| it == name) {
            return None;
        }
        send(&Event::CaseBegan(name.to_owned()));
        let case = Case {
            cx: self,
            name,
            row: RefCell::new(self.row(name, FIREBOX)),
            recorded: RefCell::default(),
        };
        let outcome = if repeated {
            Err(anyhow!("the suite has two cases of this name"))
        } else {
            catch_unwind(AssertUnwindSafe(|| measure(&case))).unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
                Err(anyhow!("panicked: {}", message.unwrap_or("no message")))
            })
        };
        let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if failure.is_none() {
            case.recorded.take().iter().for_each(send);
        }
        self.link.end_case(failure);
        outcome.ok()
    }
}

impl Case<'_> {
    /// Adds sizes, or a place in a sweep, to the rows that are made from here on.
    pub fn describe(&self, add: impl FnOnce(Row) -> Row) {
        let row = add(self.row(FIREBOX));
        *self.row.borrow_mut() = row;
    }

    pub fn row(&self, subject: &str) -> Row {
        self.row.borrow().subject(subject)
    }

    /// A harness for so many samples, which moves the progress bar. After a peer's turn it waits
    /// until the peer is asleep.
    pub fn bench(&self, samples: usize) -> BenchBuilder<'_> {
        let bench = Bench::builder().progress(|step| {
            self.cx.awake.settle();
            self.progress(step.done, step.total);
        });
        bench
            .samples(samples)
            .patience(self.cx.order.patience.unwrap_or(Duration::ZERO))
    }

    /// A [`Self::bench`] whose subjects take turns sample by sample, after one call to warm up.
    pub fn in_turns(&self, samples: usize) -> BenchBuilder<'_> {
        self.bench(samples).warmup(1).rounds(samples)
    }

    /// Times the subjects in alternation, and records nothing. One that fails is an error.
    pub fn measure<'s>(
        &self,
        bench: BenchBuilder,
        subjects: impl IntoIterator<Item = Subject<'s>>,
    ) -> Result<Timings> {
        all_right(bench.patience(Duration::ZERO).build()?.compare(subjects))
    }

    /// As [`Self::measure`], and records each subject's time. Where targets are judged, it samples
    /// on until the `goals` can be told or the job's patience ends. Subjects that can be called only
    /// so often need a bench without patience.
    pub fn compare<'s>(
        &self,
        bench: BenchBuilder,
        subjects: impl IntoIterator<Item = Subject<'s>>,
        goals: &[Goal],
    ) -> Result<Timings> {
        let are_told = |timings: &Timings| {
            let has_failed = timings.outcomes().iter().any(|it| it.result.is_err());
            has_failed || goals.iter().all(|goal| goal.is_told(timings))
        };
        let timings = match goals {
            [] => self.measure(bench, subjects)?,
            _ => all_right(bench.build()?.compare_until(subjects, are_told))?,
        };
        self.record_times(&timings, goals);
        Ok(timings)
    }

    /// Records each subject's time, and how the `goals` fare.
    pub fn record_times(&self, timings: &Timings, goals: &[Goal]) {
        self.record(timings.measurements(&self.row(FIREBOX)));
        goals.iter().for_each(|it| self.target(it.judge(timings)));
    }

    /// The peer or, after a skipped row for `subject` that says why, none.
    pub fn peer<'p>(&self, subject: &str, peer: &'p Result<Peer, &str>) -> Option<&'p Peer> {
        peer.as_ref()
            .inspect_err(|reason| self.skip(subject, reason))
            .ok()
    }

    /// Moves the progress bar. Call it outside timed spans.
    pub fn progress(&self, done: usize, total: usize) {
        self.cx.link.progress(done, total);
    }

    pub fn record(&self, measurements: impl IntoIterator<Item = Measurement>) {
        let events = measurements.into_iter().map(Box::new).map(Event::Measured);
        let events = Vec::from_iter(events);
        self.recorded.borrow_mut().extend(events);
    }

    /// Records a single figure.
    pub fn figure(&self, subject: &str, metric: &str, unit: Unit, value: f64) {
        self.record([self.row(subject).value(metric, unit, value)]);
    }

    /// Records a supporting figure, if there is one. It gets no chart and no speed-up.
    pub fn detail(&self, subject: &str, metric: &str, unit: Unit, value: impl Into<Option<f64>>) {
        let row = self.row(subject);
        self.record(value.into().map(|it| row.value(metric, unit, it).detail()));
    }

    /// Records each subject's rate, when one sample handles so many `items`.
    pub fn rates(&self, timings: &Timings, metric: &str, unit: Unit, items: usize) {
        for subject in timings.outcomes() {
            let rate = subject
                .result
                .as_ref()
                .ok()
                .map(|it| it.per_second(items as f64).value);
            self.detail(&subject.name, metric, unit.clone(), rate);
        }
    }

    pub fn skip(&self, subject: &str, reason: impl Display) {
        self.record([self.row(subject).skipped("time", reason)]);
    }

    /// Replaces all that was recorded with a skipped row, when it turns out to mean nothing.
    pub fn skip_all(&self, reason: impl Display) {
        self.recorded.take();
        self.skip(FIREBOX, reason);
    }

    /// Records a target of this case, in a job that judges targets.
    pub fn target(&self, target: Target) {
        let order = &self.cx.order;
        if order.patience.is_some() {
            let mut target = target.suite(&order.suite).case(self.name);
            target.backend = order.backend.map(|it| it.to_string());
            self.recorded
                .borrow_mut()
                .push(Event::Judged(Box::new(target)));
        }
    }

    /// Records one short sentence that was computed from the figures.
    pub fn finding(&self, text: impl Into<String>) {
        let mut finding = Finding::new(&self.cx.order.suite, text);
        finding.backend = self.cx.backend().map(|it| it.to_string());
        self.recorded.borrow_mut().push(Event::Found(finding));
    }
}

fn all_right(timings: Timings) -> Result<Timings> {
    for subject in timings.outcomes() {
        timings.timing(&subject.name)?;
    }
    Ok(timings)
}
