#![doc = include_str!("../README.md")]
// Without a CPU backend's feature every layer takes Burn's operations, and no kernel is reached.
#![cfg_attr(
    not(any(feature = "flex", feature = "ndarray")),
    allow(unused, unreachable_code)
)]

mod cpu;
mod error;
mod fused;
mod kernels;
mod layers;
mod operation;

pub use error::Error;
pub use firebox_backend::{Vectors, release_buffers};
pub use fused::{Fused, FusedRelu};
pub use kernels::activation::Activation;
pub use layers::attention::Attention;
pub use layers::batch_norm::FusedBatchNorm;
pub use layers::conv::FrozenConv;
pub use layers::dropout::FusedDropout;
pub use layers::linear::{FusedLinear, linear};
pub use layers::loss::{FusedLoss, IGNORED, Projection, cross_entropy};
pub use layers::mask::Mask;
pub use layers::norm::FusedNorm;
pub use layers::rotary::Rotary;

/// The traits that give Burn's modules their `fused` methods, and what those take.
pub mod prelude {
    pub use crate::{
        Activation, Attention, FrozenConv, Fused, FusedBatchNorm, FusedDropout, FusedLinear,
        FusedLoss, FusedNorm, FusedRelu, Mask, Rotary, cross_entropy,
    };
}
