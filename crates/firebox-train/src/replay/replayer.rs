//! Decides for each batch whether it is replayed, recorded, traced or just run.

use std::collections::HashMap;

use burn::{
    backend::{Cube, DispatchDevice},
    module::Module,
    tensor::Device,
};
use burn_fusion::custom::StreamId;
use firebox_adam::{AdamW, Kernel, cube_queue::Queue};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    batch::{Batch, Key},
    copy::duplicate,
    recording::Recording,
    trace::Fingerprint,
    traced::traced_pass,
    weights::{on_this_stream, trainable, with_own_weights},
};
use crate::{
    cube::{Primitive, plain, primitive},
    error::Error,
    pass::Gradients,
    report::{Mode, Reason},
    tensors::{Output, Tensors, replace},
    work::Work,
};

/// Shapes that are remembered in case they recur.
const MOST_SHAPES: usize = 4096;
/// A capture can fail for want of room in the pools, which the next rehearsal may have made.
const CAPTURES: u8 = 3;

/// How far a shape has come. Its first batch is not traced, since much is set up on first use.
enum Stage<O> {
    Seen,
    Traced(Fingerprint),
    Confirmed {
        fingerprint: Fingerprint,
        failures: u8,
    },
    Recorded {
        fingerprint: Fingerprint,
        recording: Recording<O>,
        /// The replays that are left before its next audit.
        until_audit: u64,
    },
    /// It cannot be recorded, although other shapes were.
    Eager(Reason),
}

pub(crate) struct Replayer<O> {
    max_recordings: usize,
    audit_after: u64,
    /// The model's device without autodiff, or why nothing is replayed.
    device: Result<Device, Reason>,
    shapes: HashMap<Key, Stage<O>>,
    recordings: usize,
    /// Since the first of the recordings was made.
    replays: u64,
    /// The stream that the shapes were seen on.
    stream: Option<StreamId>,
    /// The model's trainable weights are in buffers that only the step refers to.
    owns_weights: bool,
}

impl<O: Output> Replayer<O> {
    pub fn new(model: &impl Module) -> Self {
        Self {
            max_recordings: 8,
            audit_after: 64,
            device: cube_device(model),
            shapes: HashMap::new(),
            recordings: 0,
            replays: 0,
            stream: None,
            owns_weights: false,
        }
    }

    pub fn reset(&mut self, model: &impl Module) {
        self.forget();
        self.device = cube_device(model);
    }

    pub fn set_max_recordings(&mut self, recordings: usize) {
        self.max_recordings = recordings;
        self.forget();
    }

    pub fn set_audit_after(&mut self, replays: u64) {
        self.audit_after = replays;
    }

    pub fn recordings(&self) -> usize {
        self.recordings
    }

    /// Why no batch is replayed, whatever its shape.
    pub fn obstacle(&mut self, optimizer: &AdamW) -> Option<Reason> {
        let mut kernels = optimizer
            .last_step()
            .into_iter()
            .flat_map(|step| &step.kernels);
        if self.device.is_ok() && kernels.any(|&kernel| kernel != Kernel::CubeCl) {
            self.give_up(Reason::Optimizer);
        }
        let is_off = self.max_recordings == 0;
        (self.device.as_ref().err().cloned()).or(is_off.then_some(Reason::Limit))
    }

    /// Whether the optimizer must leave the weights in their buffers.
    pub fn owns_weights(&mut self) -> bool {
        // A recording is ordered only against its own thread's work.
        if self
            .stream
            .is_some_and(|stream| stream != StreamId::current())
        {
            self.forget();
        }
        self.owns_weights
    }

    pub fn snapshot<M: Module>(&self, model: &M) -> M {
        let (true, Ok(device)) = (self.owns_weights, &self.device) else {
            return model.clone();
        };
        let snapshot = with_own_weights(model);
        if self.stream != Some(StreamId::current()) {
            // A failure shows again when the snapshot is read.
            let _ = device.sync();
        }
        snapshot
    }

