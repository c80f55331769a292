//! Decides for each batch whether it is replayed, traced or just run.

use std::collections::HashMap;

use burn::{backend::DispatchDevice, module::Module, tensor::Device};
use burn_fusion::custom::StreamId;
use firebox_adam::{AdamW, Kernel, params::Parameters};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    fusion::{Fusion, describe},
    inputs::{Batch, Form, State, alias, duplicate, pin, renewed},
    program::{Fingerprint, Program},
    recording::{Recording, StatisticBuffers},
    trace::{Traced, Tracer},
};
use crate::{
    cube::{plain, primitive},
    error::Error,
    pass::{Gradients, Outcome},
    report::Reason,
    statistics::Statistics,
    tensors::{StepOutput, Tensors, replace},
    work::Work,
};

/// Forms of batch that are remembered in case they recur.
const MOST_FORMS: usize = 4096;
/// A capture can fail for a cause that passes, such as another thread's random draw.
const CAPTURES: u8 = 3;

/// How far a form of batch has come. Its first batch is not traced, since much is set up on first use.
enum Stage<O> {
    Seen,
    Traced {
        fingerprint: Fingerprint,
        failures: u8,
    },
    Recorded {
        fingerprint: Fingerprint,
        recording: Recording<O>,
        /// The replays that are left before its next audit.
        until_audit: u64,
    },
    /// It cannot be recorded, although other forms were.
    Eager(Reason),
}

/// A device that can record.
#[derive(Clone)]
struct Target {
    /// Without autodiff.
    device: Device,
    fusion: Fusion,
}

pub(crate) struct Replayer<O> {
    max_recordings: usize,
    audit_after: u64,
    /// The model's device, or why nothing is replayed.
    target: Result<Target, Reason>,
    forms: HashMap<Form, Stage<O>>,
    recordings: usize,
    /// Since the first of the recordings was made.
    replays: u64,
    /// The stream that the forms were traced on.
    stream: Option<StreamId>,
    /// The model's trainable weights are in buffers that only the step refers to.
    owns_weights: bool,
    statistics: Option<StatisticBuffers>,
}

impl<O: StepOutput> Replayer<O> {
    pub fn new(model: &impl Module) -> Self {
        Self {
            max_recordings: 8,
            audit_after: 64,
            target: target(model),
            forms: HashMap::new(),
            recordings: 0,
            replays: 0,
            stream: None,
            owns_weights: false,
            statistics: None,
        }
    }

