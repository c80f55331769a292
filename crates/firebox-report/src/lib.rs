//! Benchmark results, and reports rendered from them.