    /// There must be no obstacle.
    pub fn pass<M: Module, B: Tensors>(
        &mut self,
        work: Work<'_, M, B, O>,
    ) -> Result<(Mode, O, Gradients), Error> {
        self.owns_weights();
        let batch = (self.device.as_ref().ok()).and_then(|device| Batch::of(&work.inputs, device));
        let Some(Batch { key, tensors }) = batch else {
            return self.run(Reason::Batch, work);
        };
        let is_full = self.recordings >= self.max_recordings;
        match self.shapes.get_mut(&key) {
            Some(Stage::Recorded {
                recording,
                until_audit: until_audit @ 1..,
                ..
            }) => {
                *until_audit -= 1;
                self.replays += 1;
                Ok(replay(recording, tensors, work))
            }
            Some(Stage::Eager(reason)) => {
                let reason = reason.clone();
                drop(tensors);
                self.run(reason, work)
            }
            Some(Stage::Recorded { .. }) => self.trace(key, tensors, work),
            _ if is_full => {
                drop(tensors);
                self.run(Reason::Limit, work)
            }
            Some(Stage::Seen | Stage::Traced(_)) => self.trace(key, tensors, work),
            Some(&mut Stage::Confirmed {
                fingerprint,
                failures,
            }) => self.record(key, fingerprint, failures, tensors, work),
            None => {
                if self.shapes.len() >= MOST_SHAPES {
                    self.shapes
                        .retain(|_, stage| matches!(stage, Stage::Recorded { .. }));
                }
                self.shapes.insert(key, Stage::Seen);
                drop(tensors);
                self.run(Reason::WarmUp, work)
            }
        }
    }

    fn run<M: Module, B: Tensors>(
        &self,
        reason: Reason,
        work: Work<'_, M, B, O>,
    ) -> Result<(Mode, O, Gradients), Error> {
        let (output, grads) = work.run()?;
        Ok((Mode::Eager(reason), self.released(output), grads))
    }

    fn trace<M: Module, B: Tensors>(
        &mut self,
        key: Key,
        tensors: Vec<Primitive>,
        mut work: Work<'_, M, B, O>,
    ) -> Result<(Mode, O, Gradients), Error> {
        if self.stream.replace(StreamId::current()).is_none() {
            // A frozen copy would pass for the weight whose tensor it shares until the first update.
            *work.model = with_own_weights(&on_this_stream(work.model));
            match trainable(work.model).first().map(Cube::id) {
                Some(Some(_)) => {}
                Some(None) => return self.run_from_now_on(Reason::NoFusion, work),
                None => return self.run_from_now_on(Reason::Device, work),
            }
        }
        work.seed();
        let traced = traced_pass(work.closure, work.model, work.inputs, &duplicate(tensors))?;
        let output = self.released(traced.output);
        let gap = self.audit_gap();
        let stage = self.shapes.entry(key.clone()).or_insert(Stage::Seen);
        let reason = match (traced.fingerprint, &mut *stage) {
            (Ok(found), Stage::Seen) => {
                *stage = Stage::Traced(found);
                Reason::WarmUp
            }
            (Ok(found), &mut Stage::Traced(fingerprint)) if found == fingerprint => {
                *stage = Stage::Confirmed {
                    fingerprint,
                    failures: 0,
                };
                Reason::WarmUp
            }
            (
                Ok(found),
                Stage::Recorded {
                    fingerprint,
                    until_audit,
                    ..
                },
            ) if found == *fingerprint => {
                *until_audit = gap;
                Reason::Audit
            }
            (_, Stage::Recorded { .. }) | (Ok(_), _) => self.rule_out(key, Reason::Changed)?,
            (Err(reason), _) => self.rule_out(key, reason)?,
        };
        Ok((Mode::Eager(reason), output, Gradients::Listed(traced.grads)))
    }

