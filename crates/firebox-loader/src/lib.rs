//! An ordered, resumable, prefetching data loader.
