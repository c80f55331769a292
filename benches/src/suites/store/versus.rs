//! `store-vs-lmdb`: reads, writes and disk use beside LMDB and a plain file.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Result, ensure};
use firebox_measure::{Host, Subject, Timings};
use firebox_report::{Better, Row, Target, Unit};
use firebox_store::Store;
use heed::EnvFlags;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Deserialize;
use tempfile::TempDir;

use super::data::Data;
use super::page_cache;
use super::tables::{Lmdb, Plain, Table, folder_bytes};
use crate::suite::{Case, Context, Judge, Limits, Suite};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const WARMUP: usize = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VersusLmdb {
    sizes: Vec<Size>,
    reads: usize,
    writes: usize,
    cold_reads: usize,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Size {
    record_bytes: usize,
    records: usize,
    batch: usize,
}

impl Size {
    /// How many times faster than LMDB the store should read and write, at a size that has a target.
    fn target(self) -> Option<f64> {
        match self.record_bytes {
            bytes if bytes == 2 * KIB && self.records >= 1_000_000 => Some(2.0),
            bytes if bytes == 16 * KIB && self.payload() >= 1 << 30 => Some(1.0),
            bytes if bytes == 4 * MIB && self.payload() >= 1 << 30 => Some(0.85),
            _ => None,
        }
    }

    fn payload(self) -> usize {
        self.record_bytes * self.records
    }

    fn name(self) -> String {
        match self.record_bytes {
            bytes if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
            bytes if bytes.is_multiple_of(KIB) => format!("{} KiB", bytes / KIB),
            bytes => format!("{bytes} B"),
        }
    }

    fn row(self, case: &Case, subject: &str) -> Row {
        case.row(subject)
            .param("record_bytes", self.record_bytes)
            .param("records", self.records)
            .param("batch", self.batch)
    }
}

impl Suite for VersusLmdb {
    const NAME: &'static str = "store-vs-lmdb";
    const TITLE: &'static str = "The store beside LMDB";
    const ABOUT: &'static str = "Gathering random records into a batch, with a warm and a cold page \
        cache, and durably writing a batch. The store verifies every byte that it reads; LMDB and the \
        plain file verify nothing, and the plain file has no keys.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        let record_bytes = Vec::from_iter(self.sizes.iter().map(|size| size.record_bytes));
        limits
            .counts("sizes", &record_bytes, 4..=1 << 30)
            .count("reads", self.reads, 1..=100_000)
            .count("writes", self.writes, 1..=10_000)
            .count("cold_reads", self.cold_reads, 0..=1000);
        for size in &self.sizes {
            let written = size
                .batch
                .saturating_mul(self.writes.saturating_add(WARMUP));
            let advice = "needs a `record_bytes` that is a multiple of 4";
            limits
                .require("sizes", size.record_bytes.is_multiple_of(4), advice)
                .count("sizes.records", size.records, 1..=1_000_000_000)
                .count("sizes.batch", size.batch, 1..=1_000_000)
                .memory("sizes", &[4, size.batch, size.record_bytes])
                .disk(
                    "sizes",
                    &[4, size.records.saturating_add(written), size.record_bytes],
                );
        }
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &size in &self.sizes {
            let name = size.name();
            let fill = |case: &Case| self.fill(size, cx, case);
            let Some(filled) = cx.case(&format!("disk use, {name}"), fill) else {
                continue;
            };
            cx.case(&format!("read, {name}"), |case| self.read(&filled, case));
            cx.case(&format!("write, {name}"), |case| self.write(&filled, case));
            if self.cold_reads > 0 {
                cx.case(&format!("cold read, {name}"), |case| {
                    self.read_cold(&filled, case)
                });
            }
        }
        Ok(())
    }
}

/// Three folders with the same records.
struct Filled {
    size: Size,
    data: Data,
    /// The most payload that the folders will hold.
    room: usize,
    store: TempDir,
    lmdb: TempDir,
    plain: TempDir,
}

