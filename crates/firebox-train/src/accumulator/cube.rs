//! The accumulator's arithmetic on a CubeCL device: one operation for all the gradients. While the
//! weights are pinned, it stays in its buffers from group to group, and so can be recorded.
#![allow(unsafe_code)]

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use burn::{
    backend::{Cube, DispatchTensor, TensorMetadata},
    tensor::{Bytes, DType, Shape},
};
use burn_cubecl::{
    kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor,
};
use firebox_adam::params::Key;
use firebox_backend::cube::{Graphs, Launch, Queue, add_scaled, copies, lasting};

use super::term::Term;
use crate::cube::{Primitive, plain, primitive};

/// Works out one kind of result, the sums or the means, again and again.
#[derive(Clone, Default)]
pub(crate) struct Summer {
    /// Earlier results, whose buffers the next ones take.
    spare: HashMap<Key, DispatchTensor>,
    recorded: Recorded,
}

#[derive(Clone, Debug, Default)]
struct Recorded {
    graphs: Graphs,
    factor: Arc<OnceLock<CubeTensor>>,
}

impl Summer {
    /// The terms' results, or the terms again if they are not all on one such device and below f64.
    pub fn run(
        &mut self,
        terms: Vec<Term>,
        factor: f64,
        is_pinned: bool,
    ) -> Result<Vec<DispatchTensor>, Vec<Term>> {
        if !is_pinned && self.recorded.factor.get().is_some() {
            *self = Self::default();
        }
        let device = terms
            .first()
            .and_then(|term| primitive(&term.source))
            .map(|it| it.device());
        let fits = |term: &Term| {
            let is_here = primitive(&term.source).is_some_and(|it| Some(it.device()) == device);
            is_here && term.dtype != DType::F64
        };
        if device.is_none() || !terms.iter().all(fits) {
            return Err(terms);
        }

        let (mut sources, mut targets, mut outputs) =
            (Vec::new(), Vec::<Primitive>::new(), Vec::new());
        for Term {
            key,
            source,
            earlier,
            dtype,
        } in terms
        {
            let fits =
                |spare: &DispatchTensor| (spare.shape(), spare.dtype()) == (source.shape(), dtype);
            let (target, tensor) = match (earlier, self.spare.remove(&key).filter(fits)) {
                (Some(earlier), _) => (Target::Earlier, Some(earlier)),
                (None, Some(spare)) => (Target::Spare, Some(spare)),
                (None, None) => (Target::New, None),
            };
            sources.extend(primitive(&source));
            targets.extend(tensor.as_ref().and_then(primitive));
            outputs.push((target, dtype));
        }
        let operation = AddScaled {
            outputs,
            factor: factor as f32,
            recorded: is_pinned.then(|| self.recorded.clone()),
        };
        sources.append(&mut targets);
        Ok(Cube::submit(operation, sources)
            .into_iter()
            .map(plain)
            .collect())
    }

    /// Takes results back, to write the next ones over them unless something else holds them by then.
    pub fn reuse(&mut self, results: impl Iterator<Item = (Key, DispatchTensor)>) {
        self.spare.extend(results);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    /// An input that is added to.
    Earlier,
    /// An input that lends its buffer.
    Spare,
    New,
}

/// Takes the sources, and then the targets that are not new. Returns all the targets.
#[derive(Clone, Debug)]
struct AddScaled {
    outputs: Vec<(Target, DType)>,
    factor: f32,
    recorded: Option<Recorded>,
}

impl Launch for AddScaled {
    const NAME: &'static str = "firebox_train_add_scaled";

    fn outputs(&self, inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        let pairs = inputs.into_iter().zip(&self.outputs);
        pairs
            .map(|((shape, _), &(_, dtype))| (shape, dtype))
            .collect()
    }

    fn launch(&self, mut sources: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let mut given = sources.split_off(self.outputs.len()).into_iter();
        let (client, device) = (&sources[0].client, &sources[0].device);
        let empty = |shape, dtype| {
            empty_device_contiguous_dtype(client.clone(), device.clone(), shape, dtype)
        };
        let target = |(source, &(target, dtype)): (&CubeTensor, _)| {
            let tensor = match target {
                Target::New => empty(source.shape(), dtype),
                _ => into_contiguous(given.next().expect("the targets follow the sources")),
            };
            match &self.recorded {
                Some(recorded) => recorded.graphs.adopt(tensor),
                None if tensor.can_mut() => tensor,
                None => copies(vec![tensor]).remove(0),
            }
        };
        let targets: Vec<_> = sources.iter().zip(&self.outputs).map(target).collect();

        let one = || empty([1].into(), DType::F32);
        let factor = match &self.recorded {
            Some(recorded) => recorded.factor.get_or_init(|| lasting(client, one)).clone(),
            None => one(),
        };
        client.write(&factor.handle, Bytes::from_elems(vec![self.factor]));
        let adds = || {
            self.outputs
                .iter()
                .map(|&(target, _)| target == Target::Earlier)
        };
        let launches = || {
            let pairs = sources.iter().zip(&targets).zip(adds());
            add_scaled(
                pairs
                    .map(|((from, to), adds)| (from.clone(), to, adds))
                    .collect(),
                &factor,
            );
        };
        match &self.recorded {
            Some(Recorded { graphs, .. }) => {
                let read = Vec::from_iter(sources.iter().chain([&factor]));
                let variant = adds().map(u64::from).collect();
                // SAFETY: the launches use these buffers, and differ only in which of them they add to.
                unsafe { graphs.run(&Vec::from_iter(&targets), &read, variant, launches) };
            }
            None => launches(),
        }
        targets
    }
}
