//! The program that the tests start, once for each rank. Variables tell it what to do.

use std::{
    env, fs,
    process::{self, Command},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use firebox::{adam::params::Parameters, fit::BoxError, mpi::Limits, prelude::*};
use nn::{DropoutConfig, Linear, LinearConfig};
use serde::{Deserialize, Serialize};

/// What a rank writes at its end.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub weights: Vec<f64>,
    pub metrics: Vec<f64>,
    /// The calls of the closure in training, which a replay saves.
    pub passes: usize,
    pub computed: u64,
    pub draws: Vec<f32>,
    pub threads: usize,
    pub local_rank: usize,
}

static PASSES: AtomicUsize = AtomicUsize::new(0);

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}

#[test]
#[ignore = "the other tests start it under a launcher"]
fn main() {
    if let Err(error) = run() {
        eprintln!("Error: {error}");
        process::exit(1);
    }
}

fn run() -> Result<()> {
    let device = match is_set("TEST_WGPU") {
        true => Device::wgpu_options().init()?.autodiff(),
        false => Device::flex().autodiff(),
    };
    if is_set("TEST_BUSY_POOL") {
        rayon::join(|| (), || ());
    }
    let limits = Limits {
        silence: Duration::from_secs(5),
        wait: Duration::from_secs(if is_set("TEST_IMPATIENT") { 7 } else { 600 }),
    };
    if is_set("TEST_LATE") && env::var("OMPI_COMM_WORLD_RANK")? == "1" {
        thread::sleep(Duration::from_secs(600));
    }
    let joins = !is_set("TEST_UNJOINED");
    let ranks = if joins {
        firebox::mpi::world_with(limits)?
    } else {
        Ranks::alone()
    };
    let rank = ranks.rank();
    assert!(!joins || firebox::loader::Shard::from_env()?.world_size() == ranks.size());
    // No two ranks see the same files.
    let home = format!("rank-{rank}");

    device.seed(1);
    let frozen = LinearConfig::new(2, 8).init(&device);
    let frozen = Cached::open(
        format!("{home}/cache"),
        "points",
        frozen,
        |m, x: Tensor<2>| m.forward(x).tanh(),
    )?;
    let points = InMemDataset::new(
        (0..49)
            .map(|i| [(i as f32).sin(), (i as f32).cos()])
            .collect(),
    );
    let data = frozen
        .precompute(&points, &RowBatcher, 0..49)
        .ranks(ranks.clone());
    let data = data.build_labeled(|[x, y]| u8::from(x > y))?;
    let loader = || {
        let batches = Loader::from_dataset(data.clone()).collate(|rows| rows);
        let batches = batches.upload(&device, |rows, device| {
            RowBatcher.batch(rows, device).into_tuple()
        });
        batches.batch_size(12).shuffle(1).build()
    };

    device.seed(2 + rank as u64);
    let head = LinearConfig::new(8, 2).init(&device);
    let mut fit = Fit::new(
        head,
        loader()?,
        move |head: &Linear, (features, labels): (Tensor<2>, Tensor<1, Int>)| {
            if features.is_autodiff() && PASSES.fetch_add(1, Relaxed) == 6 && rank == 1 {
                misbehave()?;
            }
            let logits = head.fused(features);
            let loss = cross_entropy(logits.clone(), labels.clone());
            Ok::<_, BoxError>((loss, accuracy(logits, labels)))
        },
    );
    if joins {
        fit = fit.ranks(firebox::mpi::world()?);
    } else if is_set("TEST_INDEPENDENT") {
        fit = fit.independent();
    }
    if joins {
        fit = fit.folder(format!("{home}/run")).checkpoint_steps(1);
    }
    let fit = fit
        .optimizer(AdamW::builder().epsilon(0.01))
        .rate(Schedule::cosine(0.1));
    let fitted = fit.validate(loader()?).replay().epochs(4)?;

    let table = Parameters::of(&fitted.last);
    let rows = table
        .iter()
        .map(|row| firebox::adam::tensor_file::read(row.value()).unwrap());
    let metrics = fitted
        .history
        .iter()
        .flat_map(|entry| entry.metrics().map(|it| it.1));
    let report = Report {
        weights: rows
            .flat_map(|row| Vec::from_iter(row.iter::<f64>()))
            .collect(),
        metrics: metrics.collect(),
        passes: PASSES.load(Relaxed),
        computed: frozen.counters().misses,
        draws: dropout_mask(&ranks, &device)?,
        threads: rayon::current_num_threads(),
        local_rank: ranks.local_rank(),
    };
    Ok(fs::write(
        format!("{home}/report.json"),
        serde_json::to_vec(&report)?,
    )?)
}

fn dropout_mask(ranks: &Ranks, device: &Device) -> Result<Vec<f32>> {
    let recipe = Recipe::new(AdamW::builder().build()?)
        .seed(1)
        .ranks(ranks.clone());
    let mut step = Step::new(
        LinearConfig::new(64, 1).init(device),
        recipe,
        |model: &Linear, x: Tensor<2>| {
            let dropped = DropoutConfig::new(0.5).init().fused(x);
            (model.forward(dropped.clone()).sum(), dropped)
        },
    );
    let (_, mask) = step.run(0.1, Tensor::ones([1, 64], device))?;
    Ok(mask.into_data().iter().collect())
}

fn misbehave() -> Result<()> {
    match env::var("TEST_FAULT").as_deref() {
        Ok("error") => bail!("a torn image"),
        Ok("panic") => panic!("an index out of bounds"),
        Ok("exit") => process::exit(0),
        Ok("hang") => thread::sleep(Duration::from_secs(600)),
        Ok("slow") => thread::sleep(Duration::from_secs(8)),
        Ok(signal) => drop(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} $PPID")])
                .status()?,
        ),
        Err(_) => {}
    }
    Ok(())
}