impl Filled {
    fn lmdb(&self, flags: EnvFlags) -> Result<Lmdb> {
        Lmdb::open(self.lmdb.path(), self.room, flags)
    }

    fn open(&self, lmdb_flags: EnvFlags) -> Result<[Box<dyn Table>; 3]> {
        Ok([
            Box::new(Store::open(&self.store)?),
            Box::new(self.lmdb(lmdb_flags)?),
            Box::new(Plain::open(self.plain.path())?),
        ])
    }

    fn record(&self, comparison: &Timings, case: &Case) {
        let size = self.size;
        case.record_all(comparison.measurements(&size.row(case, "firebox")));
        for outcome in comparison.outcomes() {
            if let Ok(timing) = &outcome.result {
                let rate = timing
                    .per_second((size.batch * size.record_bytes) as f64)
                    .value;
                let row = size.row(case, &outcome.name);
                case.record(row.value("throughput", Unit::BytesPerSecond, rate).detail());
            }
        }
    }
}

impl VersusLmdb {
    fn fill(&self, size: Size, cx: &Context, case: &Case) -> Result<Filled> {
        let filled = Filled {
            size,
            data: Data::new(size.record_bytes),
            room: (size.records + 2 * size.batch * (self.writes + WARMUP))
                * (size.record_bytes + 64),
            store: cx.scratch()?,
            lmdb: cx.scratch()?,
            plain: cx.scratch()?,
        };
        let mut tables = filled.open(EnvFlags::empty())?;
        for ids in filled.data.pieces(0..size.records) {
            case.progress(ids.start, size.records);
            let batch = filled.data.batch(ids);
            tables
                .iter_mut()
                .try_for_each(|table| table.write(&batch))?;
        }
        drop(tables);

        let overhead = |bytes: u64| bytes as f64 / size.payload() as f64;
        let ours = overhead(folder_bytes(filled.store.path())?);
        let theirs = overhead(filled.lmdb(EnvFlags::empty())?.bytes());
        for (subject, overhead) in [("firebox", ours), ("lmdb", theirs)] {
            let row = size.row(case, subject);
            let row = row.value("bytes on disk ÷ payload", Unit::Ratio, overhead);
            case.record(row.better(Better::Lower).detail());
        }
        if size.record_bytes == 2 * KIB && size.target().is_some() {
            let target = Target::at_most("disk-overhead", 1.06);
            case.target(target.description("Bytes on disk ÷ payload").value(ours));
        }
        Ok(filled)
    }

    fn read(&self, filled: &Filled, case: &Case) -> Result<()> {
        let (size, data) = (filled.size, &filled.data);
        let mut subjects = Vec::new();
        for (seed, (name, mut table)) in (0..).zip(
            ["firebox", "lmdb", "mmap"]
                .into_iter()
                .zip(filled.open(EnvFlags::empty())?),
        ) {
            table.check(data, 0..size.records)?;
            let (mut batch, mut rng) = (data.batch(0..size.batch), StdRng::seed_from_u64(seed));
            subjects.push(Subject::staged(name, Host, move |span| {
                data.aim_at_random(&mut batch, size.batch, size.records, &mut rng);
                span.time(|| table.read(&mut batch))??;
                data.check(&batch)
            }));
        }
        let bench = case.bench().warmup(WARMUP).samples(self.reads).build()?;
        let comparison = bench.compare(subjects);
        filled.record(&comparison, case);
        if let Some(threshold) = size.target() {
            let target = Target::at_least("read-vs-lmdb", threshold);
            let target = target.description("LMDB's time to gather a batch ÷ ours");
            case.target(target.judge(comparison.ratio("lmdb", "firebox")));
            let target = Target::at_least("read-vs-mmap", 0.6);
            let target = target.description("A keyless gather from a bare mapping ÷ ours");
            case.target(target.judge(comparison.ratio("mmap", "firebox")));
        }
        Ok(())
    }

