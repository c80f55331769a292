use burn::{
    lr_scheduler::{
        cosine::CosineAnnealingLrSchedulerConfig, linear::LinearLrSchedulerConfig,
        module_lr_scheduler::ModuleLrScheduler,
    },
    module::Param,
    nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig},
};
use firebox_train::{CheckpointError, Mode};
use tempfile::tempdir;

use super::*;

#[derive(Module, Debug)]
struct Noisy {
    linear: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    /// Used three times, so that the order in which its gradients are added shows.
    tied: [Param<Tensor<2>>; 3],
}

impl Noisy {
    fn new(salt: usize, device: &Device) -> Self {
        let square = Param::from_tensor(patterned(salt, [3, 3], device));
        Self {
            linear: linear(device),
            norm: BatchNormConfig::new(3).init(device),
            dropout: DropoutConfig::new(0.3).init(),
            tied: [square.clone(), square.clone(), square],
        }
    }

    fn loss(&self, (features, labels): Batch) -> Tensor<1> {
        let hidden = self.norm.forward(self.linear.forward(features));
        let hidden = self.dropout.forward(hidden);
        let logits = (self.tied.iter()).fold(hidden, |hidden, weight| hidden.matmul(weight.val()));
        cross_entropy(logits, labels)
    }
}

fn cosine() -> ModuleLrScheduler {
    let config = CosineAnnealingLrSchedulerConfig::new(0.05, 20);
    config.init().unwrap()
}

#[test]
fn a_step_resumes_bit_for_bit_with_dropout_in_the_middle_of_a_group() {
    if !alone("a_step_resumes_bit_for_bit_with") {
        return;
    }
    for device in devices() {
        let start = |salt, seed| {
            let model = Noisy::new(salt, &device);
            (Step::new(model, recipe().seed(seed), Noisy::loss), cosine())
        };
        let train = |step: &mut Step<_, _>, schedule: &mut ModuleLrScheduler, end| {
            for index in step.recipe().batches()..end {
                let batch = batch(index as usize, &device);
                step.run(schedule.step(), batch).unwrap();
            }
        };
        let (mut unbroken, mut schedule) = start(1, 7);
        train(&mut unbroken, &mut schedule, 9);

        let folder = tempdir().unwrap();
        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        let (mut first, mut schedule) = start(1, 7);
        train(&mut first, &mut schedule, 4);
        let snapshot = first.snapshot().schedule(&schedule);
        checkpoints.save_in_background(snapshot).unwrap();
        train(&mut first, &mut schedule, 9);
        assert_eq!(
            outcome(&first),
            outcome(&unbroken),
            "saving changed the run"
        );

        // It has a past of its own, with statistics that are not yet published.
        let (mut resumed, mut schedule) = start(2, 8);
        train(&mut resumed, &mut schedule, 2);
        let saved = checkpoints.newest().unwrap().unwrap();
        saved.restore(&mut resumed).unwrap();
        saved.restore_schedule(&mut schedule).unwrap();
        assert_eq!((saved.batches(), resumed.recipe().accumulated()), (4, 1));
        train(&mut resumed, &mut schedule, 9);
        assert_eq!(outcome(&resumed), outcome(&unbroken), "{device:?}");
    }
}

#[test]
fn a_hand_written_loop_resumes_bit_for_bit() {
    if !alone("a_hand_written_loop_resumes_bit_for") {
        return;
    }
    for device in cpus() {
        let train = |mut model: Noisy, recipe: &mut Recipe, end| {
            for index in recipe.batches()..end {
                recipe.start_batch(&mut model);
                let loss = model.loss(batch(index as usize, &device));
                model = recipe.step(0.05, model, loss, 1.0 + index as f64).unwrap();
            }
            model
        };
        let unbroken = train(Noisy::new(1, &device), &mut recipe().seed(7), 9);
        for stop in [0, 2, 3, 5] {
            let (folder, mut first) = (tempdir().unwrap(), recipe().seed(7));
            let model = train(Noisy::new(1, &device), &mut first, stop);
            let saved = saved(folder.path(), Snapshot::new(&model, &first));
            let mut resumed = recipe();
            let model = saved.restore_parts(&Noisy::new(2, &device), &mut resumed);
            let model = train(model.unwrap(), &mut resumed, 9);
            assert_eq!(weights(&model), weights(&unbroken), "{stop} on {device:?}");
        }
    }
}

