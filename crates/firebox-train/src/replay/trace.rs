//! Watches the operations of a pass as Burn's fusion registers them.
//!
//! Each tensor is named by a hash of the operation that made it, with the names of its inputs and
//! every scalar, shape and range. So two passes have the same fingerprint exactly when a recording
//! of one would do for the other.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn::backend::Cube;
use burn_fusion::{
    custom::StreamId,
    observer::{BlockOperations, FusionObservation, FusionObserver},
};
use burn_ir::{
    FloatOperationIr, IrVisitorMut, NumericOperationIr, OperationIr, TensorId, TensorIr,
    TensorStatus,
};
use firebox_adam::cube_queue::Queue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{cube::Primitive, report::Reason};

pub(super) type Fingerprint = u64;

pub(super) struct Trace {
    watcher: Arc<Watcher>,
    /// Any tensor of the device.
    anchor: Primitive,
    _observation: FusionObservation,
}

impl Trace {
    /// `given` are the tensors that a replay is given anew, which are named by their position.
    pub fn start<'a>(anchor: &Primitive, given: impl Iterator<Item = &'a Primitive>) -> Self {
        Cube::drain(anchor);
        let names = (given.filter_map(Cube::id).enumerate())
            .map(|(position, id)| (id, mix(1, position as u64)));
        let watcher = Arc::new(Watcher {
            stream: StreamId::current(),
            seen: Mutex::new(Seen {
                names: names.collect(),
                ..Seen::default()
            }),
        });
        Self {
            anchor: anchor.clone(),
            _observation: FusionObservation::new(watcher.clone()),
            watcher,
        }
    }

    /// `results` must be all that is left of the pass, and `notes` all else that it gave.
    pub fn finish(self, results: &[Primitive], notes: &[u64]) -> Result<Fingerprint, Reason> {
        Cube::drain(&self.anchor);
        let mut seen = self.watcher.seen();
        if let Some(reason) = seen.obstacle.take() {
            return Err(reason);
        }
        let mut fingerprint = notes.iter().fold(seen.sum, |hash, &note| mix(hash, note));
        for id in results.iter().filter_map(Cube::id) {
            fingerprint = mix(fingerprint, seen.name(id));
            seen.alive.remove(&id);
        }
        if seen.alive.is_empty() {
            Ok(fingerprint)
        } else {
            Err(Reason::KeepsTensor)
        }
    }
}

struct Watcher {
    stream: StreamId,
    seen: Mutex<Seen>,
}

impl Watcher {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FusionObserver for Watcher {
    fn registered(&self, operation: &OperationIr) {
        // Fusion's thread runs each call on its caller's stream.
        if StreamId::current() == self.stream {
            self.seen().add(operation);
        }
    }

    fn block_starts(&self, _: BlockOperations<'_>) {}

    fn block_ran(&self) {}
}

#[derive(Default)]
struct Seen {
    names: HashMap<TensorId, u64>,
    /// Made by the pass, and neither consumed nor dropped.
    alive: HashSet<TensorId>,
    /// Of all operations' hashes, whatever their order.
    sum: u64,
    obstacle: Option<Reason>,
}

impl Seen {
    /// A tensor from elsewhere goes by its id, which a new value never has.
    fn name(&self, id: TensorId) -> u64 {
        self.names
            .get(&id)
            .copied()
            .unwrap_or_else(|| mix(2, id.value()))
    }

    fn add(&mut self, operation: &OperationIr) {
        let obstacle = match operation {
            OperationIr::Drop(tensor) => {
                self.alive.remove(&tensor.id);
                return;
            }
            OperationIr::Init(_) => Some(Reason::Uploads),
            OperationIr::Float(_, FloatOperationIr::Random(_))
            | OperationIr::NumericInt(_, NumericOperationIr::IntRandom(_)) => Some(Reason::Random),
            OperationIr::Custom(_) | OperationIr::Distributed(_) => Some(Reason::Opaque),
            _ => None,
        };
        self.obstacle = self.obstacle.take().or(obstacle);

        let mut named = operation.clone();
        named.visit_mut(self);
        // The operations' own `Hash` leaves some arguments out.
        let hash = xxh3_64(format!("{named:?}").as_bytes());
        self.sum = self.sum.wrapping_add(hash);
        for input in operation
            .inputs()
            .filter(|input| input.status == TensorStatus::ReadWrite)
        {
            self.alive.remove(&input.id);
        }
        for (position, output) in operation.outputs().enumerate() {
            self.names.insert(output.id, mix(hash, position as u64));
            self.alive.insert(output.id);
        }
    }
}

impl IrVisitorMut for Seen {
    fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
        let is_output = tensor.status == TensorStatus::NotInit;
        tensor.id = TensorId::new(if is_output { 0 } else { self.name(tensor.id) });
        // Which use is the last depends on when handles are dropped.
        tensor.status = TensorStatus::NotInit;
    }
}

fn mix(hash: u64, value: u64) -> u64 {
    xxh3_64_with_seed(&value.to_le_bytes(), hash)
}
