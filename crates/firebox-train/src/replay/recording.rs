//! One form of batch's recorded pass.
#![allow(unsafe_code)]

use std::sync::Arc;

use burn::{
    backend::{
        Backend, Cube, Dispatch, DispatchTensor, TensorMetadata, cubecl::dtype_to_storage_type,
        ops::FloatTensorOps,
    },
    cubecl::client::Graph,
    tensor::{Bytes, DType, Distribution, Shape, Tensor},
};
use burn_cubecl::{
    CubeBackend,
    kernel::into_contiguous,
    ops::numeric::{empty_device_contiguous_dtype, empty_device_dtype},
    tensor::CubeTensor,
};
use burn_ir::{RandomOpIr, TensorIr};
use cubek::random::{random_bernoulli, random_normal, random_uniform};
use firebox_adam::params::Key;
use firebox_backend::cube::{
    Graphs, Launch, Queue, address, capture, copies, copy, exclusively, inherit_failure, lasting,
    recording,
};

use super::{
    fusion::{Fusion, handle},
    inputs::State,
    interpreter::{Handles, seed_buffer},
    program::{Program, as_mask},
    trace::Traced,
};
use crate::{
    cube::{Primitive, plain, primitive},
    finite::read,
    pass::{Gradients, Outcome},
    report::Mode,
    tensors::{StepOutput, replace},
};

/// A replay's results may differ from the eager ones by this share of their norm, where a device
/// adds in any order.
const TOLERANCE: f64 = 0.02;

/// The buffers in which all of a step's recordings find the running statistics.
#[derive(Clone, Debug)]
pub(super) struct StatisticBuffers {
    buffers: Arc<[CubeTensor]>,
    commits: Graphs,
}

pub(super) struct Recording<O> {
    replay: Arc<Buffers>,
    /// Lends its form to each replay's output.
    output: O,
    graded: Vec<Key>,
    updated: Arc<[usize]>,
}

impl<O: StepOutput> Recording<O> {
    /// Records the program of `traced` for these weights, and changes none of them. The first
    /// recording makes `statistics`.
    pub fn new(
        fusion: &Fusion,
        mut program: Program,
        traced: &Traced<O>,
        weights: Vec<TensorIr>,
        statistics: &mut Option<StatisticBuffers>,
    ) -> Result<Self, String> {
        let (own, known) = (fusion.clone(), statistics.clone());
        let batch = weights.len() + traced.state.statistics.len();
        let shared = traced.grads.len() + traced.updated.len();
        let replay = fusion.with_handles(move |handles| {
            let weights = weights.iter().map(|weight| own.tensor(handles, weight));
            let weights = weights.collect::<Result<Vec<_>, _>>()?;
            let mut inputs = Handles::new();
            for tensor in &program.outside {
                inputs.register_handle(tensor.id, handle(handles, tensor)?);
            }
            let client = own.device.client();
            recording(|| {
                lasting(&client, || {
                    let empty = |like: &TensorIr| {
                        let (client, device) = (client.clone(), own.device.clone());
                        empty_device_contiguous_dtype(
                            client,
                            device,
                            like.shape.clone(),
                            like.dtype,
                        )
                    };
                    let statistics = known.unwrap_or_else(|| StatisticBuffers {
                        buffers: program.given[weights.len()..batch]
                            .iter()
                            .map(empty)
                            .collect(),
                        commits: Graphs::default(),
                    });
                    let batch: Vec<_> = program.given[batch..].iter().map(empty).collect();
                    record(
                        &own,
                        &mut program,
                        inputs,
                        [&weights, &batch],
                        statistics,
                        shared,
                    )
                })
            })
        })?;
        *statistics = Some(replay.statistics.clone());
        Ok(Self {
            replay: Arc::new(replay),
            output: traced.output.clone(),
            graded: traced.grads.iter().map(|&(key, _)| key).collect(),
            updated: traced.updated.as_slice().into(),
        })
    }

    /// Queues a replay for this batch, which further tensors may follow to be computed first. The
    /// gradients are valid until the next replay; the output is a copy.
    pub fn replay(
        &self,
        state: State,
        batch: impl Iterator<Item = Primitive>,
        seed: Option<u64>,
    ) -> Outcome<O> {
        let keys: Vec<_> = state.statistics.iter().map(|&(key, _)| key).collect();
        let mut results = self.results(state, batch, seed).into_iter();
        let statistics: Vec<_> = results.by_ref().take(keys.len()).collect();
        let grads = self
            .graded
            .iter()
            .copied()
            .zip(results.by_ref().map(plain))
            .collect();
        let updates: Vec<_> = results.by_ref().take(self.updated.len()).collect();
        let (output, _) = replace(self.output.clone(), |_| {
            plain(results.next().expect("one result for each output"))
        });

        let commit = Commit(self.replay.statistics.clone(), self.updated.clone());
        let commit = move |verdict: Option<Tensor<1>>| {
            let verdict = verdict.and_then(|verdict| primitive(&verdict.into_dispatch()));
            let statistics = match updates.is_empty() {
                true => statistics,
                false => Cube::submit(
                    commit,
                    [statistics, updates, Vec::from_iter(verdict)].concat(),
                ),
            };
            keys.into_iter()
                .zip(statistics.into_iter().map(plain))
                .collect()
        };
        Outcome {
            mode: Mode::Replayed,
            output,
            grads: Gradients::Listed(grads),
            statistics: Some(Box::new(commit)),
        }
    }

