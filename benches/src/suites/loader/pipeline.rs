//! `pipeline`: shuffled batches from a store into tensors, beside PyTorch over a NumPy memmap.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use burn::tensor::{Device, Tensor};
use firebox_cache::{Features, RowBatcher};
use firebox_loader::Loader;
use firebox_measure::{Bench, Host, Subject};
use firebox_report::{Target, Unit};
use firebox_store::{DType, Field, Store};
use serde::Deserialize;
use serde_json::json;

use super::samples::SEED;
use super::trainer::in_turns;
use crate::backend::Backend;
use crate::suite::{Case, Context, Judge, Limits, NO_PEERS, Peer, Suite};

const SCRIPT: &str = include_str!("../../../peers/loader_torch.py");
const FIREBOX: &str = "firebox";
/// PyTorch with a sampler written for speed, and with its own `BatchSampler`.
const PYTORCH: &str = "pytorch";
const PYTORCH_STOCK: &str = "pytorch-stock-sampler";
/// With fewer an epoch takes milliseconds, and the target is lower.
const MANY_RECORDS: usize = 200_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    records: Vec<usize>,
    width: usize,
    batch_size: usize,
    workers: Vec<usize>,
    epochs: usize,
}

impl Suite for Pipeline {
    const NAME: &'static str = "pipeline";
    const TITLE: &'static str = "From store to tensors";
    const ABOUT: &'static str = "An epoch of shuffled batches, looked up by key in a store, checksummed and made into \
        tensors, beside PyTorch's DataLoader over a NumPy memmap read a batch at a time. Ours has its default settings, and PyTorch its best worker count.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        let most = self.records.iter().copied().max().unwrap_or(0);
        limits
            // A record's values must be exact in an f32.
            .counts("records", &self.records, 1..=1 << 23)
            .count("width", self.width, 1..=1 << 20)
            .count("batch_size", self.batch_size, 1..=65_536)
            .counts("workers", &self.workers, 0..=256)
            .count("epochs", self.epochs, 1..=1000)
            .disk("records", &[2, most, self.width, size_of::<f32>()]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &records in &self.records {
            cx.case(&format!("{records} records"), |case| {
                self.measure(cx, case, records)
            });
        }
        Ok(())
    }
}

impl Pipeline {
    fn measure(&self, cx: &Context, case: &Case, records: usize) -> Result<()> {
        let scratch = cx.scratch()?;
        let on_cpu = cx.backend() != Some(Backend::Wgpu);
        let peer = if on_cpu { cx.peer(SCRIPT)? } else { None };
        let table = Table {
            records,
            width: self.width,
        };
        let torch = peer
            .map(|peer| Torch::new(peer, table, self.batch_size, scratch.path()))
            .transpose()?;
        let features = table.in_store(&scratch.path().join("store"))?;

        let ours = Loader::from_dataset(features)
            .upload_with(RowBatcher, cx.device())
            .batch_size(self.batch_size)
            .shuffle(SEED);
        let mut subjects = vec![table.subject(ours.build()?, cx.device())];
        let mut chosen = vec![(FIREBOX, "default settings".to_owned())];
        if let Some(torch) = &torch {
            for (name, stock_sampler) in [(PYTORCH, false), (PYTORCH_STOCK, true)] {
                let workers = self.best_workers(|name, workers| {
                    Ok(torch.subject(name, stock_sampler, workers))
                })?;
                let counts = &self.workers;
                chosen.push((name, format!("{workers} workers, the best of {counts:?}")));
                subjects.push(torch.subject(name, stock_sampler, workers));
            }
        }
        let comparison = in_turns(case, self.epochs).build()?.compare(subjects);

        let row = case
            .row(FIREBOX)
            .param("records", records)
            .param("width", self.width)
            .param("batch_size", self.batch_size);
        for (measurement, (_, note)) in comparison.measurements(&row).into_iter().zip(&chosen) {
            case.record(measurement.note(note));
        }
        for (name, _) in &chosen {
            let rate = comparison.timing(name)?.per_second(records as f64).value;
            case.record(
                row.subject(*name)
                    .value("samples", Unit::PerSecond, rate)
                    .detail(),
            );
        }

        let threshold = if records >= MANY_RECORDS { 1.5 } else { 1.1 };
        let target = Target::at_least("pipeline-vs-torch", threshold)
            .description("PyTorch's fastest epoch over a memmap ÷ ours");
        if torch.is_some() {
            let (tuned, stock) = (
                comparison.ratio(PYTORCH, FIREBOX)?,
                comparison.ratio(PYTORCH_STOCK, FIREBOX)?,
            );
            case.target(target.judge(anyhow::Ok(if tuned.value <= stock.value {
                tuned
            } else {
                stock
            })));
        } else if on_cpu {
            case.record(row.subject(PYTORCH).skipped("time", NO_PEERS));
            case.target(target.unjudged(NO_PEERS));
        } else {
            case.record(
                row.subject(PYTORCH)
                    .skipped("time", "the peer makes CPU tensors, and uploads nothing"),
            );
        }
        Ok(())
    }

