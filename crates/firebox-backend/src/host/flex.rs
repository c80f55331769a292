//! Flex lets a tensor's bytes have any owner, so a buffer simply goes along with them.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::slice;

pub(super) use burn::backend::flex::FlexTensor as Tensor;
use burn::backend::flex::Layout;
use burn::tensor::{AllocationProperty, Bytes, DType};
use burn_std::{AccessError, AccessPolicy, AllocationController};

use crate::pool::{Buffer, LINE};

pub(super) fn tensor(buffer: Buffer, stored: Vec<usize>, axes: &[usize]) -> Tensor {
    let len = size_of_val(&*buffer);
    // SAFETY: the loan has `len` bytes, and all are initialised.
    let bytes = unsafe { Bytes::from_controller(Box::new(Loan(buffer)), len) };
    let layout = Layout::contiguous(stored.into()).permute(axes);
    Tensor::new(bytes, layout, DType::F32)
}

pub(super) fn readable(tensor: Tensor) -> Option<Tensor> {
    let is_flipped = tensor.layout().strides().iter().any(|&stride| stride < 0);
    (tensor.dtype() == DType::F32).then(|| match is_flipped {
        true => tensor.to_contiguous(),
        false => tensor,
    })
}

pub(super) fn memory(tensor: &Tensor) -> (&[f32], Vec<usize>) {
    let layout = tensor.layout();
    let strides = layout.strides().iter().map(|stride| stride.unsigned_abs());
    let memory = match layout.num_elements() {
        // An empty tensor's bytes need not be aligned, nor its offset within them.
        0 => &[],
        _ => &tensor.storage()[layout.start_offset()..],
    };
    (memory, strides.collect())
}

struct Loan(Buffer);

impl AllocationController for Loan {
    fn alloc_align(&self) -> usize {
        LINE * size_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Native
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        let bytes = size_of_val(&*self.0);
        // SAFETY: these are the bytes of the buffer, for as long as it is borrowed.
        Ok(unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), bytes) })
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        let bytes = size_of_val(&*self.0);
        // SAFETY: as above. The caller writes only initialised bytes, and any are a valid float.
        Ok(unsafe { slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), bytes) })
    }
}