    /// Replays the batch of `traced` and compares the results, which costs a wait.
    pub fn check(
        &self,
        state: State,
        batch: Vec<Primitive>,
        seed: Option<u64>,
        traced: &Traced<O>,
    ) -> Result<(), String> {
        let statistics = state.statistics.len();
        let found = self
            .results(state, batch.into_iter(), seed)
            .into_iter()
            .skip(statistics);
        let flat = |tensor: Primitive| -> Tensor<1> {
            let len = tensor.shape().num_elements();
            let flat: DispatchTensor = Dispatch::float_reshape(plain(tensor), [len].into());
            Tensor::<1>::from_dispatch(flat).cast(DType::F32)
        };
        let squares = found
            .zip(traced.results.iter().cloned())
            .filter(|(found, _)| found.dtype().is_float() && found.shape().num_elements() > 0);
        let squares = squares.map(|(found, expected)| {
            let (found, expected) = (flat(found), flat(expected));
            [
                (found - expected.clone()).square().sum(),
                expected.square().sum(),
            ]
        });
        let total = squares.reduce(|[a, b], [c, d]| [a + c, b + d]);
        let [error, norm] = total.expect("the loss is a result").map(read);
        let [error, norm] = [error, norm].map(|it| it.map(f64::sqrt).map_err(|it| it.to_string()));
        let (error, norm) = (error?, norm?);
        // Of a batch that is not finite nothing can be said.
        match error <= TOLERANCE * norm || !norm.is_finite() {
            true => Ok(()),
            false => Err(format!(
                "a replay differs from the eager pass by {error:e} in {norm:e}, as when another thread draws random numbers"
            )),
        }
    }

    /// The statistics in their buffers, and then the program's results.
    fn results(
        &self,
        state: State,
        batch: impl Iterator<Item = Primitive>,
        seed: Option<u64>,
    ) -> Vec<Primitive> {
        let replay = Replay {
            buffers: self.replay.clone(),
            seed,
        };
        Cube::submit(replay, state.into_tensors().chain(batch).collect())
    }
}

/// `inputs` has the tensors from outside. It runs on the device's thread.
fn record(
    fusion: &Fusion,
    program: &mut Program,
    mut inputs: Handles,
    [weights, batch]: [&[CubeTensor]; 2],
    statistics: StatisticBuffers,
    shared: usize,
) -> Result<Buffers, String> {
    let (client, device) = (fusion.device.client(), &fusion.device);
    let draws = program
        .draws
        .iter()
        .map(|RandomOpIr { out, distribution }| {
            let buffer =
                empty_device_dtype(client.clone(), device.clone(), out.shape.clone(), out.dtype);
            (*distribution, buffer)
        });
    let draws: Vec<_> = draws.collect();
    let TensorIr {
        id, shape, dtype, ..
    } = seed_buffer();
    let seed = (program.operations.iter().find_map(as_mask))
        .map(|_| empty_device_dtype(client.clone(), device.clone(), shape, dtype));
    let constants = std::mem::take(&mut program.constants).into_iter();
    let (constant_ids, constants): (Vec<_>, _) = constants.map(|it| (it.id, it.tensor)).unzip();

    let given = program.given.iter().map(|tensor| tensor.id);
    let given = given.zip(
        weights
            .iter()
            .chain(&*statistics.buffers)
            .chain(batch)
            .cloned(),
    );
    let drawn = (program.draws.iter().zip(&draws)).map(|(draw, (_, it))| (draw.out.id, it.clone()));
    for (id, tensor) in given
        .chain(drawn)
        .chain(seed.clone().map(|seed| (id, seed)))
        .chain(constant_ids.into_iter().zip(copies(constants)))
    {
        inputs.register_handle(id, (fusion.handle)(tensor));
    }
    // `inputs` holds every buffer that the program reads, so none of them is written in place.
    let (graph, mut results) = capture(&client, || {
        let handles = (fusion.interpreter).run(device, &program.operations, inputs.fork());
        let results = program
            .results
            .iter()
            .map(|result| fusion.tensor(&handles, result));
        results
            .map(|result| result.map(into_contiguous))
            .collect::<Result<Vec<_>, _>>()
    })?;
    // The optimizer holds the weights.
    for weight in &program.given[..weights.len()] {
        inputs.remove_handle(weight.id);
    }
    Ok(Buffers {
        graph,
        weights: weights.iter().map(address).collect(),
        statistics,
        batch: batch.to_vec(),
        draws,
        seed,
        _inputs: inputs,
        outputs: results.split_off(shared),
        shared: results,
    })
}

