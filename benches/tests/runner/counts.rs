//! What a steady loop asks of a GPU. Unlike a time, a count carries over from a software adapter.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use burn::data::dataset::Dataset;
use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::OperationIr;
use firebox_adam::AdamW;
use firebox_cache::{Cached, Collate, RowBatcher};
use firebox_loader::Loader;
use firebox_train::Step;
use log::{LevelFilter, Log, Metadata, Record};

/// Fusion tells of uploads. Only wgpu's log of its calls shows a read that was put off.
#[derive(Default)]
struct Counter {
    uploads: AtomicUsize,
    waits: AtomicUsize,
}

impl Log for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("wgpu_core")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let call = record.args().to_string();
            let waits =
                call.starts_with("Buffer::map_async") || call == "Queue::on_submitted_work_done";
            self.waits.fetch_add(waits.into(), Relaxed);
        }
    }

    fn flush(&self) {}
}

impl FusionObserver for Counter {
    fn registered(&self, operation: &OperationIr) {
        let is_upload = matches!(operation, OperationIr::Init(_));
        self.uploads.fetch_add(is_upload.into(), Relaxed);
    }

    fn block_starts(&self, _: BlockOperations<'_>) {}

    fn block_ran(&self) {}
}

/// The counts cover all threads, so one test at a time has the device.
fn wgpu() -> Option<(Device, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::new(());
    static DEVICE: LazyLock<Option<Device>> = LazyLock::new(|| Device::wgpu_options().init().ok());
    if DEVICE.is_none() {
        let is_required = std::env::var_os("FIREBOX_REQUIRE_WGPU").is_some_and(|it| it == "1");
        assert!(!is_required, "there is no wgpu adapter");
        // The test harness would swallow `eprintln!`.
        let notice = b"skipped: there is no wgpu adapter\n";
        std::io::stderr().write_all(notice).unwrap();
    }
    Some((
        DEVICE.clone()?,
        TURN.lock().unwrap_or_else(PoisonError::into_inner),
    ))
}

/// The uploads of `work`, and its read-backs and syncs.
fn count<T>(device: &Device, work: impl FnOnce() -> T) -> (usize, usize) {
    static COUNTER: LazyLock<Arc<Counter>> = LazyLock::new(Arc::default);
    // Only the first call installs it.
    let _ = log::set_logger(&**COUNTER);
    device.sync().unwrap();
    let _operations = FusionObservation::new(COUNTER.clone());
    log::set_max_level(LevelFilter::Trace);
    let _output = work();
    device.sync().unwrap();
    log::set_max_level(LevelFilter::Off);
    let waits = COUNTER.waits.swap(0, Relaxed).checked_sub(1);
    (
        COUNTER.uploads.swap(0, Relaxed),
        waits.expect("wgpu's log shows the closing sync"),
    )
}

#[test]
fn a_replayed_step_with_clipping_never_waits() {
    let Some((device, _turn)) = wgpu() else {
        return;
    };
    let device = device.autodiff();
    let adam = AdamW::builder().clip_global_norm(1.0).build().unwrap();
    let loss = |layer: &Linear, x: Tensor<2>| layer.forward(x).square().mean();
    let mut step = Step::new(LinearConfig::new(4, 3).init(&device), adam, loss).replay();
    let batch = Tensor::<2>::from_data([[1.0, 2.0, 3.0, 4.0]], &device);
    let mut run =
        |steps| Vec::from_iter((0..steps).map(|_| step.run(0.01, batch.clone()).unwrap()));
    run(8);

    // So many steps hold an audit too.
    assert_eq!(count(&device, || run(70)).1, 0);
    let read = || run(1).remove(0).into_scalar::<f32>();
    assert!(count(&device, read).1 > 0, "a read is not counted");
    assert!(step.report().replayed >= 70, "{:?}", step.report());
}

/// For an epoch of four batches, and for its first alone while two workers run ahead.
fn uploads<T>(data: impl Dataset<T> + 'static, device: &Device) -> [usize; 2]
where
    T: Collate<Batch: Send + 'static> + Send + 'static,
{
    let loader = Loader::from_dataset(data).upload_with(RowBatcher, device);
    let loader = loader.batch_size(4).shuffle(0).workers(2);
    let loader = loader.prefetch_next_epoch(false).build().unwrap();
    let whole = count(device, || {
        Vec::from_iter(loader.epoch(0).map(Result::unwrap))
    });
    let first = count(device, || {
        let mut epoch = loader.epoch(1);
        let batch = epoch.next().unwrap().unwrap();
        std::thread::sleep(Duration::from_millis(100));
        batch
    });
    [whole.0, first.0]
}

#[test]
fn a_cached_batch_takes_one_upload_if_it_is_resident_and_two_from_disk() {
    let Some((device, _turn)) = wgpu() else {
        return;
    };
    let (folder, ids) = (tempfile::tempdir().unwrap(), Vec::from_iter(0..16_usize));
    let layer = LinearConfig::new(4, 3).init(&device);
    let cached = Cached::open(&folder, "counts", layer, Linear::forward::<2>).unwrap();
    let inputs = Tensor::<2>::from_data(TensorData::new(vec![0.5_f32; 64], [16, 4]), &device);
    cached.forward_batch(&ids, inputs).unwrap();
    cached.flush().unwrap();
    let features = cached.cache().unwrap().features::<Tensor<2>>(&ids).unwrap();
    let data = features.with_labels(ids).unwrap();

    assert_eq!(uploads(data.resident(&device).unwrap(), &device), [4, 1]);
    assert_eq!(uploads(data, &device), [8, 2]);
}
