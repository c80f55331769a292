//! `store-vs-lmdb`: reads, writes and disk use beside LMDB and a plain file.

use std::cell::Cell;
use std::path::Path;

use firebox_measure::BenchBuilder;
use firebox_store::Store;
use heed::EnvFlags;
use tempfile::TempDir;

use super::data::Data;
use super::page_cache;
use super::tables::{Lmdb, Plain, Table, folder_bytes};
use crate::suite::prelude::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const WARMUP: usize = 2;
const LMDB: &str = "lmdb";
const READ: Goal = Goal::speedup(
    "read-vs-lmdb",
    &[LMDB],
    "LMDB's time to gather a batch ÷ ours",
);
const MMAP: Goal = Goal::speedup(
    "read-vs-mmap",
    &["mmap"],
    "A keyless gather from a bare mapping ÷ ours",
);
const WRITE: Goal = Goal::speedup(
    "write-vs-lmdb",
    &[LMDB],
    "LMDB's time to write a batch durably, at its best ÷ ours",
);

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
    /// How many times faster than LMDB the store should read and write.
    fn threshold(self) -> f64 {
        match self.record_bytes / KIB {
            ..=2 => 2.0,
            3..=16 => 1.0,
            _ => 0.85,
        }
    }

    fn name(self) -> String {
        match self.record_bytes {
            bytes if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
            bytes if bytes.is_multiple_of(KIB) => format!("{} KiB", bytes / KIB),
            bytes => format!("{bytes} B"),
        }
    }
}

impl Suite for VersusLmdb {
    const NAME: &str = "store-vs-lmdb";
    const TITLE: &str = "The store beside LMDB";
    const ABOUT: &str = "Gathering random records into a batch, with a warm and a cold page \
        cache, and durably writing a batch. The store verifies every byte that it reads; LMDB and the \
        plain file verify nothing, and the plain file has no keys.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = &[];

