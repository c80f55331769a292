//! A resume under other settings than the saved run had.

use burn::{
    lr_scheduler::{
        LrSchedulerConfig,
        linear::LinearLrSchedulerConfig,
        module_lr_scheduler::{ModuleLrScheduler, ModuleLrSchedulerConfig},
        sequential::SequentialLrSchedulerConfig,
    },
    module::{Lora, ParamGroup},
};
use firebox_adam::AdamWBuilder;
use tempfile::tempdir;

use super::*;

fn step_with(settings: AdamWBuilder, device: &Device) -> Step<Linear, Batch> {
    let recipe = Recipe::new(settings.build().unwrap()).accumulate(3);
    Step::new(linear(device), recipe, loss)
}

#[test]
fn another_lora_alpha_is_refused_by_every_way_to_load() {
    for device in devices() {
        let adapted = |alpha| vec![linear(&device).apply_lora(Lora::new(2, alpha))];
        let folder = tempdir().unwrap();
        let saved = saved(folder.path(), Snapshot::new(&adapted(4.0), &recipe()));
        saved.restore_parts(&adapted(4.0), &mut recipe()).unwrap();
        for error in [
            saved
                .restore_parts(&adapted(16.0), &mut recipe())
                .unwrap_err(),
            (saved.restore_parts_partial(&adapted(16.0), &mut recipe())).unwrap_err(),
            saved.load_model(&adapted(16.0)).unwrap_err(),
        ] {
            let error = error.to_string();
            assert!(
                error.contains("`0.weight`") && error.contains("= 2, and the model's has 8"),
                "{error}"
            );
        }
    }
}

fn falling(from: f64, steps: usize) -> LrSchedulerConfig {
    LinearLrSchedulerConfig::new(from, 0.0, steps).into()
}

#[test]
fn a_schedule_with_other_settings_is_refused() {
    let plain = |steps| ModuleLrSchedulerConfig::new(falling(0.1, steps));
    let after_a_warm_up = |steps| {
        let warm_up = LinearLrSchedulerConfig::new(0.001, 0.1, 500).into();
        let both = SequentialLrSchedulerConfig::new(vec![warm_up, falling(0.1, steps)], vec![500]);
        ModuleLrSchedulerConfig::new(both.into())
    };
    let of_a_group =
        |steps| plain(50).with_group(ParamGroup::from_path("bias"), falling(0.1, steps));
    let constant = |steps| ModuleLrSchedulerConfig::new((1.0 / steps as f64).into());
    let configs: [&dyn Fn(usize) -> _; 4] = [&plain, &after_a_warm_up, &of_a_group, &constant];
    for config in configs {
        let mut schedule = config(1000).init().unwrap();
        (0..10).for_each(|_| drop(schedule.step()));
        let (folder, step) = (tempdir().unwrap(), new_step(&flex()));
        let saved = saved(folder.path(), step.snapshot().schedule(&schedule));

        let mut shorter = config(100).init().unwrap();
        let error = saved
            .restore_schedule(&mut shorter)
            .unwrap_err()
            .to_string();
        assert!(error.contains("other settings"), "{error}");
        let mut same = config(1000).init().unwrap();
        saved.restore_schedule(&mut same).unwrap();
        assert_eq!(same.step().base(), schedule.step().base());
    }
}

#[test]
fn a_partial_restore_goes_on_with_another_size_of_group() {
    let (folder, mut step) = (tempdir().unwrap(), new_step(&flex()));
    train_to(&mut step, 4, &flex());
    let saved = saved(folder.path(), step.snapshot());
    let mut step = Step::new(linear(&flex()), recipe().accumulate(2), loss);
    assert_eq!(saved.restore_partial(&mut step).unwrap().dropped_batches, 0);
    train_to(&mut step, 5, &flex());
    assert_eq!(
        (step.recipe().accumulated(), step.optimizer().steps("bias")),
        (0, 2)
    );
}

#[test]
fn an_open_group_goes_on_under_any_loss_scale() {
    let plain = || AdamW::builder().epsilon(0.01);
    let dynamic = plain().dynamic_loss_scale(DynamicLossScale::default().initial(64.0));
    let all = [plain(), plain().loss_scale(8.0), dynamic];
    let mut unbroken = step_with(plain(), &flex());
    train_to(&mut unbroken, 6, &flex());
    for before in &all {
        let (folder, mut step) = (tempdir().unwrap(), step_with(before.clone(), &flex()));
        train_to(&mut step, 5, &flex());
        let saved = saved(folder.path(), step.snapshot());
        for after in &all {
            let mut step = step_with(after.clone(), &flex());
            saved.restore(&mut step).unwrap();
            train_to(&mut step, 6, &flex());
            assert_close(&weights(&step.model()), &weights(&unbroken.model()));
        }
    }
}

#[test]
fn the_average_can_be_switched_on_and_off_at_a_resume() {
    let averaging = AdamW::builder().average(Average::new(0.5).warm_up(false));
    for device in devices() {
        let folder = tempdir().unwrap();
        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        let mut unbroken = step_with(AdamW::builder(), &device);
        train_to(&mut unbroken, 3, &device);
        checkpoints.save(unbroken.snapshot()).unwrap();
        let at_the_switch = weights(&unbroken.model());

        let mut step = resumed(&mut checkpoints, step_with(averaging.clone(), &device));
        train_to(&mut step, 6, &device);
        let pairs = at_the_switch.iter().zip(weights(&step.model()));
        let halfway: Vec<_> = pairs.map(|(then, now)| (then + now) / 2.0).collect();
        assert_close(&weights(&step.averaged_model().unwrap()), &halfway);

        checkpoints.save(step.snapshot()).unwrap();
        let mut step = resumed(&mut checkpoints, step_with(AdamW::builder(), &device));
        train_to(&mut step, 9, &device);
        train_to(&mut unbroken, 9, &device);
        assert_close(&weights(&step.model()), &weights(&unbroken.model()));
    }
}

#[test]
fn the_mean_loss_and_the_rates_of_an_open_group_survive_a_resume() {
    let mut rates = ModuleLrScheduler::new(0.01).with_group(ParamGroup::from_path("bias"), 0.2);
    for device in devices() {
        let (folder, mut unbroken) = (tempdir().unwrap(), new_step(&device));
        for index in 0..5 {
            unbroken.run(rates.step(), batch(index, &device)).unwrap();
        }
        let mut resumed = new_step(&device);
        let saved = saved(folder.path(), unbroken.snapshot());
        saved.restore(&mut resumed).unwrap();
        let [found, expected] = [resumed, unbroken].map(|mut step| {
            let mean = step.mean_loss().unwrap().unwrap();
            (mean, weights(&step.into_model().unwrap()))
        });
        assert_eq!(found, expected);
    }
}
