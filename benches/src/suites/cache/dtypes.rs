//! Every element type, written, reopened and read back bit for bit.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use burn::tensor::kind::Autodiff;
use burn::tensor::{self, Bool, BoolStore, Device, Float, Int, Tensor, TensorData};
use firebox_cache::Cached;
use firebox_report::{Better, Unit};
use firebox_store::{DType, Field, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use crate::suite::{Context, Limits, Suite};

const METRIC: &str = "read back identical";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dtypes {
    records: usize,
    elements: usize,
}

impl Suite for Dtypes {
    const NAME: &'static str = "dtypes";
    const TITLE: &'static str = "Element types";
    const ABOUT: &'static str = "Random bit patterns of each type, NaNs among them, written, reopened \
        and compared: in the store alone, and through the cache on each backend that has the type.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("records", self.records, 1..=1_000_000)
            .count("elements", self.elements, 1..=1 << 24)
            .memory("records", &[self.records, self.elements, 64]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let folder = cx.scratch()?;
        for &dtype in DType::ALL {
            cx.case(&dtype.to_string(), |case| {
                let row = case
                    .row("store")
                    .param("records", self.records)
                    .param("elements", self.elements);
                let bytes = self.random_values(dtype);
                let identical = |subject| {
                    let measurement =
                        row.subject(subject)
                            .value(METRIC, Unit::Bytes, bytes.len() as f64);
                    case.record(measurement.better(Better::Neither).detail());
                };
                self.through_store(&folder.path().join("store"), dtype, &bytes)?;
                identical("store");

                let (folder, device) = (folder.path(), cx.device());
                let Some(dtype) = in_burn(dtype) else {
                    return Ok(());
                };
                match dtype {
                    tensor::DType::Bool(_) => {
                        self.through_cache::<Bool>(folder, dtype, &bytes, device)?
                    }
                    _ if !device.supports_dtype(dtype) => {
                        let reason = format!("this device has no {}", dtype.name());
                        case.record(row.subject("cache").skipped(METRIC, reason));
                        return Ok(());
                    }
                    _ if dtype.is_float() => {
                        self.through_cache::<Float>(folder, dtype, &bytes, device)?
                    }
                    _ => self.through_cache::<Int>(folder, dtype, &bytes, device)?,
                }
                identical("cache");
                Ok(())
            });
        }
        Ok(())
    }
}

impl Dtypes {
    fn random_values(&self, dtype: DType) -> Vec<u8> {
        let mut bytes = vec![0; self.records * self.elements * dtype.size()];
        StdRng::seed_from_u64(0).fill(&mut bytes[..]);
        // All ones is a NaN with a payload in every float type.
        bytes[..dtype.size()].fill(u8::MAX);
        if matches!(dtype, DType::Bool | DType::Bool32) {
            for (index, byte) in bytes.iter_mut().enumerate() {
                *byte &= u8::from(index % dtype.size() == 0);
            }
        }
        bytes
    }

    fn through_store(&self, path: &Path, dtype: DType, bytes: &[u8]) -> Result<()> {
        let keys: Vec<_> = (0..self.records)
            .map(|index| format!("{dtype}/{index}"))
            .collect();
        let store = Store::open(path)?;
        store.put_rows(
            &keys,
            &[Field::new(
                "values",
                dtype,
                vec![self.records, self.elements],
                bytes,
            )],
        )?;
        store.close()?;

        let store = Store::builder().read_only(true).open(path)?;
        for (key, written) in keys.iter().zip(bytes.chunks(self.elements * dtype.size())) {
            let record = store
                .get(key)?
                .with_context(|| format!("{key} is missing"))?;
            let written = Field::new("values", dtype, vec![self.elements], written);
            ensure!(record.fields().eq([written]), "{key} came back changed");
        }
        Ok(())
    }

    fn through_cache<K: Autodiff + 'static>(
        &self,
        folder: &Path,
        dtype: tensor::DType,
        bytes: &[u8],
        device: &Device,
    ) -> Result<()> {
        let keys = Vec::from_iter(0..self.records);
        // The identity, as a module without weights.
        let open = || {
            Cached::builder(folder, dtype.name())
                .checked_hits(0)
                .trust_keys(true)
                .keep_non_finite(true)
                .open(0u8, |_, x: Tensor<2, K>| x)
        };
        let data = TensorData::from_bytes_vec(bytes.to_vec(), [self.records, self.elements], dtype);
        let input = Tensor::from_data(data, (device, dtype));
        let on_device = input.dtype();

        let cached = open()?;
        let miss = cached.forward_batch(&keys, input)?;
        cached.flush()?;
        drop(cached);
        let hit = open()?.forward(&keys, device, |_| Err("the reopened cache missed".into()))?;
        for (name, output) in [("miss", miss), ("hit", hit)] {
            ensure!(
                output.dtype() == on_device,
                "a {name} has the type {}",
                output.dtype().name()
            );
            // Only booleans are converted here: each backend has its own width for them.
            ensure!(
                output.try_into_data()?.try_cast(dtype)?.as_bytes() == bytes,
                "a {name} came back changed"
            );
        }
        Ok(())
    }
}

/// `None` for complex numbers, and for the types that the cache keeps as `f32` and `bool`.
fn in_burn(dtype: DType) -> Option<tensor::DType> {
    use tensor::DType::*;
    let all = [
        Bool(BoolStore::U8),
        U8,
        U16,
        U32,
        U64,
        I8,
        I16,
        I32,
        I64,
        F16,
        BF16,
        F32,
        F64,
    ];
    let name = |known: &tensor::DType| {
        if known.is_bool() {
            "bool"
        } else {
            known.name()
        }
    };
    all.into_iter()
        .find(|known| name(known) == dtype.to_string())
}
