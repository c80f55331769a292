mod changed;
mod contents;
mod folder;
mod frozen;
mod kills;
mod owners;
mod resume;
mod settings;

use std::path::{Path, PathBuf};

use burn::{nn::Linear, prelude::*};
use firebox_adam::AdamW;
use firebox_train::{Average, Checkpoint, Checkpoints, DynamicLossScale, Recipe, Snapshot, Step};

use crate::support::*;

/// Groups of three, with all the state that an optimizer can have. The scale grows at every second step.
fn recipe() -> Recipe {
    let adam = AdamW::builder()
        .clip_global_norm(0.5)
        .average(Average::new(0.9))
        .dynamic_loss_scale(DynamicLossScale::default().initial(4.0).growth(2.0, 2));
    Recipe::new(adam.build().unwrap()).accumulate(3)
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

fn flex() -> Device {
    Device::flex().autodiff()
}

fn new_step(device: &Device) -> Step<Linear, Batch> {
    Step::new(linear(device), recipe(), loss).replay()
}

/// Takes batches until there have been `end`.
fn train_to<M: Module>(step: &mut Step<M, Batch>, end: u64, device: &Device) {
    for index in step.recipe().batches()..end {
        step.run(0.05, batch(index as usize, device)).unwrap();
    }
}

/// `step`, after it has been restored from the newest checkpoint.
fn resumed<M: Module>(checkpoints: &mut Checkpoints, mut step: Step<M, Batch>) -> Step<M, Batch> {
    let newest = checkpoints.newest().unwrap().unwrap();
    newest.restore(&mut step).unwrap();
    step
}

fn saved(folder: &Path, snapshot: Snapshot<'_>) -> Checkpoint {
    let path = Checkpoints::open(folder).unwrap().save(snapshot).unwrap();
    Checkpoint::open(path).unwrap()
}

/// The weights, their average and the loss scale.
fn outcome<M: Module>(step: &Step<M, Batch>) -> Vec<f64> {
    let scale = vec![step.optimizer().loss_scale().unwrap()];
    let average = weights(&step.averaged_model().unwrap());
    [weights(&step.model()), average, scale].concat()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| name != ".checkpoint-lock")
        .collect();
    names.sort();
    names
}
