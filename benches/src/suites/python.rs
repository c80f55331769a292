//! `python`: the package `firebox` beside its peers, all timed by `peers/python_stores.py`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use firebox_measure::{Host, Subject, Timings};
use firebox_report::Target;
use firebox_stats::Estimate;
use serde::Deserialize;
use serde_json::json;

use crate::suite::{Case, Context, Judge, Limits, NO_PEERS, Suite};

const OURS: &str = "firebox";
const WARMUP: usize = 2;
/// The rows of 2 KiB and the batches that the targets name.
const TARGET_WIDTH: usize = 512;
const TARGET_BATCH: usize = 256;
/// Fewer rows than this would be read from a processor's cache.
const TARGET_RECORDS: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Python {
    width: usize,
    batch: usize,
    records: usize,
    epoch_records: usize,
    reads: usize,
    writes: usize,
    epochs: usize,
}

/// A package whose subjects' names start with its own. The fastest of them counts.
struct Rival {
    package: &'static str,
    target: &'static str,
    threshold: f64,
    description: &'static str,
}

const READ: &[Rival] = &[
    Rival {
        package: "lmdb",
        target: "py-read-vs-lmdb",
        threshold: 2.0,
        description: "py-lmdb's time to gather a batch ÷ ours",
    },
    Rival {
        package: "numpy",
        target: "py-read-vs-memmap",
        threshold: 0.6,
        description: "A NumPy memmap's time, with no keys and no checksums ÷ ours",
    },
];
const WRITE: &[Rival] = &[Rival {
    package: "lmdb",
    target: "py-write-vs-lmdb",
    threshold: 3.0,
    description: "py-lmdb's time to write a batch durably ÷ ours",
}];
const EPOCH: &[Rival] = &[Rival {
    package: "datasets",
    target: "py-epoch-vs-datasets",
    threshold: 5.0,
    description: "A shuffled DataLoader epoch over Hugging Face Datasets ÷ ours",
}];

#[derive(Deserialize)]
struct Ready {
    subjects: Vec<String>,
    versions: BTreeMap<String, String>,
    /// Why a package could not be imported.
    missing: BTreeMap<String, String>,
}

impl Suite for Python {
    const NAME: &'static str = "python";
    const TITLE: &'static str = "The Python package";
    const ABOUT: &'static str = "From Python: gathering a shuffled batch, writing one durably, and a \
        shuffled DataLoader epoch, beside LMDB, a NumPy memmap and Hugging Face Datasets. Only the \
        store verifies what it reads.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        // Beyond this, `f32` cannot hold a row's id plus a column's number exactly.
        const MOST_RECORDS: usize = 8_000_000;
        let written = self
            .batch
            .saturating_mul(self.writes.saturating_add(WARMUP));
        let advice = "batches, and two to warm up, must not be more rows than `records`";
        limits
            .count("width", self.width, 1..=65_536)
            .count("batch", self.batch, 1..=16_384)
            .count("records", self.records, 1..=MOST_RECORDS)
            .count("epoch_records", self.epoch_records, 1..=MOST_RECORDS)
            .count("reads", self.reads, 1..=100_000)
            .count("writes", self.writes, 1..=10_000)
            .count("epochs", self.epochs, 1..=1000)
            .require("writes", written <= self.records, advice)
            .memory("epoch_records", &[8, self.epoch_records, self.width])
            .disk("records", &[32, self.records, self.width]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for (job, records, samples, rivals) in [
            ("read", self.records, self.reads, READ),
            ("write", self.records, self.writes, WRITE),
            ("epoch", self.epoch_records, self.epochs, EPOCH),
        ] {
            cx.case(job, |case| {
                let measured = self.measure(cx, case, job, records, samples)?;
                self.report(case, records, rivals, measured)
            });
        }
        Ok(())
    }
}

impl Python {
    /// `None` without a Python.
    fn measure(
        &self,
        cx: &Context,
        case: &Case,
        job: &str,
        records: usize,
        samples: usize,
    ) -> Result<Option<(Ready, Timings)>> {
        let folder = cx.scratch()?;
        let Some(mut peer) = cx.peer(include_str!("../../peers/python_stores.py"))? else {
            return Ok(None);
        };
        let ready: Ready = peer.ask(&json!({"do": job, "sizes": {
            "folder": folder.path(), "records": records, "width": self.width, "batch": self.batch,
        }}))?;
        let peer = &RefCell::new(peer);
        let subjects = ready.subjects.iter().map(|name| {
            Subject::staged(name, Host, move |span| {
                let request = json!({"do": "time", "subject": name});
                span.record(Duration::from_nanos(peer.borrow_mut().ask(&request)?));
                anyhow::Ok(())
            })
        });
        // The script has run each subject's first epoch, to check it.
        let warmup = if job == "epoch" { 0 } else { WARMUP };
        let bench = case.bench().warmup(warmup).samples(samples).build()?;
        let comparison = bench.compare(subjects);
        for name in &ready.subjects {
            comparison.timing(name)?;
        }
        peer.borrow_mut().ask::<()>(&json!({"do": "finish"}))?;
        Ok(Some((ready, comparison)))
    }

    fn report(
        &self,
        case: &Case,
        records: usize,
        rivals: &[Rival],
        measured: Option<(Ready, Timings)>,
    ) -> Result<()> {
        let row = case.row(OURS).param("records", records);
        let row = row.param("width", self.width).param("batch", self.batch);
        let why_not = |package: &str| match &measured {
            None => Some(NO_PEERS.to_owned()),
            Some((ready, _)) => ready.missing.get(package).map(|cause| {
                let source = if package == OURS {
                    "this checkout"
                } else {
                    package
                };
                format!("{cause}; pip install {source} into the Python of --peers")
            }),
        };
        for package in rivals.iter().map(|rival| rival.package).chain([OURS]) {
            if let Some(reason) = why_not(package) {
                case.record(row.subject(package).skipped("time", reason));
            }
        }
        if let Some((ready, comparison)) = &measured {
            let versions = ready
                .versions
                .iter()
                .map(|(name, it)| format!("{name} {it}"));
            let versions = Vec::from_iter(versions).join(", ");
            let rows = comparison.measurements(&row).into_iter();
            case.record_all(rows.map(|row| row.param("packages", &versions)));
        }
        if (self.width, self.batch) != (TARGET_WIDTH, TARGET_BATCH) || records < TARGET_RECORDS {
            return Ok(());
        }
        for rival in rivals {
            let target = Target::at_least(rival.target, rival.threshold);
            let target = target.description(rival.description);
            case.target(
                match (why_not(OURS).or(why_not(rival.package)), &measured) {
                    (None, Some((_, comparison))) => target.judge(lead(comparison, rival.package)),
                    (reason, _) => target.unjudged(reason.unwrap_or_default()),
                },
            );
        }
        Ok(())
    }
}

/// The time of a package's fastest subject ÷ ours.
fn lead(comparison: &Timings, package: &str) -> Result<Estimate> {
    let mut least = comparison.ratio(package, OURS)?;
    for outcome in comparison.outcomes() {
        if outcome.name.starts_with(package) {
            let ratio = comparison.ratio(&outcome.name, OURS)?;
            least = if ratio.value < least.value {
                ratio
            } else {
                least
            };
        }
    }
    Ok(least)
}
