//! A durable, checksummed, memory-mapped map from keys to records of named tensors.
