//! The whole job beside PyTorch's, through `peers/finetune_torch.py`.

use std::time::Duration;

use anyhow::{Result, ensure};
use firebox_measure::{Host, Subject};
use firebox_report::{Better, Target, Unit};
use serde_json::json;

use super::probe::{LEARNING_RATE, WEIGHT_DECAY};
use super::training::Training;
use crate::suite::{Case, Hardware, Judge, TorchPeer};

const SCRIPT: &str = include_str!("../../../peers/finetune_torch.py");
const SUBJECTS: [&str; 2] = ["firebox", "pytorch"];

pub fn compare(training: &Training, case: &Case) -> Result<()> {
    let Training { sizes, sources, cx } = *training;
    let row = training.row(case, sizes.epochs);
    let torch = match TorchPeer::start(cx, SCRIPT)? {
        Ok(torch) => torch,
        Err(reason) => {
            case.record(row.subject("pytorch").skipped("time", reason));
            return Ok(());
        }
    };
    let scratch = cx.scratch()?;
    let file = scratch.path().join("images");
    let images = sizes.images(sources)?.into_iter().flatten();
    let bytes = images.flat_map(|image| image.pixels.into_iter().chain([image.label]));
    std::fs::write(&file, bytes.collect::<Vec<_>>())?;
    let request = json!({
        "do": "job", "device": torch.device, "images": file, "weights": sources.weights,
        "sizes": sizes, "lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY,
    });

    let ours = || training.whole_job(case);
    let theirs = || {
        let (nanos, accuracy) = torch.ask(&request)?;
        Ok((Duration::from_nanos(nanos), accuracy))
    };
    let jobs: [&dyn Fn() -> Result<(Duration, f64)>; 2] = [&ours, &theirs];
    let mut accuracies = [0.0; 2];
    let subjects = SUBJECTS.into_iter().zip(jobs).zip(&mut accuracies);
    let subjects = subjects.map(|((name, job), accuracy)| {
        Subject::staged(name, Host, move |span| {
            let time;
            (time, *accuracy) = job()?;
            span.record(time);
            anyhow::Ok(())
        })
    });
    let rounds = sizes.torch_rounds;
    let bench = case.bench().warmup(0).samples(rounds).rounds(rounds);
    let comparison = bench.build()?.compare(subjects);
    for subject in SUBJECTS {
        comparison.timing(subject)?;
    }
    // They shuffle differently, and the scatter shrinks with the test set's root.
    let scatter = 1.0 / (sizes.test_images as f64).sqrt();
    ensure!(
        (accuracies[0] - accuracies[1]).abs() <= scatter,
        "our accuracy and PyTorch's differ: {accuracies:?}"
    );
    case.record_all(comparison.measurements(&row));
    let theirs = row
        .subject("pytorch")
        .value("accuracy", Unit::Fraction, accuracies[1]);
    case.record(theirs.better(Better::Higher).detail());
    if Hardware::of(cx) == Hardware::Cpu {
        let target = Target::at_least("finetune-vs-torch", 1.5).description(
            "PyTorch's whole job, with its features computed once ÷ ours from an empty cache",
        );
        training.target(case, target.judge(comparison.ratio("pytorch", "firebox")));
    }
    Ok(())
}
