use std::{
    env, fs,
    path::Path,
    process::Command,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use burn::{
    module::Param,
    nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear},
    prelude::*,
    tensor::activation::log_softmax,
};
use firebox_adam::{AdamW, Average, params::Parameters, tensor_file::read};
use firebox_fit::{Best, BoxError, Fit, Fitted, LogEntry, Metric, Schedule, accuracy};
use firebox_loader::{Builder, Loader};

pub type Batch = (Tensor<2>, Tensor<1, Int>);

/// Every step seeds its backend's one generator, so tests that train take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn flex() -> Device {
    Device::flex().autodiff()
}

pub fn wgpu() -> Option<Device> {
    static DEVICE: LazyLock<Option<Device>> = LazyLock::new(|| Device::wgpu_options().init().ok());
    if DEVICE.is_none() {
        let is_required = env::var("FIREBOX_REQUIRE_WGPU").is_ok_and(|it| it == "1");
        assert!(!is_required, "no adapter");
        eprintln!("skipped on wgpu: there is no adapter");
    }
    DEVICE.clone().map(Device::autodiff)
}

#[allow(deprecated, reason = "Firebox supports the ndarray backend")]
pub fn devices() -> Vec<Device> {
    let cpus = [flex(), Device::ndarray().autodiff()];
    cpus.into_iter().chain(wgpu()).collect()
}

/// Four features, of which the one at the label is the largest.
pub fn batch(items: &[usize], device: &Device) -> Batch {
    let feature =
        |item: usize, at: usize| ((item * 7 + at * 3) % 8) as f32 / 8.0 + f32::from(item % 3 == at);
    let rows = items
        .iter()
        .flat_map(|&item| (0..4).map(move |at| feature(item, at)));
    let labels = Vec::from_iter(items.iter().map(|item| (item % 3) as i32));
    (
        Tensor::from_data(TensorData::new(rows.collect(), [items.len(), 4]), device),
        Tensor::from_data(&labels[..], device),
    )
}

/// In shuffled batches of four.
pub fn loader_of(items: Builder<usize>, device: &Device) -> Loader<Batch> {
    let batches = items.batch_size(4).shuffle(1).collate(|items| items);
    let uploaded = batches.upload(device, |items, device| batch(&items, device));
    uploaded.build().unwrap()
}

pub fn loader(items: usize, device: &Device) -> Loader<Batch> {
    loader_of(Loader::builder(0..items), device)
}

pub fn linear(device: &Device) -> Linear {
    let values = (0..12).map(|index| (index * 5 % 7) as f32 / 8.0 - 0.375);
    Linear {
        weight: Param::from_data(TensorData::new(values.collect(), [4, 3]), device),
        bias: Some(Param::from_data([0.0; 3], device)),
    }
}

pub fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
    -log_softmax(logits, 1)
        .gather(1, labels.unsqueeze_dim(1))
        .mean()
}

pub fn loss(model: &Linear, (features, labels): Batch) -> Tensor<1> {
    cross_entropy(model.forward(features), labels)
}

/// A linear layer on ten items, in batches of 4, 4 and 2.
pub fn plain<'a>() -> Fit<'a, Linear, Batch> {
    Fit::new(linear(&flex()), loader(10, &flex()), loss).silent()
}

/// Differs between training and evaluation.
#[derive(Module, Debug)]
pub struct Net {
    norm: BatchNorm,
    dropout: Dropout,
    head: Linear,
}

impl Net {
    pub fn new(device: &Device) -> Self {
        Self {
            norm: BatchNormConfig::new(4).init(device),
            dropout: DropoutConfig::new(0.25).init(),
            head: linear(device),
        }
    }

    pub fn scores(&self, (features, labels): Batch) -> (Tensor<1>, Metric) {
        let logits = (self.head).forward(self.dropout.forward(self.norm.forward(features)));
        (
            cross_entropy(logits.clone(), labels.clone()),
            accuracy(logits, labels),
        )
    }
}

/// A run with all that must survive a resume. An epoch has five batches, which are three steps.
/// `watch` is called for each batch, and told whether that is trained on.
pub fn eventful<'a>(
    device: &Device,
    watch: impl Fn(bool) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Fit<'a, Net, Batch> {
    let closure =
        move |net: &Net, batch: Batch| watch(batch.0.is_autodiff()).map(|()| net.scores(batch));
    Fit::new(Net::new(device), loader(18, device), closure)
        .optimizer(AdamW::builder().average(Average::new(0.5)))
        .rate(Schedule::cosine(0.3).warm_up_steps(1))
        .accumulate(2)
        .seed(7)
        .validate(loader(7, device))
        .keep_best("accuracy", Best::Highest)
        .patience(2)
        .log_steps(2)
}

pub const EVENTFUL_EPOCHS: usize = 8;

pub fn weights(model: &impl Module) -> Vec<f64> {
    let table = Parameters::of(&model.valid());
    let values = |row: &_| Vec::from_iter(read(row).unwrap().iter::<f64>());
    table.iter().flat_map(|row| values(row.value())).collect()
}

/// All but the time.
pub fn told(entry: &LogEntry) -> String {
    let metrics = Vec::from_iter(entry.metrics());
    format!("{} {} {} {metrics:?}", entry.step, entry.epoch, entry.rate)
}

/// All that must be equal bit for bit.
pub fn outcome<M: Module>(run: &Fitted<M>) -> impl PartialEq + std::fmt::Debug + use<M> {
    (
        (weights(&run.model), weights(&run.last)),
        Vec::from_iter(run.history.iter().map(told)),
        (run.best.as_ref().map(told), run.stopped_early),
    )
}

pub fn steps<M>(run: &Fitted<M>) -> Vec<u64> {
    run.history.iter().map(|entry| entry.step).collect()
}

pub fn table_in(folder: &Path) -> String {
    fs::read_to_string(folder.join("metrics.csv")).unwrap()
}

/// The Python with the packages of `.ci/requirements.txt`, if one is named.
pub fn python() -> Option<Command> {
    let python = env::var_os("FIREBOX_PYTHON");
    if python.is_none() {
        eprintln!("skipped: FIREBOX_PYTHON names no Python");
    }
    python.map(Command::new)
}

#[track_caller]
pub fn assert_close(found: f64, expected: f64) {
    assert!(
        (found - expected).abs() <= 1e-5 * expected.abs().max(1.0),
        "{found} is not {expected}"
    );
}

#[track_caller]
pub fn assert_says<T>(outcome: Result<T, firebox_fit::Error>, words: &str) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}
