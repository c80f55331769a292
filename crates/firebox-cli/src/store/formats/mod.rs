//! Other programs' files.

pub mod arrow;
pub mod column;
pub mod evidence;
mod fortran;
pub mod mapping;
pub mod npy;
pub mod npz;
pub mod pandas;
pub mod parquet;
pub mod partition;
pub mod rows;
pub mod safetensors;
pub mod shards;
pub mod table;
pub mod tensor;
