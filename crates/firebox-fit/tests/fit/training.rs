use std::{thread, time::Duration};

use burn::{nn::Linear, prelude::*};
use firebox_adam::{AdamW, Average};
use firebox_fit::{Best, Fit, LimitedBy, Metric, Schedule, TimeSpent};
use firebox_loader::Loader;
use firebox_train::{Recipe, Step};

use crate::support::*;

#[test]
fn a_run_equals_the_loop_that_it_stands_for() {
    let _turn = turn();
    let schedule = Schedule::cosine(0.1).warm_up_steps(1);
    for device in devices() {
        let adam = || AdamW::builder().clip_global_norm(0.5);
        let recipe = Recipe::new(adam().build().unwrap()).accumulate(2);
        let (mut step, mut losses) = (Step::new(linear(&device), recipe, loss), Vec::new());
        for epoch in 0..3 {
            for (index, batch) in (0..).zip(loader(10, &device).epoch(epoch as usize)) {
                step.run(schedule.rate(2 * epoch + index / 2, 6), batch.unwrap())
                    .unwrap();
            }
            step.finish_group(schedule.rate(2 * epoch + 1, 6)).unwrap();
            losses.push(step.mean_loss().unwrap().unwrap());
        }
        let expected = weights(&step.into_model().unwrap());
        assert_ne!(expected, weights(&linear(&device)));

        let fit = || {
            let fit = Fit::new(linear(&device), loader(10, &device), loss).silent();
            fit.optimizer(adam()).rate(schedule).accumulate(2)
        };
        for run in [fit().epochs(3), fit().steps(6), fit().replay().epochs(3)] {
            let run = run.unwrap();
            assert_eq!(steps(&run), [2, 4, 6]);
            for (found, &expected) in weights(&run.model).into_iter().zip(&expected) {
                assert_close(found, expected);
            }
            for (entry, &loss) in run.history.iter().zip(&losses) {
                assert_close(entry.train["loss"], loss);
            }
        }
    }
}

#[test]
fn entries_come_by_steps_and_at_each_end() {
    let _turn = turn();
    let validated = || plain().validate(loader(3, &flex())).log_steps(5);
    for (fit, logged, checked) in [
        (validated(), &[3, 5, 6, 7][..], &[3, 6, 7][..]),
        (validated().validate_steps(4), &[3, 4, 5, 6, 7], &[4, 7]),
        (
            validated().validate_first(),
            &[0, 3, 5, 6, 7],
            &[0, 3, 6, 7],
        ),
    ] {
        let mut run = fit.steps(7).unwrap();
        assert_eq!(steps(&run), logged);
        assert_eq!(run.history.last().unwrap().epoch, 3);
        run.history.retain(|entry| !entry.valid.is_empty());
        assert_eq!(steps(&run), checked);
    }
}

#[test]
fn validation_is_in_evaluation_mode_and_leaves_training_alone() {
    let _turn = turn();
    for device in devices() {
        let fit = || {
            Fit::new(Net::new(&device), loader(10, &device), Net::scores)
                .seed(1)
                .silent()
        };
        let alone = fit().epochs(2).unwrap();
        let validated = fit()
            .validate(loader(7, &device))
            .validate_steps(1)
            .epochs(2)
            .unwrap();
        assert_eq!(weights(&validated.last), weights(&alone.last));

        let whole = batch(&Vec::from_iter(0..7), &device.clone().without_autodiff());
        let expected = alone.model.scores(whole).0.into_scalar();
        assert_close(validated.history.last().unwrap().valid["loss"], expected);
    }
}

