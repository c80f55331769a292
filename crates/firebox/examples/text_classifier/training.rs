//! The loop: batches by length, accumulation, checkpoints and resuming.

use anyhow::{Error, Result};
use firebox::burn::lr_scheduler::linear::LinearLrSchedulerConfig;
use firebox::burn::module::ParamGroup;
use firebox::cache::Batch;
use firebox::prelude::*;

use crate::classifier::Classifier;

pub const SEED: u64 = 1;
const EPOCHS: usize = 4;
/// The tokens in a batch, padding included. So batches of short sentences have more of them.
const TOKEN_BUDGET: usize = 128;
/// The lengths that batches are padded to. On a GPU, `Step` replays shapes that recur.
const BUCKETS: usize = 4;
const BATCHES_A_STEP: usize = 2;
const BATCHES_A_CHECKPOINT: u64 = 5;

/// Cached token states with their labels, on the device.
type States = Resident<Batch<Padded<3>, Tensor<1, Int>>>;

pub fn train(
    classifier: Classifier,
    train: States,
    held_out: States,
    mut checkpoints: Checkpoints,
    device: &Device,
) -> Result<Classifier> {
    let buckets = PaddedLengths::fitted(&train.lengths()?, BUCKETS);
    let loader = train
        .shuffle_by_length(SEED, buckets)?
        .upload_with(RowBatcher, device)
        .token_budget(TOKEN_BUDGET)
        .build()?;

    // The pretrained layer needs smaller steps than the new head.
    let head = Group::new(ParamGroup::from_predicate("head")).lr_scale(20.0);
    let adam = AdamW::builder().group(head).clip_global_norm(1.0).build()?;
    let recipe = Recipe::new(adam).accumulate(BATCHES_A_STEP).seed(SEED);
    let mut step = Step::new(classifier, recipe, |model, (states, labels)| {
        cross_entropy(model.forward(states), labels)
    })
    .replay();
    // One rate for each batch, and one for each epoch's unfinished group.
    let rates = (0..EPOCHS).map(|epoch| loader.num_batches_in(epoch) + 1);
    let schedule = LinearLrSchedulerConfig::new(2e-4, 0.0, rates.sum());
    let mut schedule = schedule.init().map_err(Error::msg)?;

    let mut place = loader.initial_state();
    if let Some(saved) = checkpoints.newest()? {
        saved.restore(&mut step)?;
        saved.restore_schedule(&mut schedule)?;
        // The loader refuses a place in sentences of another number or length.
        place = loader.resume(&saved.value("loader")?)?.state();
        println!(
            "resuming after {} epochs and {} batches, of which {} wait for a step",
            place.epoch(),
            place.step(),
            step.recipe().accumulated(),
        );
    }

    while place.epoch() < EPOCHS {
        let mut batches = loader.resume(&place)?;
        while let Some(batch) = batches.next() {
            let (states, labels) = batch?.into_tuple();
            // Batches of any size add up to the gradient of one large batch.
            step.run(schedule.step(), (states.into_masked(), labels))?;
            if step.recipe().batches().is_multiple_of(BATCHES_A_CHECKPOINT) {
                let snapshot = step.snapshot().schedule(&schedule);
                checkpoints.save_in_background(snapshot.value("loader", &batches.state()))?;
            }
        }
        step.finish_group(schedule.step())?;
        place = batches.state();

        let accuracy = accuracy(&step.model().valid(), &held_out, device)?;
        print!(
            "epoch {}: {:.1}% of held-out sentences right",
            place.epoch(),
            100.0 * accuracy
        );
        match step.mean_loss()? {
            Some(loss) => println!(", training loss {loss:.3}"),
            None => println!(),
        }
        let snapshot = step.snapshot().schedule(&schedule);
        checkpoints.save_in_background(snapshot.value("loader", &place))?;
    }
    checkpoints.wait()?;
    Ok(step.into_model()?)
}

fn accuracy(classifier: &Classifier, data: &States, device: &Device) -> Result<f64> {
    let device = device.clone().without_autodiff();
    let mut right = 0;
    for indices in Vec::from_iter(0..data.len()).chunks(32) {
        let (states, labels) = data.batch(indices, &device)?.into_tuple();
        let guesses = classifier.forward(states.into_masked()).argmax(1);
        right += guesses
            .squeeze_dim(1)
            .equal(labels)
            .int()
            .sum()
            .into_scalar::<i64>();
    }
    Ok(right as f64 / data.len() as f64)
}
