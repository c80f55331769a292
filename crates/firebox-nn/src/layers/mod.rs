//! Burn's modules on the kernels. Each file checks shapes, offers its operation to the kernels, and
//! holds its twin in Burn's operations, which serves every other device and dtype.

pub mod attention;
pub mod batch_norm;
pub mod conv;
pub mod dropout;
pub mod linear;
pub mod loss;
mod loss_twin;
pub mod mask;
pub mod norm;
mod pool;
pub mod rotary;
mod transformer;
mod weights;