    fn record<M: Module, B: Tensors>(
        &mut self,
        key: Key,
        fingerprint: Fingerprint,
        failures: u8,
        tensors: Vec<Primitive>,
        work: Work<'_, M, B, O>,
    ) -> Result<(Mode, O, Gradients), Error> {
        if !std::mem::replace(&mut self.owns_weights, true) {
            *work.model = with_own_weights(work.model);
        }
        let buffers = duplicate(tensors.clone());
        let pass = || traced_pass(work.closure, &*work.model, work.inputs.clone(), &buffers);
        match Recording::new(&*work.model, &buffers, fingerprint, pass) {
            Ok(recording) => {
                let outcome = replay(&recording, tensors, work);
                self.shapes.insert(
                    key,
                    Stage::Recorded {
                        fingerprint,
                        recording,
                        until_audit: self.audit_gap().saturating_sub(1),
                    },
                );
                (self.recordings, self.replays) = (self.recordings + 1, self.replays + 1);
                Ok(outcome)
            }
            Err(reason @ Reason::Capture { .. }) if failures + 1 < CAPTURES => {
                let failures = failures + 1;
                self.shapes.insert(
                    key,
                    Stage::Confirmed {
                        fingerprint,
                        failures,
                    },
                );
                self.run(reason, work)
            }
            Err(reason) => {
                let reason = self.rule_out(key, reason)?;
                self.run(reason, work)
            }
        }
    }

    fn run_from_now_on<M: Module, B: Tensors>(
        &mut self,
        reason: Reason,
        work: Work<'_, M, B, O>,
    ) -> Result<(Mode, O, Gradients), Error> {
        let reason = self.give_up(reason);
        self.run(reason, work)
    }

    /// From half to one and a half times `audit_after`, so that no period of the closure's stays
    /// out of step with the audits.
    fn audit_gap(&self) -> u64 {
        let spread = xxh3_64(&self.replays.to_le_bytes()) % self.audit_after.saturating_add(1);
        (self.audit_after / 2).saturating_add(spread)
    }

    /// A shape cannot be replayed. If the closure has changed, the replays so far were wrong.
    fn rule_out(&mut self, key: Key, reason: Reason) -> Result<Reason, Error> {
        let replays = self.replays;
        if replays == 0 {
            return Ok(self.give_up(reason));
        }
        if reason == Reason::Changed {
            self.give_up(reason);
            return Err(Error::ClosureChanged { replays });
        }
        // The closure may treat this shape differently, or have changed for all. The audits tell.
        for stage in self.shapes.values_mut() {
            if let Stage::Recorded { until_audit, .. } = stage {
                *until_audit = 0;
            }
        }
        self.shapes.insert(key, Stage::Eager(reason.clone()));
        Ok(reason)
    }

    fn give_up(&mut self, reason: Reason) -> Reason {
        log::warn!("the training step runs eagerly from now on, because {reason}");
        self.forget();
        self.device = Err(reason.clone());
        reason
    }

    fn forget(&mut self) {
        self.shapes.clear();
        (self.recordings, self.replays) = (0, 0);
        (self.stream, self.owns_weights) = (None, false);
    }

    /// An output may be a weight, or a view of one, which the optimizer is about to overwrite.
    fn released(&self, output: O) -> O {
        if !self.owns_weights {
            return output;
        }
        let copy = |tensor| match primitive(&tensor) {
            Some(found) => plain(duplicate(vec![found]).remove(0)),
            None => tensor,
        };
        replace(output, copy).0
    }
}

fn replay<M: Module, B, O: Output>(
    recording: &Recording<O>,
    batch: Vec<Primitive>,
    work: Work<'_, M, B, O>,
) -> (Mode, O, Gradients) {
    // Fusion may put off adding up the last replay's gradients, which this one overwrites.
    let sums = work
        .recipe
        .accumulator
        .sums
        .values()
        .filter_map(|sum| primitive(&sum.tensor));
    let (output, grads) = recording.replay(work.model, batch, sums);
    (Mode::Replayed, output, Gradients::Listed(grads))
}

fn cube_device(model: &impl Module) -> Result<Device, Reason> {
    let mut devices = model.devices().into_iter().map(Device::without_autodiff);
    match devices.next() {
        Some(first)
            if matches!(first.as_dispatch(), DispatchDevice::Cube(_))
                && devices.all(|device| device == first) =>
        {
            Ok(first)
        }
        _ => Err(Reason::Device),
    }
}
