//! Each layer against its twin, against Burn's own module, and against PyTorch.

mod attention;
mod backend;
mod dropout;
mod images;
mod linear;
mod loss;
mod norm;
mod pytorch;
mod repeating;
mod shapes;
mod support;
