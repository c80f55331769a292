//! One shape's recorded pass.
#![allow(unsafe_code)]

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use burn::{
    backend::{Cube, DispatchTensor, TensorMetadata},
    cubecl::{
        client::{Client, Graph},
        server::Handle,
    },
    module::Module,
    tensor::{DType, Shape},
};
use burn_cubecl::{kernel::into_contiguous, tensor::CubeTensor};
use firebox_adam::{
    cube_queue::{Launch, Queue},
    params::Key,
};

use super::{
    copy::{copies, copy},
    trace::Fingerprint,
    traced::Traced,
    weights::trainable,
};
use crate::{
    cube::{Primitive, plain},
    error::Error,
    report::Reason,
    tensors::{Output, replace},
};

pub(super) struct Recording<O> {
    replay: Replay,
    /// Lends its form to each replay's output.
    output: O,
    graded: Vec<Key>,
}

impl<O: Output> Recording<O> {
    /// Records `pass`, which reads the batch from `buffers` and must have this fingerprint. It is
    /// called twice, and changes no weight.
    pub fn new(
        model: &impl Module,
        buffers: &[Primitive],
        fingerprint: Fingerprint,
        pass: impl Fn() -> Result<Traced<O>, Error>,
    ) -> Result<Self, Reason> {
        let weights = trainable(model);
        let anchor = &weights[0];
        let run = || {
            let traced = pass().map_err(|_| Reason::Changed)?;
            if traced.fingerprint.clone()? != fingerprint {
                return Err(Reason::Changed);
            }
            let results = resolve(traced.results.clone());
            Ok((traced, results))
        };
        let (weight_buffers, inputs) = (resolve(weights.clone()), resolve(buffers.to_vec()));

        let window = Window::prepare(anchor.device().client())?;
        // A recording cannot allocate, so a rehearsal leaves the pools the room that it needs.
        drop(run()?);
        Cube::drain(anchor);
        window.0.start_capture().map_err(capture)?;
        // The rehearsal did the same without a panic, so this one is Burn's, for a read that was refused.
        let outcome = catch_unwind(AssertUnwindSafe(run));
        Cube::drain(anchor);
        let graph = window.0.stop_capture();
        let (traced, mut grads) = outcome.map_err(|_| Reason::ReadsBack)??;

        let outputs = grads.split_off(traced.grads.len());
        Ok(Self {
            replay: Replay(Arc::new(Buffers {
                graph: graph.map_err(capture)?,
                weights: weight_buffers
                    .iter()
                    .map(|weight| address(&weight.handle))
                    .collect(),
                inputs,
                grads,
                outputs,
            })),
            output: traced.output,
            graded: traced.grads.iter().map(|&(key, _)| key).collect(),
        })
    }

    /// Queues a replay for this batch, to run once `after` has been computed. The gradients are
    /// valid until the next replay; the output is a copy.
    pub fn replay(
        &self,
        model: &impl Module,
        batch: Vec<Primitive>,
        after: impl Iterator<Item = Primitive>,
    ) -> (O, Vec<(Key, DispatchTensor)>) {
        let weights = trainable(model).into_iter();
        let inputs = weights.chain(batch).chain(after).collect();
        let mut results = Cube::submit(self.replay.clone(), inputs)
            .into_iter()
            .map(plain);
        let grads = self.graded.iter().copied().zip(results.by_ref()).collect();
        let (output, _) = replace(self.output.clone(), |_| {
            results.next().expect("one result for each output")
        });
        (output, grads)
    }
}

fn capture(cause: impl ToString) -> Reason {
    let cause = cause.to_string();
    Reason::Capture {
        cause: cause.lines().take(3).collect::<Vec<_>>().join(" "),
    }
}

/// A capture that has been prepared. Left open, it would refuse every later read and upload.
struct Window(Client);

impl Window {
    fn prepare(client: Client) -> Result<Self, Reason> {
        client.graph_prepare().map_err(capture)?;
        Ok(Self(client))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.0.is_capturing() {
            let _ = self.0.stop_capture();
        }
    }
}

/// The contiguous buffers behind these tensors.
fn resolve(tensors: Vec<Primitive>) -> Vec<CubeTensor> {
    let Some(anchor) = tensors.first().cloned() else {
        return Vec::new();
    };
    let found = Arc::new(OnceLock::new());
    // Fusion may leave out an operation that has no output.
    let kept = Cube::submit(Resolve(found.clone()), tensors);
    Cube::drain(&anchor);
    drop(kept);
    found.get().cloned().unwrap_or_default()
}

#[derive(Clone, Debug)]
struct Resolve(Arc<OnceLock<Vec<CubeTensor>>>);

impl Launch for Resolve {
    const NAME: &'static str = "firebox_train_resolve";

    fn outputs(&self, inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        inputs
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        (self
            .0
            .get_or_init(|| inputs.into_iter().map(into_contiguous).collect()))
        .clone()
    }
}

/// Names an allocation without holding it.
fn address(handle: &Handle) -> usize {
    handle.memory.descriptor().id.value
}

#[derive(Debug)]
struct Buffers {
    graph: Graph,
    weights: Vec<usize>,
    inputs: Vec<CubeTensor>,
    grads: Vec<CubeTensor>,
    outputs: Vec<CubeTensor>,
}

/// Takes the weights, the batch, and whatever else must come first. Returns the gradients and the outputs.
#[derive(Clone, Debug)]
struct Replay(Arc<Buffers>);

impl Launch for Replay {
    const NAME: &'static str = "firebox_train_replay";

    fn outputs(&self, _: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        let results = self.0.grads.iter().chain(&self.0.outputs);
        results
            .map(|result| (result.shape(), result.dtype))
            .collect()
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let Buffers {
            graph,
            weights,
            inputs: buffers,
            grads,
            outputs,
        } = &*self.0;
        let mut inputs = inputs.into_iter();
        let found = inputs.by_ref().take(weights.len());
        assert!(
            found
                .map(|weight| address(&weight.handle))
                .eq(weights.iter().copied()),
            "the optimizer leaves the weights in the buffers that were recorded"
        );
        copy(inputs.take(buffers.len()).collect(), buffers);
        // SAFETY: the weights were just seen alive in their recorded buffers, and this holds the
        // batch's, the gradients' and the outputs'. CubeCL keeps the pages of every other buffer
        // from being reused while the graph lives. The buffers that it writes are used only on the
        // stream that recorded it, which is the one that a `Replayer` queues replays on.
        unsafe { graph.replay() }.expect("the device replays its recording");
        grads
            .iter()
            .cloned()
            .chain(copies(outputs.clone()))
            .collect()
    }
}
