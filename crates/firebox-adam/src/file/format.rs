//! The names and the manifest that writing and reading agree on.

use std::collections::BTreeMap;

use burn::tensor::{DType, TensorData};
use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    encoding::{Moments, Planes},
    scaling::ScaleState,
};

/// Format 2 adds the average, and format 3 the steps that it has yet to follow. A file is written in
/// the oldest format that holds it, so that older releases read it if they can.
pub(super) const NEWEST_FORMAT: u32 = 3;
pub(super) const FORMAT_KEY: &str = "firebox_adam.format";
pub(super) const MANIFEST_KEY: &str = "firebox_adam.parameters";
pub(super) const LOSS_SCALE_KEY: &str = "firebox_adam.loss_scale";

/// Every parameter of the model, by name.
pub(super) type Manifest = BTreeMap<String, Record>;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub shape: Vec<usize>,
    pub dtype: String,
    /// With 0, the parameter has no tensors in the file.
    pub steps: u64,
    /// The steps without a gradient since the last update, which the average has yet to follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_steps: Option<u64>,
    /// In hexadecimal, because many JSON readers lose the low bits of a 64-bit number.
    pub checksum: String,
    /// Tells apart parameters that share a path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What the moments were last updated with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub betas: Option<(f64, f64)>,
}

/// The state of a dynamic loss scale.
#[derive(Serialize, Deserialize)]
pub(super) struct LossScale {
    scale: f64,
    streak: u32,
    skipped: u64,
    checksum: String,
}

impl LossScale {
    pub fn new(
        ScaleState {
            scale,
            streak,
            skipped,
        }: ScaleState,
    ) -> Self {
        let checksum = checksum(skipped, [&scale.to_le_bytes()[..], &streak.to_le_bytes()]);
        Self {
            scale,
            streak,
            skipped,
            checksum,
        }
    }

    /// None if it is damaged.
    pub fn scale_state(&self) -> Option<ScaleState> {
        let Self {
            scale,
            streak,
            skipped,
            ..
        } = *self;
        Some(ScaleState {
            scale,
            streak,
            skipped,
        })
        .filter(|&scale_state| Self::new(scale_state).checksum == self.checksum)
    }
}

/// A plane as the file describes it.
pub(super) struct Stored {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// The dtype that it has in memory.
    pub held_as: DType,
}

pub(super) const AVERAGE: &str = "average";
pub(super) const PLANE_NAMES: [&str; 6] = [
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "master",
    "moments",
    AVERAGE,
];

pub(super) fn stored(parameter: &str, shape: &[usize], dtypes: Planes<DType>) -> Planes<Stored> {
    let [first, second, max_second, master, packed, average] = PLANE_NAMES;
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
        moments: match dtypes.moments {
            Moments::Wide { first: dtype, .. } => Moments::Wide {
                first: plane(first, dtype),
                second: plane(second, dtype),
            },
            Moments::PackedBf16(words) => Moments::PackedBf16(Stored {
                dtype: Dtype::BF16,
                shape: [shape, &[2]].concat(),
                ..plane(packed, words)
            }),
        },
        average: dtypes.average.map(|dtype| plane(average, dtype)),
        max_second: dtypes.max_second.map(|dtype| plane(max_second, dtype)),
        master: dtypes.master.map(|dtype| plane(master, dtype)),
    }
}

pub(super) fn tensor_name(parameter: &str, plane: &str) -> String {
    format!("{parameter}:{plane}")
}

pub(super) fn state_checksum(
    steps: u64,
    planes: Option<&Planes<TensorData>>,
    idle_steps: Option<u64>,
) -> String {
    let planes = planes.into_iter().flat_map(|all| all.as_ref().present());
    let idle_steps = idle_steps.map(u64::to_le_bytes);
    let idle_steps = idle_steps.iter().map(|bytes| &bytes[..]);
    checksum(steps, planes.map(TensorData::as_bytes).chain(idle_steps))
}

fn checksum<'a>(steps: u64, planes: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = Xxh3::new();
    hasher.update(&steps.to_le_bytes());
    planes.into_iter().for_each(|plane| hasher.update(plane));
    format!("{:016x}", hasher.digest())
}