/// Its metric `score` takes these values in turn, the first in the trial before training.
fn scripted<'a>(scores: &'static [f32]) -> Fit<'a, Linear, Batch> {
    let scores = std::sync::Mutex::new(scores.iter());
    let closure = move |model: &Linear, batch: Batch| {
        let score = (!batch.0.is_autodiff()).then(|| *scores.lock().unwrap().next().unwrap());
        let score = score.map(|it| Metric::mean("score", Tensor::<1>::from_data([it], &flex())));
        (loss(model, batch), Vec::from_iter(score))
    };
    let fit = Fit::new(linear(&flex()), loader(4, &flex()), closure);
    fit.validate(loader(1, &flex())).silent()
}

#[test]
fn the_best_model_is_kept_and_patience_ends_the_run() {
    let _turn = turn();
    const SCORES: &[f32] = &[0.0, f32::NAN, 0.5, 0.4, 0.7, 0.7, f32::INFINITY, 0.1, 0.9];
    for (best, patience, best_step, last_step) in [
        (Best::Highest, 3, 4, 7),
        (Best::Highest, 4, 8, 8),
        (Best::Lowest, 2, 3, 5),
    ] {
        let run = scripted(SCORES)
            .keep_best("score", best)
            .patience(patience)
            .epochs(8)
            .unwrap();
        assert_eq!(run.best.as_ref().unwrap().step, best_step);
        assert_eq!(
            (steps(&run).pop(), run.stopped_early),
            (Some(last_step), last_step < 8)
        );
        for (model, step) in [(&run.model, best_step), (&run.last, last_step)] {
            let expected = scripted(SCORES).steps(step).unwrap().last;
            assert_eq!(weights(model), weights(&expected));
        }
        assert!(!run.model.weight.is_require_grad() && run.last.weight.is_require_grad());
    }
}

#[test]
fn an_endless_run_can_be_left_to_its_patience() {
    let _turn = turn();
    let fit = scripted(&[0.0, 1.0, 2.0]).keep_best("score", Best::Lowest);
    assert_eq!(steps(&fit.patience(1).epochs(usize::MAX).unwrap()), [1, 2]);
}

#[test]
fn the_average_of_the_weights_is_what_is_validated_and_returned() {
    let _turn = turn();
    let adam = AdamW::builder().average(Average::new(0.9).warm_up(false));
    let fit = plain()
        .optimizer(adam)
        .rate(0.1)
        .validate(loader(4, &flex()));
    let run = fit.epochs(1).unwrap();
    let loss_of = |model: &Linear| loss(model, batch(&[0, 1, 2, 3], &flex())).into_scalar::<f64>();
    assert_close(run.history[0].valid["loss"], loss_of(&run.model));
    assert!(loss_of(&run.model) > loss_of(&run.last) + 0.05);
}

#[test]
fn an_epoch_whose_last_batch_is_skipped_ends_in_one_entry() {
    let _turn = turn();
    let items = Loader::builder(0..6).try_map(|item, _, _| match item {
        2 | 4 | 5 => Err("bad".into()),
        _ => Ok(item),
    });
    let data = items.batch_size(2).skip_bad_items(3);
    let data = data
        .collate(|items| batch(&items, &flex()))
        .build()
        .unwrap();
    let fit = || {
        Fit::new(linear(&flex()), data.clone(), loss)
            .rate(0.0)
            .silent()
    };
    let folder = tempfile::tempdir().unwrap();
    let run = fit()
        .validate(loader(3, &flex()))
        .log_steps(1)
        .folder(folder.path());
    let run = run.epochs(2).unwrap();
    assert_eq!(steps(&run), [1, 2, 3, 4]);
    assert!(run.history[1].train.contains_key("loss") && run.history[1].valid.contains_key("loss"));
    assert_eq!(table_in(folder.path()).lines().count(), 5);

    let expected = loss(&linear(&flex()), batch(&[0, 1, 3], &flex())).into_scalar();
    let run = fit().accumulate(3).epochs(1).unwrap();
    assert_eq!(steps(&run), [1]);
    assert_close(run.history[0].train["loss"], expected);
}

