//! Runs a pass eagerly, and finds out what a replay of it needs.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use burn::{
    backend::{Cube, DispatchTensor, TensorMetadata},
    module::Module,
};
use burn_cubecl::kernel::into_contiguous;
use burn_fusion::ExecutionError;
use burn_ir::{TensorError, TensorIr};
use firebox_adam::params::{Key, OpenModel, leaf_like};
use firebox_backend::{cube::Queue, seed_pass};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    fusion::{Fusion, describe},
    inputs::{State, alias, renewed},
    program::{Constant, Fingerprint, Listing, Program, uploads},
    watcher::Watcher,
};
use crate::{
    cube::{Primitive, plain, primitive},
    error::Error,
    finite::Loss,
    pass::{self, Closure, Inputs},
    report::Reason,
    statistics::{Statistics, Verdict, choose},
    tensors::{StepOutput, Tensors, replace},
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
}

pub(super) struct Tracer<'a, M, B, O> {
    pub fusion: &'a Fusion,
    pub closure: &'a Closure<M, B, O>,
    pub statistics: &'a Statistics,
    pub seed: Option<u64>,
}

impl<M: Module, B: Tensors, O: StepOutput> Tracer<'_, M, B, O> {
    /// Runs the pass with `batch` for the tensors of `inputs`. The model has a trainable weight.
    /// The program is given the state's tensors, and then the batch's.
    pub fn trace(
        &self,
        model: &M,
        inputs: &Inputs<B>,
        batch: &[Primitive],
    ) -> Result<(Traced<O>, Result<Program, Reason>), Error> {
        // The closure owns these, as it does its batch in the eager loop. Fusion plans by which use of
        // a tensor is the last, and finds fewer kernels to join if the batch outlives the pass.
        let owned = alias(batch.to_vec());
        let (traced, listing) = self.list(model, inputs.clone(), owned, &Watcher::new())?;
        let program = listing.and_then(|listing| self.program(listing, model, inputs, batch));
        Ok((traced, program))
    }

    /// A trace does not show reads, but a dry run that has any ends otherwise than the pass did.
    pub fn reads_back(
        &self,
        model: &M,
        inputs: &Inputs<B>,
        batch: &[Primitive],
        of: Fingerprint,
    ) -> bool {
        let listing = self.dry_run(model, inputs, batch, false);
        let program = listing.and_then(|it| self.program(it, model, inputs, batch).ok());
        program.is_none_or(|program| program.fingerprint != of)
    }

    /// An upload that the backward pass does not need is gone before it can be read, so a dry run
    /// has to make it again.
    fn program(
        &self,
        mut listing: Listing,
        model: &M,
        inputs: &Inputs<B>,
        batch: &[Primitive],
    ) -> Result<Program, Reason> {
        match Program::new(listing.clone()) {
            Err(Reason::Uploads) if cfg!(panic = "unwind") => {}
            other => return other,
        }
        let again = self.dry_run(model, inputs, batch, true);
        let constants = again.ok_or(Reason::ReadsBack)?.constants;
        let uploads: Vec<_> = uploads(&listing.operations).collect();
        let shapes = constants.iter().map(|constant| constant.tensor.shape());
        if !shapes.eq(uploads.iter().map(|upload| upload.shape.clone())) {
            return Err(Reason::Changed);
        }
        let renamed = |(constant, upload): (Constant, &TensorIr)| Constant {
            id: upload.id,
            ..constant
        };
        listing.constants = constants.into_iter().zip(uploads).map(renamed).collect();
        Program::new(listing)
    }

    fn list(
        &self,
        model: &M,
        inputs: Inputs<B>,
        batch: Vec<Primitive>,
        watcher: &Arc<Watcher>,
    ) -> Result<(Traced<O>, Result<Listing, Reason>), Error> {
        seed_pass(self.seed);
        let state = State::of(model, self.statistics);
        let given = state.clone().into_tensors().map(|tensor| describe(&tensor));
        let given = given.chain(batch.iter().map(describe)).collect();
        let mut batch = batch.into_iter().map(plain);
        let (inputs, _) = replace(inputs, |old| {
            leaf_like(&old, batch.next().expect("one alias for each tensor"))
        });

        Cube::drain(&state.weights[0]);
        let observation = watcher.observe(self.fusion);
        let (output, loss) = pass::forward(self.closure, model, inputs)?;
        // What the forward pass has uploaded can be seen while the backward pass still needs it.
        self.fusion.catch_up();
        let constants = self.constants(watcher.readable_uploads());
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
        let listing = match constants {
            _ if !all_here => Err(Reason::Device),
            Err(_) => Err(Reason::Uploads),
            Ok(constants) => Ok(Listing {
                operations: watcher.take_operations(),
                results: results.iter().map(describe).collect(),
                given,
                constants,
                kept,
                notes,
            }),
        };
        let traced = Traced {
            output,
            grads,
            state,
            updated,
            results,
        };
        Ok((traced, listing))
    }

    /// Runs the pass on a batch and a model whose tensors have failed: fusion launches nothing that
    /// depends on them, and a read of that is an error. Its results mean nothing, so it can [keep its
    /// uploads](Watcher::keeping_uploads) at their cost.
    fn dry_run(
        &self,
        model: &M,
        inputs: &Inputs<B>,
        batch: &[Primitive],
        keeps_uploads: bool,
    ) -> Option<Listing> {
        let mut failed = Vec::new();
        let mut fail = |tensors| {
            let tensors = alias(tensors);
            let ids: Vec<_> = tensors.iter().filter_map(Cube::id).collect();
            failed.extend(&ids);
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
        // An alias of a failed tensor has another name, so the pass must get these very ones.
        let batch = fail(batch.to_vec());
        let watcher = match keeps_uploads {
            true => Watcher::keeping_uploads(failed),
            false => Watcher::new(),
        };
        let run = || self.list(&model, inputs.clone(), batch, &watcher);
        let outcome = catch_unwind(AssertUnwindSafe(run));
        // The caller's model shares its statistics with this one. An update must be published to be undone.
        drop(model.valid());
        drop(renewed(&model, self.statistics, |_| sound));
        let mut listing = outcome.ok().and_then(|outcome| outcome.ok()?.1.ok());
        if keeps_uploads {
            let kept = listing.iter().flat_map(|it| uploads(&it.operations));
            let constants = self.constants(kept.cloned().collect());
            watcher.free_what_was_kept(self.fusion);
            listing.as_mut()?.constants = constants.ok()?;
        }
        listing
    }

    fn constants(&self, uploaded: Vec<TensorIr>) -> Result<Vec<Constant>, String> {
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
