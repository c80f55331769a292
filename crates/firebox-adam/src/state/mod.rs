//! What the optimizer remembers about one parameter, and where it keeps that.

mod bucket;
mod data;
mod storage;

pub(crate) use bucket::{Bucket, BucketTensors, BucketView};
pub(crate) use data::{cast, flat, host_zeros, plane_bytes, read, reshaped, upload};
pub(crate) use storage::{HostState, State, Storage};