    /// A short pilot first drops the counts that are far behind: PyTorch's would take minutes.
    fn best_workers<'a>(
        &self,
        subject: impl Fn(&str, usize) -> Result<Subject<'a>>,
    ) -> Result<usize> {
        let first = pilot(&self.workers, self.epochs.min(2), &subject)?;
        let (least, _) = *first.first().context("no worker count was given")?;
        let near = first.iter().filter(|(time, _)| *time <= 3.0 * least);
        let near = Vec::from_iter(near.map(|&(_, workers)| workers));
        Ok(pilot(&near, self.epochs, &subject)?[0].1)
    }
}

/// Each count's time, quickest first. They take turns, so that a slow spell of the machine does not decide.
fn pilot<'a>(
    counts: &[usize],
    epochs: usize,
    subject: impl Fn(&str, usize) -> Result<Subject<'a>>,
) -> Result<Vec<(f64, usize)>> {
    let subjects = (counts.iter()).map(|&workers| subject(&workers.to_string(), workers));
    let bench = Bench::builder().warmup(1).samples(epochs).rounds(epochs);
    let comparison = (bench.build()?).compare(subjects.collect::<Result<Vec<_>>>()?);
    let mut times = Vec::new();
    for &workers in counts {
        let timing = comparison.timing(&workers.to_string())?;
        times.push((timing.summary.median, workers));
    }
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(times)
}

/// Record `i` holds `i, i + 1, ...`, so a row proves where it came from.
#[derive(Clone, Copy)]
struct Table {
    records: usize,
    width: usize,
}

impl Table {
    fn row(self, record: usize) -> impl Iterator<Item = f32> {
        (record..record + self.width).map(|value| value as f32)
    }

    fn for_each_chunk(
        self,
        mut write: impl FnMut(std::ops::Range<usize>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let rows = ((8 << 20) / self.width).max(1);
        (0..self.records).step_by(rows).try_for_each(|first| {
            let records = first..(first + rows).min(self.records);
            let values: Vec<f32> = records
                .clone()
                .flat_map(|record| self.row(record))
                .collect();
            write(records, bytemuck::cast_slice(&values))
        })
    }

    fn in_store(self, path: &Path) -> Result<Features<Tensor<2>>> {
        let store = Store::open(path)?;
        self.for_each_chunk(|records, bytes| {
            let keys: Vec<_> = records.map(|record| record.to_string()).collect();
            Ok(store.put_rows(
                &keys,
                &[Field::new(
                    "features",
                    DType::F32,
                    vec![keys.len(), self.width],
                    bytes,
                )],
            )?)
        })?;
        store.close()?;
        Ok(Features::new(
            Store::builder().read_only(true).open(path)?,
            0..self.records,
        )?)
    }

    fn subject(self, loader: Loader<Tensor<2>>, device: &Device) -> Subject<'_> {
        Subject::staged(FIREBOX, device, move |span| {
            let epoch = span.call();
            if span.is_warmup() {
                let mut records = Vec::new();
                for batch in loader.epoch(epoch) {
                    records.extend(self.records_in(batch?)?);
                }
                records.sort_unstable();
                ensure!(
                    records.into_iter().eq(0..self.records),
                    "the epoch did not hold each record once"
                );
            }
            let count = |(rows, _), batch: Result<Tensor<2>, _>| {
                batch.map(|batch| (rows + batch.dims()[0], Some(batch)))
            };
            let (rows, last) = span.time(|| loader.epoch(epoch).try_fold((0, None), count))??;
            ensure!(
                rows == self.records,
                "the epoch held {rows} rows, and not {}",
                self.records
            );
            self.records_in(last.context("the epoch was empty")?)
                .map(drop)
        })
    }

    /// Checks every value.
    fn records_in(self, batch: Tensor<2>) -> Result<Vec<usize>> {
        let data = batch.into_data();
        let rows = data.as_slice::<f32>()?.chunks(self.width).map(|row| {
            let record = row[0] as usize;
            ensure!(
                row.iter().copied().eq(self.row(record)),
                "the row of record {record} is wrong"
            );
            Ok(record)
        });
        rows.collect()
    }
}

struct Torch {
    peer: RefCell<Peer>,
    path: PathBuf,
    table: Table,
    batch_size: usize,
}

impl Torch {
    fn new(peer: Peer, table: Table, batch_size: usize, folder: &Path) -> Result<Self> {
        let path = folder.join("rows.f32");
        let mut file = File::create(&path)?;
        table.for_each_chunk(|_, bytes| Ok(file.write_all(bytes)?))?;
        // Or the write-back would run beside the timings.
        file.sync_all()?;
        Ok(Self {
            peer: RefCell::new(peer),
            path,
            table,
            batch_size,
        })
    }

    fn subject(&self, name: &str, stock_sampler: bool, workers: usize) -> Subject<'_> {
        Subject::staged(name, Host, move |span| {
            let request = json!({
                "path": self.path,
                "records": self.table.records,
                "width": self.table.width,
                "batch_size": self.batch_size,
                "workers": workers,
                "stock_sampler": stock_sampler,
            });
            span.record(Duration::from_nanos(self.peer.borrow_mut().ask(&request)?));
            anyhow::Ok(())
        })
    }
}
