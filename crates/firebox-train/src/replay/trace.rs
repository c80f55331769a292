//! Runs a pass eagerly, and lists its operations as Burn's fusion registers them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn::{
    backend::{Cube, DispatchTensor, TensorMetadata},
    module::Module,
};
use burn_cubecl::kernel::into_contiguous;
use burn_fusion::{
    ExecutionError,
    custom::StreamId,
    observer::{BlockOperations, FusionObservation, FusionObserver},
};
use burn_ir::{OperationIr, TensorError};
use firebox_adam::{
    cube_queue::Queue,
    params::{Key, OpenModel, leaf_like},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    fusion::{Fusion, describe},
    inputs::{State, alias, renewed},
    interpreter::VISIT,
    program::{Constant, Fingerprint, Listing, Program, uploaded},
};
use crate::{
    cube::{Primitive, plain, primitive},
    error::Error,
    finite::Loss,
    pass::{self, Closure, Inputs},
    report::Reason,
    statistics::{Statistics, Verdict, choose},
    tensors::{Output, Tensors, replace},
};

/// A pass that has run.
pub(super) struct Traced<O> {
    pub output: O,
    pub grads: Vec<(Key, DispatchTensor)>,
    /// The model's, before the pass.
    pub state: State,
    /// The positions of the statistics that the pass has updated.
    pub updated: Vec<usize>,
    /// The gradients, the updated statistics, and the output's tensors.
    pub results: Vec<Primitive>,
    /// It is given the state's tensors, and then the batch's.
    pub program: Result<Program, Reason>,
}

pub(super) struct Tracer<'a, M, B, O> {
    pub fusion: &'a Fusion,
    pub closure: &'a Closure<M, B, O>,
    pub statistics: &'a Statistics,
}

