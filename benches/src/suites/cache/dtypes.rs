//! Every element type, written, reopened and read back bit for bit.

use std::path::Path;

use burn::tensor::kind::Autodiff;
use burn::tensor::{self, Bool, BoolStore, Device, Float, Int, Tensor, TensorData};
use firebox_cache::Cached;

use firebox_store::{DType, Field, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::suite::prelude::*;

const METRIC: &str = "read back identical";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dtypes {
    records: usize,
    elements: usize,
}

impl Suite for Dtypes {
    const NAME: &str = "dtypes";
    const TITLE: &str = "Element types";
    const ABOUT: &str = "Random bit patterns of each type, NaNs among them, written, reopened \
        and compared: in the store alone, and through the cache on each backend that has the type.";
    const PARAMS: &[&str] = &["records", "elements"];

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("records", self.records, 1..=1_000_000)
            .memory("records", &[self.records, self.elements, 64]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let folder = cx.scratch()?;
        let check = |&dtype: &DType| {
            cx.case(&dtype.to_string(), |case| {
                self.check(case, folder.path(), dtype)
            })
        };
        let identical = Vec::from_iter(DType::ALL.iter().filter_map(check));
        cx.case("all types", |case| {
            let (all, cached) = (DType::ALL.len(), identical.iter().filter(|it| **it).count());
            case.finding(format!(
                "{} of {all} types come back bit for bit from the store, and {cached} of \
                 them were also checked through the cache.",
                identical.len()
            ));
            Ok(())
        });
        Ok(())
    }
}

impl Dtypes {
    /// Returns whether the device has the type, so that it went through the cache too.
    fn check(&self, case: &Case, folder: &Path, dtype: DType) -> Result<bool> {
        let (device, bytes) = (&case.cx.device, self.random_values(dtype));
        self.through_store(&folder.join("store"), dtype, &bytes)?;
        case.detail("store", METRIC, Unit::Bytes, bytes.len() as f64);
        match in_burn(dtype) {
            None => return Ok(false),
            Some(it) if it.is_bool() => self.through_cache::<Bool>(folder, it, &bytes, device)?,
            Some(it) if !device.supports_dtype(it) => {
                let reason = format!("this device has no {}", it.name());
                case.record([case.row("cache").skipped(METRIC, reason)]);
                return Ok(false);
            }
            Some(it) if it.is_float() => self.through_cache::<Float>(folder, it, &bytes, device)?,
            Some(it) => self.through_cache::<Int>(folder, it, &bytes, device)?,
        }
        case.detail("cache", METRIC, Unit::Bytes, bytes.len() as f64);
        Ok(true)
    }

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
        let keys = Vec::from_iter((0..self.records).map(|index| format!("{dtype}/{index}")));
        let (store, shape) = (Store::open(path)?, [self.records, self.elements]);
        store.put_rows(&keys, &[Field::new("values", dtype, &shape, bytes)])?;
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
            let found = output.dtype();
            ensure!(found == on_device, "a {name} has the type {found:?}");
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
    let numbers = [U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
    match dtype {
        DType::Bool => Some(Bool(BoolStore::U8)),
        _ => (numbers.into_iter()).find(|known| known.name() == dtype.to_string()),
    }
}
