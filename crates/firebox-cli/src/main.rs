//! The firebox command: stores, reports and comparisons.

fn main() {}