impl<M: Module, B: Tensors, O: Output> Tracer<'_, M, B, O> {
    /// Runs the pass with `batch` for the tensors of `inputs`. The model has a trainable weight.
    pub fn trace(
        &self,
        model: &M,
        inputs: Inputs<B>,
        batch: Vec<Primitive>,
    ) -> Result<Traced<O>, Error> {
        // The closure owns these, as it does its batch in the eager loop. Fusion plans by which use of
        // a tensor is the last, and finds fewer kernels to join if the batch outlives the pass.
        let batch = alias(batch);
        let state = State::of(model, self.statistics);
        let given = state.clone().into_tensors().map(|tensor| describe(&tensor));
        let given = given.chain(batch.iter().map(describe)).collect();
        let mut batch = batch.into_iter().map(plain);
        let (inputs, _) = replace(inputs, |old| {
            leaf_like(&old, batch.next().expect("one alias for each tensor"))
        });

        Cube::drain(&state.weights[0]);
        let watcher = Arc::new(Watcher(StreamId::current(), Mutex::default()));
        let observation = FusionObservation::new(watcher.clone());
        let (output, loss) = pass::forward(self.closure, model, inputs)?;
        let constants = self.constants(&watcher);
        let mut open = OpenModel::new(model.clone(), loss.backward())?;
        let grads = open.parameters().take_gradients();
        drop((open, loss));

        let mut results: Vec<_> = grads.iter().map(|(_, grad)| primitive(grad)).collect();
        let (mut updated, mut kept) = (Vec::new(), Vec::new());
        if !state.statistics.is_empty() {
            // It publishes the forward pass's updates.
            drop(model.valid());
            let counts = Verdict::of_loss(&Loss::of(output.loss())?);
            let after = State::of(model, self.statistics).statistics.into_iter();
            for (position, ((_, before), (_, now))) in
                state.statistics.iter().zip(after).enumerate()
            {
                if Cube::id(before) != Cube::id(&now) {
                    updated.push(position);
                    kept.extend(Cube::id(&now));
                    let fits = (now.shape(), now.dtype()) == (before.shape(), before.dtype());
                    let chosen = fits.then(|| choose(&counts, plain(now), plain(before.clone())));
                    results.push(chosen.as_ref().and_then(primitive));
                }
            }
        }
        let (output, mut notes) = replace(output, |tensor| {
            results.push(primitive(&tensor));
            tensor
        });
        notes.extend(grads.iter().map(|&(key, _)| u64::from(key)));
        notes.extend(updated.iter().map(|&position| position as u64));
        Cube::drain(&state.weights[0]);
        drop(observation);

        let all_here = results.iter().all(Option::is_some);
        let results: Vec<_> = results.into_iter().flatten().collect();
        let program = match constants {
            _ if !all_here => Err(Reason::Device),
            Err(_) => Err(Reason::Uploads),
            Ok(constants) => Program::new(Listing {
                operations: std::mem::take(&mut watcher.operations()),
                results: results.iter().map(describe).collect(),
                given,
                constants,
                kept,
                notes,
            }),
        };
        Ok(Traced {
            output,
            grads,
            state,
            updated,
            results,
            program,
        })
    }

    /// A trace does not show reads. So this runs the pass on a batch and a model whose tensors have
    /// failed: fusion launches nothing that depends on them, and a read of that is an error.
    pub fn reads_back(
        &self,
        model: &M,
        inputs: Inputs<B>,
        batch: Vec<Primitive>,
        of: Fingerprint,
    ) -> bool {
        let fail = |tensors| {
            let tensors = alias(tensors);
            let ids: Vec<_> = tensors.iter().filter_map(Cube::id).collect();
            let _ = self.fusion.with_handles(move |handles| {
                let cause = ExecutionError::with_context(
                    "a closure that is replayed must not read a tensor",
                );
                let error = TensorError::new(cause);
                ids.into_iter()
                    .for_each(|id| handles.set_error(id, error.clone()));
                Ok(())
            });
            tensors
        };
        let mut sound = Vec::new();
        let model = renewed(model, self.statistics, |tensors| {
            sound = tensors.clone();
            fail(tensors)
        });
        let batch = fail(batch);
        let outcome = catch_unwind(AssertUnwindSafe(|| self.trace(&model, inputs, batch)));
        // The caller's model shares its statistics with this one. An update must be published to be undone.
        drop(model.valid());
        drop(renewed(&model, self.statistics, |_| sound));
        !matches!(outcome, Ok(Ok(Traced { program: Ok(program), .. })) if program.fingerprint == of)
    }

    /// What the forward pass has uploaded can be seen only while the backward pass still needs it.
    fn constants(&self, watcher: &Watcher) -> Result<Vec<Constant>, String> {
        self.fusion.catch_up();
        let uploaded = uploaded(&watcher.operations());
        if uploaded.is_empty() {
            return Ok(Vec::new());
        }
        let fusion = self.fusion.clone();
        self.fusion.with_handles(move |handles| {
            let constant = |described| {
                let tensor = into_contiguous(fusion.tensor(handles, described)?);
                let bytes = tensor.client.read_one(tensor.handle.clone());
                let bytes = bytes.map_err(|cause| cause.to_string())?;
                let len = tensor.meta.num_elements() * tensor.dtype.size();
                let outline = xxh3_64(format!("{:?}", (tensor.shape(), tensor.dtype)).as_bytes());
                let hash = xxh3_64_with_seed(&bytes[..len.min(bytes.len())], outline);
                Ok(Constant {
                    id: described.id,
                    tensor,
                    hash,
                })
            };
            uploaded.iter().map(constant).collect()
        })
    }
}

/// Lists the operations of one stream.
struct Watcher(StreamId, Mutex<Vec<OperationIr>>);

impl Watcher {
    fn operations(&self) -> MutexGuard<'_, Vec<OperationIr>> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FusionObserver for Watcher {
    fn registered(&self, operation: &OperationIr) {
        let is_ours = matches!(operation, OperationIr::Custom(custom) if custom.id == VISIT);
        // Fusion's thread runs each call on its caller's stream.
        if StreamId::current() == self.0 && !is_ours {
            self.operations().push(operation.clone());
        }
    }

    fn block_starts(&self, _: BlockOperations<'_>) {}

    fn block_ran(&self) {}
}
