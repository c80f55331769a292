//! The seed of the forward pass that this thread is in, from which dropout on a GPU takes its masks.

use std::cell::Cell;

use burn::tensor::Tensor;

thread_local! {
    /// The seed, and the number of masks that have been drawn from it.
    static PASS: Cell<Option<(u64, u32)>> = const { Cell::new(None) };
}

/// Starts a forward pass with this seed, or ends the pass.
pub fn seed_pass(seed: Option<u64>) {
    PASS.set(seed.map(|seed| (seed, 0)));
}

/// The pass's next dropout mask for `x`, without autodiff: 0 where an element is dropped, and
/// elsewhere 1 ÷ (1 − `rate`). None outside a [seeded](seed_pass) pass, and off a CubeCL device.
#[cfg_attr(not(feature = "cubecl"), allow(unused_variables))]
pub fn dropout_factors<const D: usize>(x: &Tensor<D>, rate: f64) -> Option<Tensor<D>> {
    #[cfg(feature = "cubecl")]
    if let Some((seed, number)) = PASS.get()
        && let burn::backend::DispatchDevice::Cube(device) =
            x.device().without_autodiff().as_dispatch()
        && x.dtype().is_float()
        // The kernel counts positions in 32 bits.
        && (1..1 << 31).contains(&x.shape().num_elements())
    {
        PASS.set(Some((seed, number.wrapping_add(1))));
        let like = (x.shape(), x.dtype());
        let factors = crate::cube::Mask::queue((seed, number), rate, like, device);
        return Some(Tensor::from_dispatch(factors));
    }
    None
}