    /// Whether LMDB writes faster through a writable map depends on the size and the machine, so it
    /// runs both ways, and the one that is better for it counts.
    fn write(&self, filled: &Filled, case: &Case) -> Result<()> {
        let size = filled.size;
        let second_start = size.records + size.batch * (self.writes + WARMUP);
        let calls = self.compare_writes(filled, size.records, EnvFlags::empty(), case)?;
        let map = self.compare_writes(filled, second_start, EnvFlags::WRITE_MAP, case)?;
        let lead = |comparison: &Timings| comparison.ratio("lmdb", "firebox");
        let (comparison, way) = if lead(&map)?.value < lead(&calls)?.value {
            (map, "a writable map")
        } else {
            (calls, "write calls")
        };
        filled.record(&comparison, case);
        if let Some(threshold) = size.target() {
            let target = Target::at_least("write-vs-lmdb", threshold).description(format!(
                "LMDB's time to write a batch durably, at its best (with {way}) ÷ ours"
            ));
            case.target(target.judge(lead(&comparison)));
        }
        Ok(())
    }

    /// Times batches of the records from `first` on, and reads them back from the reopened files.
    fn compare_writes(
        &self,
        filled: &Filled,
        first: usize,
        flags: EnvFlags,
        case: &Case,
    ) -> Result<Timings> {
        let (size, data) = (filled.size, &filled.data);
        let mut tables = filled.open(flags)?;
        let names = ["firebox", "lmdb", "append"];
        let subjects = names.into_iter().zip(&mut tables).map(|(name, table)| {
            Subject::staged(name, Host, move |span| {
                let start = first + span.call() * size.batch;
                let batch = data.batch(start..start + size.batch);
                span.time(|| table.write(&batch))?
            })
        });
        let bench = case.bench().warmup(WARMUP).samples(self.writes).build()?;
        let comparison = bench.compare(subjects);
        drop(tables);

        let written = first..first + size.batch * (self.writes + WARMUP);
        for (name, mut table) in names.into_iter().zip(filled.open(flags)?) {
            comparison.timing(name)?;
            table.check(data, written.clone())?;
        }
        Ok(comparison)
    }

    fn read_cold(&self, filled: &Filled, case: &Case) -> Result<()> {
        type Open<'a> = &'a dyn Fn() -> Result<Box<dyn Table>>;
        let (size, data) = (filled.size, &filled.data);
        let (store, lmdb, plain) = (filled.store.path(), filled.lmdb.path(), filled.plain.path());
        let tables: [(&str, &Path, Open); 4] = [
            ("firebox", store, &|| Ok(Box::new(Store::open(store)?))),
            ("lmdb", lmdb, &|| {
                Ok(Box::new(filled.lmdb(EnvFlags::empty())?))
            }),
            ("lmdb-no-readahead", lmdb, &|| {
                Ok(Box::new(filled.lmdb(EnvFlags::NO_READ_AHEAD)?))
            }),
            ("mmap", plain, &|| Ok(Box::new(Plain::open(plain)?))),
        ];
        let was_warm = &Cell::new(false);
        let subjects = (0..).zip(tables).map(|(seed, (name, folder, open))| {
            let (mut batch, mut rng) = (data.batch(0..size.batch), StdRng::seed_from_u64(seed));
            Subject::staged(name, Host, move |span| {
                data.aim_at_random(&mut batch, size.batch, size.records, &mut rng);
                page_cache::evict(folder)?;
                let before = page_cache::bytes_from_disk();
                let mut table = open()?;
                let misses = span.time(|| table.read(&mut batch))??;
                was_warm.set(was_warm.get() || page_cache::bytes_from_disk() == before);
                ensure!(misses == 0, "{misses} records are missing");
                data.check(&batch)
            })
        });
        let bench = case.bench().warmup(0).samples(self.cold_reads).build()?;
        let comparison = bench.compare(subjects);
        if was_warm.get() {
            let reason =
                "no read reached a disk: this needs Linux, and an output folder on a local disk";
            case.record(size.row(case, "firebox").skipped("time", reason));
        } else {
            filled.record(&comparison, case);
        }
        Ok(())
    }
}
