use std::{env, path::Path, process::Command, sync::LazyLock};

use burn::{
    backend::DispatchDevice,
    cubecl::client::Client,
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::{ModuleVisitor, Param},
    nn::{BatchNorm, BatchNormConfig, Linear},
    prelude::*,
    tensor::activation::log_softmax,
};
use firebox_adam::{AdamW, AdamWBuilder};
use firebox_train::{Mode, Reason, Recipe, Report, Step, Tensors};

pub type Batch = (Tensor<2>, Tensor<1, Int>);

#[allow(deprecated, reason = "Firebox supports the ndarray backend")]
pub fn cpus() -> Vec<Device> {
    vec![Device::flex().autodiff(), Device::ndarray().autodiff()]
}

pub fn wgpu() -> Option<Device> {
    static DEVICE: LazyLock<Option<Device>> = LazyLock::new(|| Device::wgpu_options().init().ok());
    if DEVICE.is_none() {
        assert_ne!(
            env::var("FIREBOX_REQUIRE_WGPU").as_deref(),
            Ok("1"),
            "no adapter"
        );
        eprintln!("skipped on wgpu: there is no adapter");
    }
    DEVICE.clone().map(Device::autodiff)
}

pub fn client(device: &Device) -> Client {
    match device.clone().without_autodiff().as_dispatch() {
        DispatchDevice::Cube(cube) => cube.client(),
        _ => panic!("not a CubeCL device"),
    }
}

pub fn devices() -> Vec<Device> {
    cpus().into_iter().chain(wgpu()).collect()
}

/// Runs `test` again in a process of its own, where nothing else uses the device or seeds its
/// generator, as every step does. True in that process.
pub fn alone(test: &str) -> bool {
    alone_in(&env::current_dir().unwrap(), test)
}

/// Like [`alone`], with CubeCL's settings of this folder.
pub fn alone_in(folder: &Path, test: &str) -> bool {
    const INSIDE: &str = "FIREBOX_TRAIN_ALONE";
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let child = command
        .arg(test)
        .env(INSIDE, "1")
        .current_dir(folder)
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(
        child.status.success() && output.contains("1 passed"),
        "{output}"
    );
    false
}

/// Multiples of 1/64 in [-1, 1).
pub fn patterned<const D: usize>(salt: usize, shape: [usize; D], device: &Device) -> Tensor<D> {
    let value = |index: usize| {
        ((index * 7919 + salt * 104_729 + 1).pow(2) % 65_521 % 128) as f32 / 64.0 - 1.0
    };
    let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// Four features and three classes.
pub fn linear(device: &Device) -> Linear {
    Linear {
        weight: Param::from_tensor(patterned(1000, [4, 3], device)),
        bias: Some(Param::from_tensor(patterned(1001, [3], device))),
    }
}

pub fn batch_of(rows: usize, index: usize, device: &Device) -> Batch {
    let labels: Vec<_> = (0..rows).map(|row| ((row + index) % 3) as i32).collect();
    (
        patterned(index, [rows, 4], device),
        Tensor::from_data(&labels[..], device),
    )
}

pub fn batch(index: usize, device: &Device) -> Batch {
    batch_of(4, index, device)
}

pub fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
    log_softmax(logits, 1)
        .gather(1, labels.unsqueeze_dim(1))
        .mean()
        .neg()
}

pub fn loss(model: &Linear, (features, labels): Batch) -> Tensor<1> {
    cross_entropy(model.forward(features), labels)
}

/// A model with running statistics.
#[derive(Module, Debug)]
pub struct Normed {
    pub norm: BatchNorm,
    pub head: Linear,
}

impl Normed {
    pub fn new(device: &Device) -> Self {
        Self {
            norm: BatchNormConfig::new(4).init(device),
            head: linear(device),
        }
    }

    pub fn loss(&self, (features, labels): Batch) -> Tensor<1> {
        loss(&self.head, (self.norm.forward(features), labels))
    }
}

