//! The statistics against NumPy's and SciPy's, at their edges, and by simulation.

mod coverage;
mod edges;
mod recorder;
mod reference;