#[test]
fn replays_leave_a_snapshot_alone_and_a_resumed_step_equals_them() {
    let Some(device) = wgpu() else { return };
    let folder = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&folder).unwrap();
    let mut unbroken = new_step(&device);
    train_to(&mut unbroken, 8, &device);
    assert_eq!(unbroken.report().mode, Mode::Replayed);
    checkpoints.save_in_background(unbroken.snapshot()).unwrap();
    train_to(&mut unbroken, 15, &device);
    assert_eq!(unbroken.report().mode, Mode::Replayed);
    let expected = outcome(&unbroken);

    let saved = checkpoints.newest().unwrap().unwrap();
    for mut step in [new_step(&device), unbroken] {
        saved.restore(&mut step).unwrap();
        train_to(&mut step, 15, &device);
        assert_eq!(step.report().mode, Mode::Replayed);
        assert_eq!(outcome(&step), expected);
    }
}

#[test]
fn a_run_goes_on_on_another_backend() {
    let mut expected = new_step(&flex());
    train_to(&mut expected, 4, &flex());
    let folder = tempdir().unwrap();
    let saved = saved(folder.path(), expected.snapshot());
    train_to(&mut expected, 6, &flex());
    for device in devices() {
        let mut step = new_step(&device);
        saved.restore(&mut step).unwrap();
        train_to(&mut step, 6, &device);
        assert_close(&outcome(&step), &outcome(&expected));
    }
}

#[test]
fn loading_a_model_to_evaluate_leaves_the_run_alone() {
    let mut step = Step::new(Noisy::new(1, &flex()), recipe(), Noisy::loss);
    train_to(&mut step, 3, &flex());
    let folder = tempdir().unwrap();
    let saved = saved(folder.path(), step.snapshot());
    let then = weights(&step.model());
    train_to(&mut step, 6, &flex());
    let now = weights(&step.model());
    assert_eq!(weights(&saved.load_model(&step.model()).unwrap()), then);
    assert_eq!(weights(&step.model()), now);
}

#[test]
fn a_missing_schedule_or_one_of_another_kind_is_refused() {
    let (folder, step) = (tempdir().unwrap(), new_step(&flex()));
    let mut linear = LinearLrSchedulerConfig::new(0.1, 0.0, 9).init().unwrap();
    for (snapshot, cause) in [
        (step.snapshot(), "none was saved"),
        (step.snapshot().schedule(&cosine()), "another kind"),
    ] {
        let saved = saved(folder.path(), snapshot);
        let error = saved.restore_schedule(&mut linear).unwrap_err();
        assert!(matches!(error, CheckpointError::Unfit { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// One step and one more batch, as in the fixtures.
fn fixture_run() -> (Step<Linear, Batch>, ModuleLrScheduler) {
    let mut step = Step::new(linear(&flex()), recipe().seed(u64::MAX), loss);
    let mut schedule = cosine();
    train_to(&mut step, 4, &flex());
    for _ in 0..4 {
        schedule.step();
    }
    (step, schedule)
}

/// Every format must stay readable: these files are never made again.
#[test]
fn the_fixtures_continue_their_runs() {
    for name in ["checkpoint-v1", "checkpoint-v2"] {
        let (mut unbroken, mut schedule) = fixture_run();
        let saved = Checkpoint::open(fixture(name)).unwrap();
        let (mut resumed, mut resumed_schedule) = (new_step(&flex()), cosine());
        saved.restore(&mut resumed).unwrap();
        saved.restore_schedule(&mut resumed_schedule).unwrap();
        assert_eq!((saved.batches(), saved.metric()), (4, Some(0.25)));
        let position = saved.value::<(u8, String)>("position").unwrap();
        assert_eq!(position, (1, "four".to_owned()));
        assert_eq!(resumed_schedule.step().base(), schedule.step().base());
        if name != "checkpoint-v1" {
            let [found, expected] = [&mut resumed, &mut unbroken].map(Step::mean_loss);
            assert_close(&[found.unwrap().unwrap()], &[expected.unwrap().unwrap()]);
        }
        train_to(&mut unbroken, 9, &flex());
        train_to(&mut resumed, 9, &flex());
        assert_close(&outcome(&resumed), &outcome(&unbroken));
    }
}

#[test]
fn an_open_group_of_format_1_asks_for_its_rate() {
    let (saved, mut step) = (
        Checkpoint::open(fixture("checkpoint-v1")),
        new_step(&flex()),
    );
    saved.unwrap().restore(&mut step).unwrap();
    let error = step.into_model().unwrap_err().to_string();
    assert!(error.contains("`finish_group`"), "{error}");
}