#[derive(Debug)]
struct Buffers {
    graph: Graph,
    weights: Vec<usize>,
    statistics: StatisticBuffers,
    batch: Vec<CubeTensor>,
    draws: Vec<(Distribution, CubeTensor)>,
    /// Where our dropout finds the pass's seed, if the pass has any.
    seed: Option<CubeTensor>,
    _inputs: Handles,
    /// The gradients and the updated statistics, which are handed out without a copy.
    shared: Vec<CubeTensor>,
    outputs: Vec<CubeTensor>,
}

impl Buffers {
    fn results(&self) -> impl Iterator<Item = &CubeTensor> {
        (self.statistics.buffers.iter().chain(&self.shared)).chain(&self.outputs)
    }
}

/// Takes the weights, the statistics, the batch, and whatever else must come first.
#[derive(Clone, Debug)]
struct Replay {
    buffers: Arc<Buffers>,
    seed: Option<u64>,
}

impl Launch for Replay {
    const NAME: &'static str = "firebox_train_replay";

    fn outputs(&self, _: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        let results = self.buffers.results();
        results
            .map(|result| (result.shape(), result.dtype))
            .collect()
    }

    fn launch(&self, mut inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let Buffers {
            graph,
            weights,
            statistics,
            batch,
            draws,
            shared,
            outputs,
            ..
        } = &*self.buffers;
        let (client, device) = (inputs[0].client.clone(), inputs[0].device.clone());
        let others = inputs.split_off(weights.len());
        assert!(
            inputs.iter().map(address).eq(weights.iter().copied()),
            "the optimizer leaves the weights in the buffers that were recorded"
        );
        // The statistics are in their buffers, unless the last batch ran eagerly.
        let pairs = others
            .into_iter()
            .zip(statistics.buffers.iter().chain(batch));
        copy(
            pairs.filter(|(from, to)| address(from) != address(to)),
            None,
        );
        if let Some(seed) = self.seed.filter(|_| !draws.is_empty()) {
            CubeBackend::seed(&device, seed);
        }
        draws.iter().for_each(draw);
        if let Some((buffer, seed)) = self.buffers.seed.as_ref().zip(self.seed) {
            let words = vec![seed as u32, (seed >> 32) as u32];
            client.write(&buffer.handle, Bytes::from_elems(words));
        }

        exclusively(&client, || {
            let read = || batch.iter().chain(&inputs);
            let has_failed = |tensor: &&CubeTensor| client.check([&tensor.handle]).is_err();
            let is_sound = client.check(read().map(|tensor| &tensor.handle)).is_ok();
            match (!is_sound).then(|| read().find(has_failed)).flatten() {
                // A graph would run on whatever their buffers hold.
                Some(failed) => {
                    (shared.iter().chain(outputs)).for_each(|it| inherit_failure(failed, it))
                }
                // SAFETY: the weights were just seen alive in their recorded buffers, and this holds
                // all else that the graph reads. CubeCL keeps every other buffer from being reused while
                // the graph lives. The buffers that it writes are used only on the stream that recorded
                // it, which is the one that a `Replayer` queues replays on. A replay that fails leaves
                // its error in them.
                None => drop(unsafe { graph.replay() }),
            }
        });
        let uncopied = statistics.buffers.iter().chain(shared).cloned();
        uncopied.chain(copies(outputs.clone())).collect()
    }
}

/// Fills the buffer with the values that Burn's own operation would draw now. A kernel takes its seeds
/// as arguments, so it cannot be part of a recording.
fn draw((distribution, buffer): &(Distribution, CubeTensor)) {
    let (client, out) = (&buffer.client, buffer.clone().binding());
    let dtype = dtype_to_storage_type(buffer.dtype);
    let launched = match *distribution {
        Distribution::Default if buffer.dtype.is_float() => {
            random_uniform(client, 0.0, 1.0, out, dtype)
        }
        Distribution::Default => random_uniform(client, 0.0, 255.0, out, dtype),
        Distribution::Uniform(low, high) => {
            random_uniform(client, low as f32, high as f32, out, dtype)
        }
        Distribution::Bernoulli(share) => random_bernoulli(client, share as f32, out, dtype),
        Distribution::Normal(mean, deviation) => {
            random_normal(client, mean as f32, deviation as f32, out, dtype)
        }
    };
    launched.expect("the eager passes have launched the same kernel");
}

/// Takes the statistics in their buffers, the updates of those at these positions, and the optimizer's
/// verdict if the batch hangs on one. Returns the statistics.
#[derive(Clone, Debug)]
struct Commit(StatisticBuffers, Arc<[usize]>);

impl Launch for Commit {
    const NAME: &'static str = "firebox_train_commit";

    fn outputs(&self, mut inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        inputs.truncate(self.0.buffers.len());
        inputs
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let (StatisticBuffers { buffers, commits }, positions) = (&self.0, &self.1);
        let read = &inputs[buffers.len()..];
        let targets = || positions.iter().map(|&position| &buffers[position]);
        let launches = || {
            copy(
                read.iter().cloned().zip(targets()),
                read.get(positions.len()),
            )
        };
        let (written, read) = (Vec::from_iter(&**buffers), Vec::from_iter(read));
        // SAFETY: the copies use these buffers, and the updates' tell which recording's they are.
        unsafe { commits.run(&written, &read, Vec::new(), launches) };
        buffers.to_vec()
    }
}
