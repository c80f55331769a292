//! The arithmetic of the layers on a CPU, on plain slices. Nothing here knows Burn.

pub mod activation;
pub mod attention;
pub mod batch_norm;
pub mod conv;
pub mod copy;
pub mod dropout;
mod lanes;
pub mod linear;
pub mod loss;
pub mod matrix;
pub mod norm;
mod panels;
pub mod pool;
mod product;
pub mod rotary;
pub mod rows;
mod tile;
mod vector;
pub mod window;
