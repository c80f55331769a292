//! `pipeline`: shuffled batches from a store into tensors, beside PyTorch over a NumPy memmap.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use burn::tensor::Tensor;
use firebox_cache::{Features, RowBatcher};
use firebox_loader::Loader;
use firebox_store::{DType, Field, Store};

use super::samples::SEED;
use crate::suite::prelude::*;

const SCRIPT: &str = include_str!("../../../peers/loader_torch.py");
/// PyTorch with a sampler written for speed, and with its own `BatchSampler`.
const TORCH: [&str; 2] = ["pytorch", "pytorch-stock-sampler"];
const VS_TORCH: Goal = Goal::speedup(
    "pipeline-vs-torch",
    &TORCH,
    "PyTorch's fastest epoch over a memmap ÷ ours",
);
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
    const NAME: &str = "pipeline";
    const TITLE: &str = "From store to tensors";
    const ABOUT: &str = "An epoch of shuffled batches, looked up by key in a store, checksummed and made into \
        tensors, beside PyTorch's DataLoader over a NumPy memmap read a batch at a time. \
        Ours has its default settings, and PyTorch its best worker count.";
    const PARAMS: &[&str] = &["width", "batch_size"];

    fn limit(&self, limits: &mut Limits) {
        let most = self.records.iter().copied().max().unwrap_or(0);
        limits
            // A record's values must be exact in an f32.
            .counts("records", &self.records, 1..=1 << 23)
            .disk("records", &[2, most, self.width, size_of::<f32>()]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &records in &self.records {
            cx.case(&format!("{records} records"), |case| {
                self.measure(case, records)
            });
        }
        Ok(())
    }
}

impl Pipeline {
    fn measure(&self, case: &Case, records: usize) -> Result<()> {
        let (device, scratch) = (&case.cx.device, case.cx.scratch()?);
        case.describe(|row| row.param("records", records));
        let peer = match case.cx.hardware {
            Hardware::Cpu => case.cx.peer(SCRIPT)?,
            _ => Err("the peer makes CPU tensors, and uploads nothing"),
        };
        let [store, file] = ["store", "rows.f32"].map(|name| scratch.path().join(name));
        self.write(records, &store, &file)?;
        let features =
            Features::<Tensor<2>>::new(Store::builder().read_only(true).open(store)?, 0..records)?;
        let loader = Loader::from_dataset(features).upload_with(RowBatcher, device);
        let loader = loader.batch_size(self.batch_size).shuffle(SEED).build()?;
        let mut subjects = vec![Subject::staged(FIREBOX, device, |span| {
            self.epoch(span, &loader, records)
        })];

        for (peer, name) in case.peer(TORCH[0], &peer).into_iter().cycle().zip(TORCH) {
            let subject = |label: &str, workers: usize| {
                let request = json!({
                "path": file, "records": records, "width": self.width, "workers": workers,
                "batch_size": self.batch_size, "stock_sampler": name == TORCH[1],
                });
                Subject::staged(label, Host, move |span| peer.time(span, &request))
            };
            // A short pilot first drops the counts that are far behind, which would take minutes.
            let near = pilot(case, &self.workers, self.epochs.min(2), subject)?;
            let workers = pilot(case, &near, self.epochs, subject)?[0];
            case.detail(name, "best worker count", Unit::Count, workers as f64);
            subjects.push(subject(name, workers));
        }
        let goal = VS_TORCH.of(if records >= MANY_RECORDS { 1.5 } else { 1.1 });
        let goal = (case.cx.hardware == Hardware::Cpu).then_some(goal);
        let timings = case.compare(case.in_turns(self.epochs), subjects, goal.as_slice())?;
        case.rates(&timings, "samples", Unit::PerSecond, records);
        Ok(())
    }

    /// Record `i` holds `i, i + 1, ...`, so a row proves where it came from.
    fn row(&self, record: usize) -> impl Iterator<Item = f32> {
        (record..record + self.width).map(|value| value as f32)
    }

    /// Writes the rows to a store, and to a plain file for PyTorch.
    fn write(&self, records: usize, store: &Path, file: &Path) -> Result<()> {
        let (store, mut file) = (Store::open(store)?, File::create(file)?);
        for ids in Vec::from_iter(0..records).chunks(((8 << 20) / self.width).max(1)) {
            let values = Vec::from_iter(ids.iter().flat_map(|&record| self.row(record)));
            let (bytes, shape): (&[u8], _) =
                (bytemuck::cast_slice(&values), [ids.len(), self.width]);
            let keys = Vec::from_iter(ids.iter().map(usize::to_string));
            store.put_rows(&keys, &[Field::new("features", DType::F32, &shape, bytes)])?;
            file.write_all(bytes)?;
        }
        // Or the write-back would run beside the timings.
        file.sync_all()?;
        Ok(store.close()?)
    }

    /// The warm-up checks every value, and a timed epoch its count and its last batch.
    fn epoch(&self, span: &mut Span, loader: &Loader<Tensor<2>>, records: usize) -> Result<()> {
        let epoch = span.call();
        if span.is_warmup() {
            let mut seen = Vec::new();
            for batch in loader.epoch(epoch) {
                seen.extend(self.records_in(batch?)?);
            }
            seen.sort_unstable();
            ensure!(
                seen.into_iter().eq(0..records),
                "a record did not come once"
            );
        }
        let count = |(rows, _), batch: Result<Tensor<2>, _>| {
            batch.map(|batch| (rows + batch.dims()[0], Some(batch)))
        };
        let (rows, last) = span.time(|| loader.epoch(epoch).try_fold((0, None), count))??;
        ensure!(rows == records, "the epoch held {rows} rows, not {records}");
        self.records_in(last.context("the epoch was empty")?)
            .map(drop)
    }

    fn records_in(&self, batch: Tensor<2>) -> Result<Vec<usize>> {
        let data = batch.into_data();
        let rows = data.as_slice::<f32>()?.chunks(self.width).map(|row| {
            let record = row[0] as usize;
            let is_right = row.iter().copied().eq(self.row(record));
            ensure!(is_right, "the row of record {record} is wrong");
            Ok(record)
        });
        rows.collect()
    }
}

/// The worker counts within three times the quickest, quickest first.
fn pilot<'a>(
    case: &Case,
    counts: &[usize],
    epochs: usize,
    subject: impl Fn(&str, usize) -> Subject<'a>,
) -> Result<Vec<usize>> {
    let subjects = counts
        .iter()
        .map(|&count| subject(&count.to_string(), count));
    let timings = case.measure(case.in_turns(epochs), subjects)?;
    let medians = timings.outcomes().iter().flat_map(|it| &it.result);
    let mut times = Vec::from_iter(medians.map(|it| it.summary.median).zip(counts));
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    let near = times.iter().filter(|(time, _)| *time <= 3.0 * times[0].0);
    Ok(near.map(|(_, count)| **count).collect())
}
