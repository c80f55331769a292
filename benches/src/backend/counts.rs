//! What some work asks of a GPU, as its runtime reports it. That carries over from a software adapter.

use anyhow::Result;
use burn::tensor::Device;

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// Kernels run, those of a replayed recording too.
    pub dispatches: usize,
    /// Those of them that are not part of a recording.
    pub launches: usize,
    /// Tensors made from host memory.
    pub uploads: usize,
    /// Read-backs and syncs.
    pub waits: usize,
}

/// Runs `work` from an idle device to an idle device, and counts for all threads. A backend that
/// computes in host memory has no counts.
pub fn count<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, Option<Counts>)> {
    #[cfg(feature = "wgpu")]
    if device.memory_pool_usage().is_some() {
        return observed::count(device, work);
    }
    let output = work();
    device.sync()?;
    Ok((output, None))
}

#[cfg(feature = "wgpu")]
mod observed {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::{Arc, LazyLock};

    use anyhow::{Context, ensure};
    use burn::cubecl::logging::{LaunchObservation, LaunchObserver};
    use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
    use burn_ir::OperationIr;
    use log::{LevelFilter, Log, Metadata, Record};

    use super::{Counts, Device, Result};

    /// Fusion tells of uploads, and CubeCL of launches. wgpu logs each call of its API, and is the only layer that sees a
    /// replay's dispatches, or a read that was put off.
    #[derive(Default)]
    struct Counter {
        dispatches: AtomicUsize,
        launches: AtomicUsize,
        uploads: AtomicUsize,
        waits: AtomicUsize,
    }

    impl Log for Counter {
        fn enabled(&self, metadata: &Metadata<'_>) -> bool {
            metadata.target().starts_with("wgpu_core")
        }

        fn log(&self, record: &Record<'_>) {
            if !self.enabled(record.metadata()) {
                return;
            }
            let call = record.args().to_string();
            let waits =
                call.starts_with("Buffer::map_async") || call == "Queue::on_submitted_work_done";
            self.waits.fetch_add(waits.into(), Relaxed);
            self.dispatches
                .fetch_add(call.starts_with("ComputePass::dispatch").into(), Relaxed);
        }

        fn flush(&self) {}
    }

    impl LaunchObserver for Counter {
        fn launched(&self, _: &'static str) {
            self.launches.fetch_add(1, Relaxed);
        }
    }

    impl FusionObserver for Counter {
        fn registered(&self, operation: &OperationIr) {
            let is_upload = matches!(operation, OperationIr::Init(_));
            self.uploads.fetch_add(is_upload.into(), Relaxed);
        }

        fn block_starts(&self, _: BlockOperations<'_>) {}

        fn block_ran(&self) {}
    }

    pub fn count<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, Option<Counts>)> {
        static COUNTER: LazyLock<Arc<Counter>> = LazyLock::new(Arc::default);
        static IS_LOGGER: LazyLock<bool> = LazyLock::new(|| log::set_logger(&**COUNTER).is_ok());
        ensure!(*IS_LOGGER, "another logger is installed");

        device.sync()?;
        let _operations = FusionObservation::new(COUNTER.clone());
        let _launches = LaunchObservation::new(COUNTER.clone());
        log::set_max_level(LevelFilter::Trace);
        let output = work();
        let synced = device.sync();
        log::set_max_level(LevelFilter::Off);
        let [dispatches, launches, uploads, waits] = [
            &COUNTER.dispatches,
            &COUNTER.launches,
            &COUNTER.uploads,
            &COUNTER.waits,
        ]
        .map(|count| count.swap(0, Relaxed));
        synced?;
        let waits = waits
            .checked_sub(1)
            .context("wgpu's log does not show the closing sync")?;
        Ok((
            output,
            Some(Counts {
                dispatches,
                launches,
                uploads,
                waits,
            }),
        ))
    }
}
