//! Measures Firebox beside Burn's own parts, LMDB and PyTorch.

fn main() {}
