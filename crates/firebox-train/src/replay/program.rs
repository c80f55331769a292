//! What a replay needs of a pass's operations, or why it cannot stand in for them.
//!
//! Each tensor is named by a hash of the operation that made it, with the names of its inputs and
//! every scalar, shape and range. So two passes have the same fingerprint exactly when a recording
//! of one would do for the other.

use std::collections::{HashMap, HashSet};

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use burn_ir::{
    FloatOperationIr, IrVisitorMut, NumericOperationIr, OperationIr, RandomOpIr, TensorId,
    TensorIr, TensorStatus,
};
use firebox_backend::cube::Mask;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::report::Reason;

pub(super) type Fingerprint = u64;

/// A tensor that the closure has made from uploads alone.
#[derive(Clone, Debug)]
pub(super) struct Constant {
    pub id: TensorId,
    pub tensor: CubeTensor,
    /// Of its shape, dtype and bytes.
    pub hash: u64,
}

/// A traced pass.
#[derive(Clone)]
pub(super) struct Listing {
    pub operations: Vec<OperationIr>,
    /// What each replay is given anew, which goes by its position.
    pub given: Vec<TensorIr>,
    pub constants: Vec<Constant>,
    pub results: Vec<TensorIr>,
    /// What else may outlive the pass.
    pub kept: Vec<TensorId>,
    /// All that the pass gave besides tensors.
    pub notes: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Program {
    pub fingerprint: Fingerprint,
    pub operations: Vec<OperationIr>,
    pub given: Vec<TensorIr>,
    pub constants: Vec<Constant>,
    /// Frozen weights, and tensors that the closure holds.
    pub outside: Vec<TensorIr>,
    pub draws: Vec<RandomOpIr>,
    pub results: Vec<TensorIr>,
}

impl Program {
    pub fn new(listing: Listing) -> Result<Self, Reason> {
        let Listing {
            operations,
            given,
            constants,
            results,
            kept,
            notes,
        } = listing;
        if operations.iter().any(is_opaque) {
            return Err(Reason::Opaque);
        }
        let stays: HashSet<_> = results.iter().map(|result| result.id).chain(kept).collect();
        if alive(&operations).any(|tensor| !stays.contains(&tensor.id)) {
            return Err(Reason::KeepsTensor);
        }
        let mut operations = without_uploads(operations, &constants, &results)?;
        let draws = draws(&operations, &results)?;

        let positions =
            (given.iter().enumerate()).map(|(at, tensor)| (tensor.id, mix(1, at as u64)));
        let hashes = constants
            .iter()
            .map(|constant| (constant.id, mix(3, constant.hash)));
        let mut names = Names {
            names: positions.chain(hashes).collect(),
            ..Names::default()
        };
        operations.retain(|operation| names.add(operation));
        let mut fingerprint = notes.into_iter().fold(names.sum, mix);
        for result in &results {
            fingerprint = mix(fingerprint, names.of(result));
        }
        Ok(Self {
            fingerprint,
            operations,
            given,
            constants,
            outside: names.outside,
            draws,
            results,
        })
    }
}

/// The tensors that are made from uploads alone and are still there after these operations.
pub(super) fn uploaded(operations: &[OperationIr]) -> Vec<TensorIr> {
    let mut uploaded = HashSet::new();
    for operation in operations {
        let mut inputs = operation.inputs().peekable();
        let is_derived = inputs.peek().is_some() && inputs.all(|it| uploaded.contains(&it.id));
        if is_derived || matches!(operation, OperationIr::Init(_)) {
            uploaded.extend(operation.outputs().map(|output| output.id));
        }
    }
    let alive = alive(operations).filter(|tensor| uploaded.contains(&tensor.id));
    alive.cloned().collect()
}

/// The uploads themselves, in their order.
pub(super) fn uploads(operations: &[OperationIr]) -> impl Iterator<Item = &TensorIr> {
    let uploads = operations
        .iter()
        .filter(|it| matches!(it, OperationIr::Init(_)));
    uploads.flat_map(OperationIr::outputs)
}

/// What the operations make, and neither consume nor drop.
fn alive(operations: &[OperationIr]) -> impl Iterator<Item = &TensorIr> {
    let inputs = operations.iter().flat_map(OperationIr::inputs);
    let consumed = inputs.filter(|input| input.status == TensorStatus::ReadWrite);
    let consumed: HashSet<_> = consumed.map(|input| input.id).collect();
    let outputs = operations.iter().flat_map(OperationIr::outputs);
    outputs.filter(move |output| !consumed.contains(&output.id))
}

pub(super) fn as_draw(operation: &OperationIr) -> Option<&RandomOpIr> {
    match operation {
        OperationIr::Float(_, FloatOperationIr::Random(draw))
        | OperationIr::NumericInt(_, NumericOperationIr::IntRandom(draw)) => Some(draw),
        _ => None,
    }
}

/// Our dropout's, which is drawn inside the recording.
pub(super) fn as_mask(operation: &OperationIr) -> Option<Mask> {
    match operation {
        OperationIr::Custom(custom) => Mask::of(custom),
        _ => None,
    }
}

/// Whether the operation's description is not enough to launch it.
fn is_opaque(operation: &OperationIr) -> bool {
    match operation {
        OperationIr::Custom(_) => as_mask(operation).is_none(),
        OperationIr::Distributed(_) => true,
        OperationIr::Drop(_) | OperationIr::Float(_, FloatOperationIr::Dequantize(_)) => false,
        _ => (operation.nodes().iter()).any(|tensor| matches!(tensor.dtype, DType::QFloat(_))),
    }
}

/// Leaves out the making of the constants. Fusion does not show what is uploaded, so whatever
/// depends on an upload in another way is lost.
fn without_uploads(
    mut operations: Vec<OperationIr>,
    constants: &[Constant],
    results: &[TensorIr],
) -> Result<Vec<OperationIr>, Reason> {
    let constants: HashSet<_> = constants.iter().map(|constant| constant.id).collect();
    let mut lost = HashSet::new();
    operations.retain(|operation| {
        let outputs = || operation.outputs().map(|output| output.id);
        let is_left_out = matches!(operation, OperationIr::Init(_))
            || operation.inputs().any(|input| lost.contains(&input.id))
            || outputs().any(|id| constants.contains(&id));
        if is_left_out {
            lost.extend(outputs().filter(|id| !constants.contains(id)));
        }
        !is_left_out
    });
    match results.iter().any(|result| lost.contains(&result.id)) {
        true => Err(Reason::Uploads),
        false => Ok(operations),
    }
}

/// The random tensors, in their order. One that no result depends on may have been drawn for the host to read.
fn draws(operations: &[OperationIr], results: &[TensorIr]) -> Result<Vec<RandomOpIr>, Reason> {
    let mut needed: HashSet<_> = results.iter().map(|result| result.id).collect();
    let mut draws = Vec::new();
    for operation in operations.iter().rev() {
        let is_needed = operation
            .outputs()
            .any(|output| needed.contains(&output.id));
        match (as_draw(operation), is_needed) {
            (Some(draw), true) => draws.push(draw.clone()),
            (Some(_), false) => return Err(Reason::Random),
            (None, true) => needed.extend(operation.inputs().map(|input| input.id)),
            (None, false) if as_mask(operation).is_some() => return Err(Reason::Random),
            (None, false) => {}
        }
    }
    draws.reverse();
    Ok(draws)
}

#[derive(Default)]
struct Names {
    names: HashMap<TensorId, u64>,
    outside: Vec<TensorIr>,
    /// Of all operations' hashes, whatever their order.
    sum: u64,
    draws: u64,
}

impl Names {
    /// A tensor from outside goes by its id, which a new value never has.
    fn of(&mut self, tensor: &TensorIr) -> u64 {
        *self.names.entry(tensor.id).or_insert_with(|| {
            self.outside.push(tensor.clone());
            mix(2, tensor.id.value())
        })
    }

    /// False for the drop of a tensor that the pass has not used.
    fn add(&mut self, operation: &OperationIr) -> bool {
        if let OperationIr::Drop(tensor) = operation {
            return self.names.contains_key(&tensor.id);
        }
        let mut named = operation.clone();
        named.visit_mut(self);
        // The operations' own `Hash` leaves some arguments out.
        let mut hash = xxh3_64(format!("{named:?}").as_bytes());
        if as_draw(operation).is_some() {
            self.draws += 1;
            hash = mix(hash, self.draws);
        }
        self.sum = self.sum.wrapping_add(hash);
        for (position, output) in operation.outputs().enumerate() {
            self.names.insert(output.id, mix(hash, position as u64));
        }
        true
    }
}

impl IrVisitorMut for Names {
    fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
        let is_output = tensor.status == TensorStatus::NotInit;
        tensor.id = TensorId::new(if is_output { 0 } else { self.of(tensor) });
        // Which use is the last depends on when handles are dropped.
        tensor.status = TensorStatus::NotInit;
    }
}

fn mix(hash: u64, value: u64) -> u64 {
    xxh3_64_with_seed(&value.to_le_bytes(), hash)
}
