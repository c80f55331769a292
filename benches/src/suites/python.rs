//! `python`: the package `firebox` beside its peers, all timed by `peers/python_stores.py`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::suite::prelude::*;

const SCRIPT: &str = include_str!("../../peers/python_stores.py");
const WARMUP: usize = 2;
const LMDB: &[&str] = &["lmdb", "lmdb-getmulti", "lmdb-writemap"];
const READ: Goal = Goal::speedup(
    "py-read-vs-lmdb",
    LMDB,
    "py-lmdb's time to gather a batch ÷ ours",
);
const MEMMAP: Goal = Goal::speedup(
    "py-read-vs-memmap",
    &["numpy"],
    "A NumPy memmap's time, with no keys and no checksums ÷ ours",
);
const WRITE: Goal = Goal::speedup(
    "py-write-vs-lmdb",
    LMDB,
    "py-lmdb's time to write a batch durably ÷ ours",
);
const EPOCH: Goal = Goal::speedup(
    "py-epoch-vs-datasets",
    &["datasets", "datasets-batch-sampler"],
    "A shuffled DataLoader epoch over Hugging Face Datasets ÷ ours",
);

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

#[derive(Deserialize)]
struct Ready {
    subjects: Vec<String>,
    versions: BTreeMap<String, String>,
    /// Why a package could not be imported.
    missing: BTreeMap<String, String>,
}

impl Suite for Python {
    const NAME: &str = "python";
    const TITLE: &str = "The Python package";
    const ABOUT: &str = "From Python: gathering a shuffled batch, writing one durably, and a \
        shuffled DataLoader epoch, beside LMDB, a NumPy memmap and Hugging Face Datasets. Only the \
        store verifies what it reads.";
    const ON_BACKENDS: bool = false;

    const PARAMS: &[&str] = &["width", "batch"];

    fn limit(&self, limits: &mut Limits) {
        // Beyond this, `f32` cannot hold a row's id plus a column's number exactly.
        const MOST_RECORDS: usize = 8_000_000;
        let written = self
            .batch
            .saturating_mul(self.writes.saturating_add(WARMUP));
        let advice = "batches, and two to warm up, must not be more rows than `records`";
        limits
            .count("batch", self.batch, 1..=16_384)
            .count("records", self.records, 1..=MOST_RECORDS)
            .count("epoch_records", self.epoch_records, 1..=MOST_RECORDS)
            .require("writes", written <= self.records, advice)
            .memory("epoch_records", &[8, self.epoch_records, self.width])
            .disk("records", &[32, self.records, self.width]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for (job, records, samples, goals) in [
            (
                "read",
                self.records,
                self.reads,
                &[READ.of(2.0), MEMMAP.of(0.6)][..],
            ),
            ("write", self.records, self.writes, &[WRITE.of(3.0)]),
            ("epoch", self.epoch_records, self.epochs, &[EPOCH.of(5.0)]),
        ] {
            cx.case(job, |case| self.measure(case, records, samples, goals));
        }
        Ok(())
    }
}

impl Python {
    fn measure(&self, case: &Case, records: usize, samples: usize, goals: &[Goal]) -> Result<()> {
        let (folder, peer) = (case.cx.scratch()?, case.cx.peer(SCRIPT)?);
        let Some(peer) = case.peer(FIREBOX, &peer) else {
            return Ok(());
        };
        let ready: Ready = peer.ask(&json!({"do": case.name, "sizes": {
        "folder": folder.path(), "records": records, "width": self.width, "batch": self.batch,
        }}))?;
        case.describe(|row| {
            row.param("records", records)
                .param("packages", &ready.versions)
        });
        for (package, cause) in &ready.missing {
            let source = if package == FIREBOX {
                "this checkout"
            } else {
                package
            };
            case.skip(
                package,
                format!("{cause}; pip install {source} into the Python of --peers"),
            );
        }
        let subjects = ready.subjects.iter().map(|name| {
            let request = json!({"do": "time", "subject": name});
            Subject::staged(name, Host, move |span| peer.time(span, &request))
        });
        let bench = match case.name {
            // The script has run each subject's first epoch, to check it.
            "epoch" => case.bench(samples).warmup(0),
            // There are only so many new ids between the stored ones.
            "write" => case.bench(samples).warmup(WARMUP).patience(Duration::ZERO),
            _ => case.bench(samples).warmup(WARMUP),
        };
        let _ = case.compare(bench, subjects, goals)?;
        peer.ask(&json!({"do": "finish"}))
    }
}
