//! The promises of the result model, its renderings and the comparison of runs.

mod browser;
mod compare;
mod file;
mod highlights;
mod merge;
mod model;
mod noise;
mod render;
mod sample;
mod speedups;
mod targets;
mod turns;
