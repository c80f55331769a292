use burn::{backend::DispatchDevice, nn::Linear, prelude::*};
use firebox_fit::{Fit, Metric, accuracy, perplexity};
use firebox_loader::Loader;

use crate::support::*;

#[test]
fn uneven_batches_give_the_means_of_all_items() {
    let _turn = turn();
    for device in devices() {
        let closure = |model: &Linear, (features, labels): Batch| {
            let logits = model.forward(features.clone());
            let loss = cross_entropy(logits.clone(), labels.clone());
            (
                loss.clone(),
                accuracy(logits, labels.clone()),
                perplexity(loss, labels.clone()),
                Metric::mean("feature", features.clone()),
                Metric::ratio("ratio", features, labels.float()),
            )
        };
        let fit = Fit::new(linear(&device), loader(10, &device), closure).rate(0.0);
        let run = fit
            .validate(loader(10, &device))
            .silent()
            .replay()
            .epochs(3)
            .unwrap();

        let (features, labels) = batch(&Vec::from_iter(0..10), &device);
        let logits = linear(&device).forward(features.clone());
        let loss: f64 = cross_entropy(logits.clone(), labels.clone()).into_scalar();
        let hits: f64 = logits
            .argmax(1)
            .reshape([10])
            .equal(labels)
            .float()
            .sum()
            .into_scalar();
        let sum: f64 = features.sum().into_scalar();
        assert!(0.0 < hits && hits < 10.0);
        for means in run
            .history
            .iter()
            .flat_map(|entry| [&entry.train, &entry.valid])
        {
            assert_close(means["loss"], loss);
            assert_close(means["perplexity"], loss.exp());
            assert_close(means["accuracy"], hits / 10.0);
            assert_close(means["feature"], sum / 40.0);
            assert_close(means["ratio"], sum / 9.0);
        }
    }
}

#[test]
fn tokens_weigh_a_batch_and_negative_labels_do_not_count() {
    let _turn = turn();
    let rows: Vec<(f32, [i32; 3])> = vec![(1.0, [1, 0, 1]), (3.0, [1, -100, -100]), (9.0, [-1; 3])];
    let data = Loader::builder(rows)
        .collate(|rows| rows[0])
        .build()
        .unwrap();
    let closure = |model: &Linear, (loss, labels): (f32, [i32; 3])| {
        let labels = Tensor::<2, Int>::from_data([labels], &flex());
        let loss = model.weight.val().sum() * 0.0 + loss;
        let lone_logits = Tensor::<3>::from_data([[[0.5], [0.5], [-0.5]]], &flex());
        (
            loss.clone(),
            perplexity(loss, labels.clone()),
            accuracy(lone_logits, labels),
        )
    };
    let fit = Fit::new(linear(&flex()), data, closure).silent();
    let fit = fit.weight(|(_, labels)| labels.iter().filter(|&&it| it >= 0).count() as f64);
    let means = fit.epochs(1).unwrap().history.remove(0).train;
    assert_close(means["loss"], 1.5);
    assert_close(means["perplexity"], 1.5_f64.exp());
    assert_close(means["accuracy"], 0.5);
}

#[test]
fn a_name_that_is_used_twice_is_refused() {
    let _turn = turn();
    for name in ["loss", "accuracy"] {
        let closure = move |net: &Net, batch: Batch| {
            let (loss, accuracy) = net.scores(batch);
            (loss, accuracy.clone(), accuracy.named(name))
        };
        let fit = Fit::new(Net::new(&flex()), loader(4, &flex()), closure).silent();
        assert_says(fit.epochs(1), &format!("two metrics are called {name:?}"));
    }
}

/// Inside a capture, the device refuses every read and sync.
#[test]
fn between_entries_nothing_waits_for_a_gpu() {
    let Some(device) = wgpu() else { return };
    let _turn = turn();
    let DispatchDevice::Cube(cube) = device.clone().without_autodiff().as_dispatch().clone() else {
        unreachable!()
    };
    let same = batch(&[0, 1, 2, 3], &device);
    let data = Loader::builder(0..7)
        .workers(0)
        .collate(move |items| (items[0], same.clone()));
    let closure = |model: &Linear, (_, (features, labels)): (usize, Batch)| {
        let logits = model.forward(features);
        (
            cross_entropy(logits.clone(), labels.clone()),
            accuracy(logits, labels),
        )
    };
    let captured = std::cell::Cell::new(false);
    let fit = Fit::new(linear(&device), data.build().unwrap(), closure).weight(|(index, _)| {
        match index {
            0 => cube.client().graph_prepare().unwrap(),
            4 => {
                device.sync().unwrap();
                cube.client().start_capture().unwrap();
            }
            6 => captured.set(cube.client().stop_capture().is_ok()),
            _ => {}
        }
        // A weight that is refused ends the run, whose captured steps have not been computed.
        if *index == 6 { -1.0 } else { 1.0 }
    });
    assert_says(fit.silent().epochs(1), "`weight`");
    assert!(captured.get());
}
