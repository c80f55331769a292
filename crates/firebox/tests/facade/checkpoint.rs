//! A run with a loader, dropout, a schedule and accumulation, killed and resumed.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    thread,
};

use burn::{
    lr_scheduler::linear::LinearLrSchedulerConfig,
    nn::{Dropout, DropoutConfig, Linear, LinearConfig},
};
use firebox::{loader::State, prelude::*};

const BACKEND: &str = "FIREBOX_RUN_BACKEND";
const FOLDER: &str = "FIREBOX_RUN_FOLDER";
const STOP: &str = "FIREBOX_RUN_STOP";

type Model = (Linear, Dropout);

#[allow(deprecated, reason = "Firebox supports the ndarray backend")]
fn device(backend: &str) -> Option<Device> {
    match backend {
        "flex" => Some(Device::flex()),
        "ndarray" => Some(Device::ndarray()),
        _ => Device::wgpu_options().init().ok(),
    }
}

/// Two epochs of five batches, the last of them short, in groups of three. After batch `stop` it says
/// so and waits to be killed, while that batch's checkpoint is being written.
fn train(device: Device, folder: &Path, stop: u64) -> Result<(), Box<dyn std::error::Error>> {
    let device = device.autodiff();
    device.seed(11);
    let loader = Loader::builder(0..14_usize)
        .collate(|ids| Vec::from_iter(ids.iter().map(|&id| id as f32 / 7.0)))
        .upload(&device, |values, device| {
            Tensor::<1>::from_data(&values[..], device).unsqueeze_dim::<2>(1)
        })
        .batch_size(3)
        .shuffle(5)
        .build()?;
    let model = (
        LinearConfig::new(1, 8).init(&device),
        DropoutConfig::new(0.5).init(),
    );
    let adam = AdamW::builder().average(Average::new(0.9)).build()?;
    let recipe = Recipe::new(adam).accumulate(3);
    let mut step = Step::new(model, recipe, |(linear, dropout): &Model, batch| {
        dropout.forward(linear.forward(batch)).square().mean()
    });
    let mut schedule = LinearLrSchedulerConfig::new(0.1, 0.01, 10).init()?;
    let mut state: State = loader.initial_state();

    let mut checkpoints = Checkpoints::open(folder)?;
    if let Some(saved) = checkpoints.newest()? {
        saved.restore(&mut step)?;
        saved.restore_schedule(&mut schedule)?;
        state = saved.value("loader")?;
    }
    println!("\nfrom {}", step.recipe().batches());
    while state.epoch() < 2 {
        let mut batches = loader.resume(&state)?;
        while let Some(batch) = batches.next() {
            step.run(schedule.step(), batch?)?;
            let snapshot = step.snapshot().schedule(&schedule);
            checkpoints.save_in_background(snapshot.value("loader", &batches.state()))?;
            if step.recipe().batches() == stop {
                println!("kill me");
                loop {
                    thread::park();
                }
            }
        }
        step.finish_group(0.01)?;
        state = batches.state();
    }
    checkpoints.wait()?;
    let weights = [step.model().0, step.averaged_model()?.0].map(|linear| linear.weight.to_data());
    let bytes = weights.each_ref().map(TensorData::as_bytes).concat();
    Ok(fs::write(folder.join("weights"), bytes)?)
}

/// Runs [`train`] in a new process, and returns the batch that it resumed from.
fn run(backend: &str, folder: &Path, stop: u64) -> u64 {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["a_killed_run_resumes", "--nocapture"])
        .envs([(BACKEND, backend), (STOP, &stop.to_string())])
        .env(FOLDER, folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut from = None;
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        match line.unwrap().split_once(' ') {
            Some(("from", batch)) => from = batch.parse().ok(),
            Some(("kill", _)) => child.kill().unwrap(),
            _ => {}
        }
    }
    assert_eq!(child.wait().unwrap().success(), stop == u64::MAX);
    from.unwrap()
}

#[test]
fn a_killed_run_resumes_bit_for_bit_in_mid_epoch_and_mid_group() {
    if let (Ok(backend), Some(folder), Ok(stop)) =
        (env::var(BACKEND), env::var_os(FOLDER), env::var(STOP))
    {
        return train(
            device(&backend).unwrap(),
            folder.as_ref(),
            stop.parse().unwrap(),
        )
        .unwrap();
    }
    for backend in ["flex", "ndarray", "wgpu"] {
        if device(backend).is_none() {
            assert_ne!(env::var("FIREBOX_REQUIRE_WGPU").as_deref(), Ok("1"));
            eprintln!("skipped on wgpu: there is no adapter");
            continue;
        }
        let [unbroken, broken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        run(backend, unbroken.path(), u64::MAX);
        // The last save may or may not end before the kill. A group is unfinished either way.
        let resumed_from = [2, 6, u64::MAX].map(|stop| run(backend, broken.path(), stop));
        assert!(
            matches!(resumed_from, [0, 1 | 2, 5 | 6]),
            "{resumed_from:?}"
        );
        let weights = |folder: &Path| fs::read(folder.join("weights")).unwrap();
        assert_eq!(
            weights(broken.path()),
            weights(unbroken.path()),
            "{backend}"
        );
    }
}