    fn limit(&self, limits: &mut Limits) {
        let record_bytes = Vec::from_iter(self.sizes.iter().map(|size| size.record_bytes));
        limits.counts("sizes", &record_bytes, 4..=1 << 30).count(
            "cold_reads",
            self.cold_reads,
            0..=1000,
        );
        for size in &self.sizes {
            let written = size
                .batch
                .saturating_mul(self.writes.saturating_add(WARMUP));
            let records = size.records.saturating_add(written);
            let advice = "needs a `record_bytes` that is a multiple of 4";
            limits
                .require("sizes", size.record_bytes.is_multiple_of(4), advice)
                .count("sizes.records", size.records, 1..=1_000_000_000)
                .count("sizes.batch", size.batch, 1..=1_000_000)
                .memory("sizes", &[4, size.batch, size.record_bytes])
                .disk("sizes", &[4, records, size.record_bytes]);
        }
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &size in &self.sizes {
            let name = |what: &str| format!("{what}, {}", size.name());
            let Some(filled) = cx.case(&name("disk use"), |case| self.fill(case, size)) else {
                continue;
            };
            cx.case(&name("read"), |case| self.read(case, &filled));
            cx.case(&name("write"), |case| self.write(case, &filled));
            if self.cold_reads > 0 {
                cx.case(&name("cold read"), |case| self.read_cold(case, &filled));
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

    fn describe(&self, case: &Case) {
        let Size {
            record_bytes,
            records,
            batch,
        } = self.size;
        case.describe(|row| row.param("record_bytes", record_bytes));
        case.describe(|row| row.param("records", records).param("batch", batch));
    }

    fn compare(
        &self,
        case: &Case,
        bench: BenchBuilder,
        subjects: Vec<Subject>,
        goals: &[Goal],
    ) -> Result<()> {
        self.describe(case);
        let timings = case.compare(bench, subjects, goals)?;
        let bytes = self.size.batch * self.size.record_bytes;
        case.rates(&timings, "throughput", Unit::BytesPerSecond, bytes);
        Ok(())
    }
}

impl VersusLmdb {
    fn fill(&self, case: &Case, size: Size) -> Result<Filled> {
        let records = size.records + 2 * size.batch * (self.writes + WARMUP);
        let filled = Filled {
            size,
            data: Data::new(size.record_bytes),
            room: records * (size.record_bytes + 64),
            store: case.cx.scratch()?,
            lmdb: case.cx.scratch()?,
            plain: case.cx.scratch()?,
        };
        let mut tables = filled.open(EnvFlags::empty())?;
        for ids in filled.data.pieces(0..size.records) {
            case.progress(ids.start, size.records);
            let batch = filled.data.batch(ids);
            tables.iter_mut().try_for_each(|it| it.write(&batch))?;
        }
        drop(tables);

        let overhead = |bytes: u64| bytes as f64 / (size.record_bytes * size.records) as f64;
        let ours = overhead(folder_bytes(filled.store.path())?);
        let theirs = overhead(filled.lmdb(EnvFlags::empty())?.bytes());
        filled.describe(case);
        case.detail(FIREBOX, "bytes on disk ÷ payload", Unit::Ratio, ours);
        case.detail(LMDB, "bytes on disk ÷ payload", Unit::Ratio, theirs);
        if size.record_bytes == 2 * KIB {
            let target = Target::at_most("disk-overhead", 1.06);
            case.target(target.description("Bytes on disk ÷ payload").value(ours));
        }
        Ok(filled)
    }

    fn read(&self, case: &Case, filled: &Filled) -> Result<()> {
        let (size, data, mut subjects) = (filled.size, &filled.data, Vec::new());
        let tables = filled.open(EnvFlags::empty())?;
        for (name, mut table) in [FIREBOX, LMDB, "mmap"].into_iter().zip(tables) {
            table.check(data, 0..size.records)?;
            subjects.push(data.random_reads(
                name,
                [size.batch, size.records],
                move |span, batch| span.time(|| table.read(batch))?,
            ));
        }
        let goals = [READ.of(size.threshold()), MMAP.of(0.6)];
        filled.compare(
            case,
            case.bench(self.reads).warmup(WARMUP),
            subjects,
            &goals,
        )
    }

    /// Whether LMDB writes faster through a writable map depends on the size and the machine, so it
    /// runs both ways, and the one that is better for it counts.
    fn write(&self, case: &Case, filled: &Filled) -> Result<()> {
        let (size, data) = (filled.size, &filled.data);
        let count = size.batch * (self.writes + WARMUP);
        let run = |first: usize, flags| {
            let tables = [FIREBOX, LMDB, "append"]
                .into_iter()
                .zip(filled.open(flags)?);
            let subjects = tables.map(|(name, mut table)| {
                Subject::staged(name, Host, move |span| {
                    let start = first + span.call() * size.batch;
                    let batch = data.batch(start..start + size.batch);
                    span.time(|| table.write(&batch))?
                })
            });
            let timings = case.measure(case.bench(self.writes).warmup(WARMUP), subjects)?;
            for mut reopened in filled.open(flags)? {
                reopened.check(data, first..first + count)?;
            }
            anyhow::Ok((timings.ratio(LMDB, FIREBOX)?.value, timings))
        };
        let calls = run(size.records, EnvFlags::empty())?;
        let map = run(size.records + count, EnvFlags::WRITE_MAP)?;
        let (_, timings) = if map.0 < calls.0 { map } else { calls };
        filled.describe(case);
        case.record_times(&timings, &[WRITE.of(size.threshold())]);
        case.rates(
            &timings,
            "throughput",
            Unit::BytesPerSecond,
            size.batch * size.record_bytes,
        );
        Ok(())
    }

    fn read_cold(&self, case: &Case, filled: &Filled) -> Result<()> {
        type Open<'a> = &'a dyn Fn() -> Result<Box<dyn Table>>;
        let (store, plain) = (filled.store.path(), filled.plain.path());
        let lmdb = |flags| anyhow::Ok(Box::new(filled.lmdb(flags)?) as Box<dyn Table>);
        let tables: [(&str, &Path, Open); 4] = [
            (FIREBOX, store, &|| Ok(Box::new(Store::open(store)?))),
            (LMDB, filled.lmdb.path(), &|| lmdb(EnvFlags::empty())),
            ("lmdb-no-readahead", filled.lmdb.path(), &|| {
                lmdb(EnvFlags::NO_READ_AHEAD)
            }),
            ("mmap", plain, &|| Ok(Box::new(Plain::open(plain)?))),
        ];
        let (was_warm, sizes) = (&Cell::new(false), [filled.size.batch, filled.size.records]);
        let subjects = tables.map(|(name, folder, open)| {
            filled.data.random_reads(name, sizes, move |span, batch| {
                page_cache::evict(folder)?;
                let (before, mut table) = (page_cache::bytes_from_disk(), open()?);
                let misses = span.time(|| table.read(batch))?;
                was_warm.update(|was| was || page_cache::bytes_from_disk() == before);
                misses
            })
        });
        filled.compare(
            case,
            case.bench(self.cold_reads).warmup(0),
            subjects.into(),
            &[],
        )?;
        if was_warm.get() {
            case.skip_all(page_cache::NO_DISK);
        }
        Ok(())
    }
}
