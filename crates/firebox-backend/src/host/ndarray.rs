//! An ndarray tensor's memory must be a `Vec` under a shared count. So one handle to each is kept
//! here, and the `Vec` goes back to the pool once that handle is the last.

pub(super) use burn::backend::ndarray::NdArrayTensor as Tensor;
use ndarray::{ArcArray1, ArrayViewD, Axis, Slice};
use parking_lot::Mutex;

use crate::pool::{self, Buffer};

static LENT: Mutex<Vec<ArcArray1<f32>>> = Mutex::new(Vec::new());

pub(super) fn tensor(buffer: Buffer, stored: Vec<usize>, axes: Vec<usize>) -> Tensor {
    let (cells, range) = buffer.into_parts();
    let mut array = ArcArray1::from(cells);
    if pool::is_pooled(array.len()) {
        LENT.lock().push(array.clone());
    }
    array.slice_axis_inplace(Axis(0), Slice::from(range));
    let array = array.into_shape_with_order(stored);
    let array = array.expect("the lengths were compared");
    array.permuted_axes(axes).into()
}

pub(super) fn reclaim() {
    for array in LENT.lock().extract_if(.., |array| array.is_unique()) {
        pool::give_back(array.into_owned().into_raw_vec_and_offset().0);
    }
}

/// Every kernel starts here, so this is where buffers come back.
pub(super) fn readable(tensor: Tensor) -> Option<Tensor> {
    reclaim();
    let view = view(&tensor)?;
    let is_flipped = view.strides().iter().any(|&stride| stride < 0);
    if view.is_empty() || (!is_flipped && view.to_slice_memory_order().is_some()) {
        return Some(tensor);
    }
    Some(view.as_standard_layout().into_owned().into_shared().into())
}

pub(super) fn memory(tensor: &Tensor) -> (&[f32], Vec<usize>) {
    let view = view(tensor).expect("the tensor is f32");
    let strides = view.strides().iter().map(|stride| stride.unsigned_abs());
    let memory = view.to_slice_memory_order().unwrap_or_default();
    (memory, strides.collect())
}

fn view(tensor: &Tensor) -> Option<ArrayViewD<'_, f32>> {
    match tensor {
        Tensor::F32(storage) => Some(storage.view()),
        _ => None,
    }
}