#[test]
fn what_cannot_work_is_refused_before_the_first_step() {
    let _turn = turn();
    let never = |data| {
        let closure = |model: &Linear, batch: Batch| {
            assert!(!batch.0.is_autodiff(), "it trained");
            loss(model, batch)
        };
        Fit::new(linear(&flex()), data, closure).silent()
    };
    let fit = || never(loader(4, &flex()));
    let validated = || fit().validate(loader(4, &flex()));
    for (outcome, words) in [
        (fit().epochs(0), "`epochs`: expected at least 1"),
        (fit().steps(0), "`steps`: expected at least 1"),
        (fit().accumulate(0).epochs(1), "`accumulate`"),
        (fit().log_steps(0).epochs(1), "`log_steps`"),
        (
            fit().patience(1).epochs(1),
            "`patience`: it needs `validate`",
        ),
        (fit().checkpoint_steps(1).epochs(1), "it needs `folder`"),
        (
            fit().checkpoint_every(Duration::ZERO).epochs(1),
            "it needs `folder`",
        ),
        (fit().weight(|_| -1.0).epochs(1), "`weight`"),
        (
            fit().optimizer(AdamW::builder().epsilon(-1.0)).epochs(1),
            "epsilon",
        ),
        (
            fit().validate(loader(0, &flex())).epochs(1),
            "`validate`: the loader has no batches",
        ),
        (never(loader(0, &flex())).steps(1), "epoch 0 has no batches"),
        (
            validated().keep_best("acuracy", Best::Highest).epochs(1),
            r#"no metric "acuracy", only ["loss"]"#,
        ),
    ] {
        assert_says(outcome, words);
    }
}

#[test]
fn a_loss_that_is_not_finite_ends_the_run_unless_it_may_be_skipped() {
    let _turn = turn();
    for device in devices() {
        let fit = || {
            let closure = |model: &Linear, batch: Batch| match batch.1.dims() {
                [2] => loss(model, batch) * f32::NAN,
                _ => loss(model, batch),
            };
            Fit::new(linear(&device), loader(10, &device), closure).silent()
        };
        assert_says(fit().epochs(1), "training failed after");
        let skipping = fit().optimizer(AdamW::builder().skip_non_finite(true));
        let (skipped, before) = (skipping.epochs(1).unwrap(), fit().steps(2).unwrap());
        assert_eq!(weights(&skipped.last), weights(&before.last));
        assert_eq!(skipped.history[0].train, before.history[0].train);
    }
}

#[test]
fn each_stretch_of_time_counts_for_its_cause() {
    const PAUSE: Duration = Duration::from_millis(100);
    let _turn = turn();
    let pause = || thread::sleep(PAUSE);
    let slow_data = Loader::builder(0..1).map(move |item, _, _| (pause(), item).1);
    let slow_model = move |model: &Linear, batch| (pause(), loss(model, batch)).1;
    let data = loader_of(slow_data.workers(0), &flex());
    let fit = Fit::new(linear(&flex()), data, slow_model).on_log(|_| {
        pause();
        Ok(())
    });
    let time = fit
        .validate(loader(1, &flex()))
        .silent()
        .steps(1)
        .unwrap()
        .time;
    for part in [time.data, time.host, time.device, time.validation] {
        assert!(part >= PAUSE, "{time:?}");
    }
}

#[test]
fn the_bound_is_what_took_longest() {
    for (seconds, bound, words) in [
        (
            [5, 1, 4],
            LimitedBy::Data,
            "data (data 50%, host 10%, device 40%)",
        ),
        (
            [1, 2, 1],
            LimitedBy::Host,
            "host (data 25%, host 50%, device 25%)",
        ),
        (
            [0, 0, 1],
            LimitedBy::Device,
            "device (data 0%, host 0%, device 100%)",
        ),
    ] {
        let mut time = TimeSpent::default();
        [time.data, time.host, time.device] = seconds.map(Duration::from_secs);
        assert_eq!(
            (time.bound(), time.to_string()),
            (bound, format!("bound by the {words}"))
        );
    }
}