pub fn adamw() -> AdamW {
    AdamW::builder().build().unwrap()
}

pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f64> {
    tensor.into_data().iter::<f64>().collect()
}

/// Every float of the model, its running statistics too.
pub fn weights(model: &impl Module) -> Vec<f64> {
    struct Reader(Vec<f64>);

    impl ModuleVisitor for Reader {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.0.extend(values(param.base()));
        }
    }

    let mut reader = Reader(Vec::new());
    model.valid().visit(&mut reader);
    reader.0
}

pub fn distance(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().all(|value| value.is_finite()), "{found:?}");
    let differences = found.iter().zip(expected).map(|(a, b)| (a - b).abs());
    differences.fold(0.0, f64::max)
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64]) {
    let distance = distance(found, expected);
    assert!(
        distance <= 2e-6,
        "off by {distance:e}\n{found:?}\n{expected:?}"
    );
}

/// The loop that a `Step` must agree with. Its optimizer decides on the host.
pub fn eager_loop<M: Module, B, R: Into<ModuleLearningRate>>(
    mut model: M,
    settings: AdamWBuilder,
    closure: impl Fn(&M, B) -> Tensor<1>,
    batches: impl IntoIterator<Item = (R, B)>,
) -> M {
    let mut adam = settings.build().unwrap();
    for (rate, batch) in batches {
        let grads = adam.scale_loss(closure(&model, batch)).backward();
        model = adam.step(rate, model, grads).unwrap();
    }
    model
}

/// Trains a new model through a `Step` and another in the eager loop, and expects the same weights.
#[track_caller]
pub fn agrees<M: Module, B: Tensors, R: Into<ModuleLearningRate>, I: Iterator<Item = (R, B)>>(
    model: impl Fn() -> M,
    settings: AdamWBuilder,
    closure: impl Fn(&M, B) -> Tensor<1> + Clone + Send + 'static,
    batches: impl Fn() -> I,
) -> Report {
    let expected = weights(&eager_loop(
        model(),
        settings.clone(),
        closure.clone(),
        batches(),
    ));
    let mut step = Step::new(model(), settings.build().unwrap(), closure).replay();
    for (rate, batch) in batches() {
        step.run(rate, batch).unwrap();
    }
    let report = step.report().clone();
    assert_close(&weights(&step.into_model().unwrap()), &expected);
    assert!(
        distance(&expected, &weights(&model())) > 1e-3,
        "nothing was trained"
    );
    report
}

/// Trains through a `Step` with replay and through one without, and expects the same model.
#[track_caller]
pub fn replays_like_eager<M: Module, B: Tensors, I: Iterator<Item = (f64, B)>>(
    model: impl Fn() -> M,
    recipe: impl Fn() -> Recipe,
    closure: impl Fn(&M, B) -> Tensor<1> + Clone + Send + 'static,
    batches: impl Fn() -> I,
) -> Report {
    let [(_, expected), (report, found)] = [0, 8].map(|recordings| {
        let step = Step::new(model(), recipe().seed(7), closure.clone()).replay();
        let mut step = step.max_recordings(recordings).audit_after(6);
        batches().for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
        (step.report().clone(), weights(&step.model()))
    });
    assert_close(&found, &expected);
    assert!(
        distance(&expected, &weights(&model())) > 1e-3,
        "nothing was trained"
    );
    report
}

pub fn steady(steps: usize, device: &Device) -> impl Iterator<Item = (f64, Batch)> {
    (0..steps).map(|index| (0.01, batch(index, device)))
}

#[track_caller]
pub fn assert_replayed(report: &Report, replays: u64) {
    assert_eq!((&report.mode, report.replayed), (&Mode::Replayed, replays));
}

#[track_caller]
pub fn assert_never_replayed(report: &Report, reason: Reason) {
    assert_eq!((&report.mode, report.replayed), (&Mode::Eager(reason), 0));
}
