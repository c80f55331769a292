//! The state file: safetensors with one tensor per plane, and a manifest in its metadata.

mod read;
mod write;

use std::collections::BTreeMap;

use burn::tensor::DType;
use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

pub(crate) use read::load;
pub(crate) use write::save;

use crate::cpu::Planes;

const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "firebox_adam.format";
const MANIFEST_KEY: &str = "firebox_adam.parameters";

/// Every parameter of the model, by path.
type Manifest = BTreeMap<String, Record>;

#[derive(Serialize, Deserialize)]
struct Record {
    shape: Vec<usize>,
    dtype: String,
    /// With 0, the parameter has no tensors in the file.
    steps: u64,
    /// In hexadecimal, because many JSON readers lose the low bits of a 64-bit number.
    checksum: String,
}

/// A plane as the file describes it.
struct Stored {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    /// The dtype that it has in memory.
    held_as: DType,
}

const PLANE_NAMES: [&str; 5] = [
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "master",
    "moments",
];

fn stored(parameter: &str, shape: &[usize], dtypes: Planes<DType>) -> Planes<Stored> {
    let [first, second, max_second, master, packed] = PLANE_NAMES;
    let plane = |name: &str, held_as: DType| Stored {
        name: tensor_name(parameter, name),
        dtype: if held_as == DType::F64 {
            Dtype::F64
        } else {
            Dtype::F32
        },
        shape: shape.to_vec(),
        held_as,
    };
    Planes {
        first: match dtypes.second {
            Some(_) => plane(first, dtypes.first),
            None => Stored {
                dtype: Dtype::BF16,
                shape: [shape, &[2]].concat(),
                ..plane(packed, dtypes.first)
            },
        },
        second: dtypes.second.map(|dtype| plane(second, dtype)),
        max_second: dtypes.max_second.map(|dtype| plane(max_second, dtype)),
        master: dtypes.master.map(|dtype| plane(master, dtype)),
    }
}

fn tensor_name(parameter: &str, plane: &str) -> String {
    format!("{parameter}:{plane}")
}

fn checksum<'a>(steps: u64, planes: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = Xxh3::new();
    hasher.update(&steps.to_le_bytes());
    planes.into_iter().for_each(|plane| hasher.update(plane));
    format!("{:016x}", hasher.digest())
}