    pub fn reset(&mut self, model: &impl Module) {
        self.forget();
        self.target = target(model);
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

    /// Why no batch is replayed, whatever its form.
    pub fn obstacle(&mut self, optimizer: &AdamW) -> Option<Reason> {
        let mut kernels = optimizer
            .last_step()
            .into_iter()
            .flat_map(|step| &step.kernels);
        if self.target.is_ok() && kernels.any(|&kernel| kernel != Kernel::CubeCl) {
            self.give_up(Reason::Optimizer);
        }
        let is_off = self.max_recordings == 0;
        (self.target.as_ref().err().cloned()).or(is_off.then_some(Reason::Limit))
    }

    /// Whether the optimizer must leave the weights in their buffers.
    pub fn owns_weights(&mut self) -> bool {
        // A recording is ordered only against its own stream's work.
        if self
            .stream
            .is_some_and(|stream| stream != StreamId::current())
        {
            self.forget();
        }
        self.owns_weights
    }

    /// A copy of a model whose weights are overwritten in place. The statistics, which the two share,
    /// leave their buffers until the next replay.
    pub fn snapshot<M: Module>(&self, model: &M, statistics: &Statistics) -> Option<M> {
        let (true, Some(stream), Ok(target)) = (self.owns_weights, self.stream, &self.target)
        else {
            return None;
        };
        let is_elsewhere = stream != StreamId::current();
        // A stream that uses another's buffer may wait only for its allocation, and not for a later
        // write. So the copy is made on the stream that writes, and before the next write.
        Some(stream.executes(|| {
            let snapshot = renewed(model, statistics, duplicate);
            // A failure shows again when the snapshot is read.
            let _ = if is_elsewhere {
                target.device.sync()
            } else {
                target.device.flush()
            };
            snapshot
        }))
    }

    /// There must be no obstacle.
    pub fn pass<M: Module, B: Tensors>(
        &mut self,
        work: Work<'_, M, B, O>,
    ) -> Result<Outcome<O>, Error> {
        self.owns_weights();
        let batch = (self.target.as_ref().ok()).and_then(|it| Batch::of(&work.inputs, &it.device));
        let Some(batch) = batch else {
            return self.run(Reason::Batch, work);
        };
        let reason = match self.forms.get_mut(&batch.form) {
            Some(Stage::Recorded {
                recording,
                until_audit: until_audit @ 1..,
                ..
            }) => {
                *until_audit -= 1;
                self.replays += 1;
                // Fusion may put off adding up the last replay's gradients, which this one overwrites.
                let sums = work.recipe.accumulator.sums.values();
                let inputs = batch
                    .tensors
                    .into_iter()
                    .chain(sums.filter_map(|sum| primitive(&sum.tensor)));
                let state = State::of(work.model, &work.recipe.statistics);
                return Ok(recording.replay(state, inputs, work.seed_of_pass()));
            }
            Some(Stage::Recorded { .. }) => return self.trace(batch, work),
            Some(Stage::Eager(reason)) => reason.clone(),
            _ if self.recordings >= self.max_recordings => Reason::Limit,
            Some(Stage::Seen | Stage::Traced { .. }) => return self.trace(batch, work),
            None => {
                if self.forms.len() >= MOST_FORMS {
                    (self.forms).retain(|_, stage| matches!(stage, Stage::Recorded { .. }));
                }
                self.forms.insert(batch.form, Stage::Seen);
                Reason::WarmUp
            }
        };
        // The closure may write over its batch.
        drop(batch.tensors);
        self.run(reason, work)
    }

    fn run<M: Module, B: Tensors>(
        &self,
        reason: Reason,
        work: Work<'_, M, B, O>,
    ) -> Result<Outcome<O>, Error> {
        let mut outcome = work.run(reason)?;
        outcome.output = self.released(outcome.output);
        Ok(outcome)
    }

    /// Runs the batch eagerly, compares it with the form's last trace, and records it if that is due.
    fn trace<M: Module, B: Tensors>(
        &mut self,
        batch: Batch,
        mut work: Work<'_, M, B, O>,
    ) -> Result<Outcome<O>, Error> {
        let fusion = self.target.clone().expect("there is no obstacle").fusion;
        if self.stream.replace(StreamId::current()).is_none() {
            // Another thread's tensor gets a new name at each use, and a frozen copy would pass for
            // the weight whose tensor it shares.
            let model = Parameters::list(work.model).write_all_into(work.model.clone());
            *work.model = renewed(&model, &work.recipe.statistics, alias);
            if State::of(work.model, &work.recipe.statistics)
                .weights
                .is_empty()
            {
                let reason = self.give_up(Reason::Device);
                return self.run(reason, work);
            }
        }
        work.seed();
        let (traced, program) =
            tracer(&fusion, &work).trace(work.model, &work.inputs, &batch.tensors)?;
        let (gap, form) = (self.audit_gap(), batch.form.clone());
        let stage = self.forms.entry(form.clone()).or_insert(Stage::Seen);
        let verdict = match (program, &mut *stage) {
            (Ok(Program { fingerprint, .. }), Stage::Seen) => {
                *stage = Stage::Traced {
                    fingerprint,
                    failures: 0,
                };
                Ok(Reason::WarmUp)
            }
            (
                Ok(program),
                &mut Stage::Traced {
                    fingerprint,
                    failures,
                },
            ) if program.fingerprint == fingerprint => {
                match self.record(&fusion, program, &traced, batch, &mut work) {
                    Err(reason @ Reason::Capture { .. }) if failures + 1 < CAPTURES => {
                        let failures = failures + 1;
                        self.forms.insert(
                            form.clone(),
                            Stage::Traced {
                                fingerprint,
                                failures,
                            },
                        );
                        Ok(reason)
                    }
                    recorded => recorded.map(|()| Reason::WarmUp),
                }
            }
            (
                Ok(program),
                Stage::Recorded {
                    fingerprint,
                    until_audit,
                    ..
                },
            ) if program.fingerprint == *fingerprint => {
                *until_audit = gap;
                Ok(Reason::Audit)
            }
            (_, Stage::Recorded { .. }) | (Ok(_), _) => Err(Reason::Changed),
            (Err(reason), _) => Err(reason),
        };
        let output = self.released(traced.output);
        let reason = verdict.or_else(|reason| self.rule_out(form, reason))?;
        Ok(Outcome::eager(
            reason,
            output,
            Gradients::Listed(traced.grads),
        ))
    }

    fn record<M: Module, B: Tensors>(
        &mut self,
        fusion: &Fusion,
        program: Program,
        traced: &Traced<O>,
        Batch { form, tensors }: Batch,
        work: &mut Work<'_, M, B, O>,
    ) -> Result<(), Reason> {
        let fingerprint = program.fingerprint;
        if tracer(fusion, work).reads_back(work.model, &work.inputs, &tensors, fingerprint) {
            return Err(Reason::ReadsBack);
        }
        if !std::mem::replace(&mut self.owns_weights, true) {
            *work.model = renewed(work.model, &Statistics::default(), pin);
        }
        let state = State {
            weights: State::of(work.model, &Statistics::default()).weights,
            statistics: traced.state.statistics.clone(),
        };
        let weights = state.weights.iter().map(describe).collect();
        let recording = Recording::new(fusion, program, traced, weights, &mut self.statistics)
            .map_err(capture)?;
        (recording.check(state, tensors, work.seed_of_pass(), traced)).map_err(capture)?;
        let until_audit = self.audit_gap().max(1);
        self.forms.insert(
            form,
            Stage::Recorded {
                fingerprint,
                recording,
                until_audit,
            },
        );
        self.recordings += 1;
        Ok(())
    }

    /// From half to one and a half times `audit_after`, so that no period of the closure's stays
    /// out of step with the audits.
    fn audit_gap(&self) -> u64 {
        let spread = xxh3_64(&self.replays.to_le_bytes()) % self.audit_after.saturating_add(1);
        (self.audit_after / 2).saturating_add(spread)
    }

    /// A form cannot be replayed. If the closure has changed, the replays so far were wrong.
    fn rule_out(&mut self, form: Form, reason: Reason) -> Result<Reason, Error> {
        let replays = self.replays;
        if replays == 0 {
            return Ok(self.give_up(reason));
        }
        if reason == Reason::Changed {
            self.give_up(reason);
            return Err(Error::ClosureChanged { replays });
        }
        // The closure may treat this form differently, or have changed for all. The audits tell.
        for stage in self.forms.values_mut() {
            if let Stage::Recorded { until_audit, .. } = stage {
                *until_audit = 0;
            }
        }
        self.forms.insert(form, Stage::Eager(reason.clone()));
        Ok(reason)
    }

    fn give_up(&mut self, reason: Reason) -> Reason {
        log::warn!("the training step runs eagerly from now on, because {reason}");
        self.forget();
        self.target = Err(reason.clone());
        reason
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

impl<O> Replayer<O> {
    fn forget(&mut self) {
        self.forms.clear();
        (self.recordings, self.replays, self.statistics) = (0, 0, None);
        let (stream, owned) = (self.stream.take(), std::mem::take(&mut self.owns_weights));
        if let (true, Some(stream), Ok(target)) = (owned, stream, &self.target) {
            // Another stream may take the model next, and would not wait for what was written in place.
            // A failure shows again when the model is read.
            let _ = stream.executes(|| target.device.sync());
            // No pool gives the memory of a recording back by itself.
            let _ = target.fusion.device.client().memory_cleanup();
        }
    }
}

impl<O> Drop for Replayer<O> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.forget();
        }
    }
}

fn tracer<'a, M, B, O: StepOutput>(
    fusion: &'a Fusion,
    work: &'a Work<'_, M, B, O>,
) -> Tracer<'a, M, B, O> {
    Tracer {
        fusion,
        closure: work.closure,
        statistics: &work.recipe.statistics,
        seed: work.seed_of_pass(),
    }
}

fn capture(cause: String) -> Reason {
    let cause = cause.lines().take(3).collect::<Vec<_>>().join(" ");
    Reason::Capture { cause }
}

fn target(model: &impl Module) -> Result<Target, Reason> {
    let mut devices = model.devices().into_iter().map(Device::without_autodiff);
    let device = devices.next().ok_or(Reason::Device)?;
    match device.as_dispatch() {
        DispatchDevice::Cube(cube) if devices.all(|other| other == device) => Ok(Target {
            fusion: Fusion::of(cube).ok_or(Reason::NoFusion)?,
            device: device.clone(),
        }),
        _ => Err(Reason::Device),
    }
}
