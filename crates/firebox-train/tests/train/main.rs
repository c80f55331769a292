//! One test binary, because each one links all of Burn.

mod between_steps;
mod checkpoint;
mod clones;
mod closures;
mod counts;
mod models;
mod neighbours;
mod non_finite;
mod optimizer;
mod ranks;
mod recipe;
mod replayed_share;
mod seeds;
mod shapes;
mod statistics;
mod support;
