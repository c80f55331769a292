use std::path::Path;
use std::sync::OnceLock;

use burn::data::dataloader::batcher::Batcher;
use burn::module::{Module, Param};
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Tensor, TensorData};
use firebox_cache::store::{DType, Field, Store};
use firebox_cache::{Cached, CachedBuilder, Key};

pub type Cached2 = Cached<Tensor<2>, Tensor<2>>;

pub const WEIGHTS: [f32; 3] = [2.0, -1.0, 0.25];

#[expect(deprecated, reason = "the ndarray backend is still supported")]
pub fn ndarray() -> Device {
    Device::ndarray()
}

pub fn cpu_devices() -> [Device; 2] {
    [Device::flex(), ndarray()]
}

/// flex, ndarray and, where there is an adapter, wgpu.
pub fn devices() -> Vec<Device> {
    static WGPU: OnceLock<Option<Device>> = OnceLock::new();
    let wgpu = WGPU.get_or_init(|| {
        let required = std::env::var("FIREBOX_REQUIRE_WGPU").is_ok_and(|value| value == "1");
        let report = |error: &_| {
            assert!(
                !required,
                "FIREBOX_REQUIRE_WGPU=1, and there is no adapter: {error}"
            );
            // Unlike `eprintln!`, this shows when a test passes.
            let line = format!("skipped on wgpu: {error}\n");
            std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
        };
        Device::wgpu_options().init().inspect_err(report).ok()
    });
    cpu_devices().into_iter().chain(wgpu.clone()).collect()
}

/// Multiplies each row by its weights, which is exact on every backend.
#[derive(Module, Debug)]
pub struct Scale {
    pub weight: Param<Tensor<2>>,
}

impl Scale {
    pub fn new(device: &Device) -> Self {
        Self::with(WEIGHTS, device)
    }

    pub fn with(weights: [f32; 3], device: &Device) -> Self {
        Self {
            weight: Param::from_data([weights], device),
        }
    }

    pub fn forward(&self, input: Tensor<2>) -> Tensor<2> {
        input * self.weight.val()
    }
}

pub fn builder(folder: impl AsRef<Path>) -> CachedBuilder {
    Cached::builder(folder, "scale")
}

/// For tests of what is loaded: only misses are, and no hit is checked.
pub fn trusting(folder: impl AsRef<Path>) -> CachedBuilder {
    builder(folder).trust_keys(true).checked_hits(0)
}

pub fn open(builder: CachedBuilder, device: &Device) -> Cached2 {
    builder.open(Scale::new(device), Scale::forward).unwrap()
}

pub fn input_row(id: usize) -> [f32; 3] {
    let id = id as f32;
    [id + 1000.0, id + 0.5, -id]
}

pub fn inputs(ids: &[usize], device: &Device) -> Tensor<2> {
    let values = ids.iter().flat_map(|&id| input_row(id)).collect::<Vec<_>>();
    Tensor::from_data(TensorData::new(values, [ids.len(), 3]), device)
}

/// What [`Scale`] gives, worked out without Burn.
pub fn expected(ids: &[usize]) -> Vec<f32> {
    let row = |id| {
        input_row(id)
            .into_iter()
            .zip(WEIGHTS)
            .map(|(input, weight)| input * weight)
    };
    ids.iter().flat_map(|&id| row(id)).collect()
}

pub fn values<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Vec<f32> {
    tensor.into_data().iter::<f32>().collect()
}

/// Asks for `ids` under `keys`, checks the answer, and returns the ids that were loaded.
pub fn ask_as(cached: &Cached2, keys: &[impl Key], ids: &[usize], device: &Device) -> Vec<usize> {
    let mut loaded = Vec::new();
    let output = cached.forward(keys, device, |positions| {
        loaded = positions.iter().map(|&position| ids[position]).collect();
        Ok(inputs(&loaded, device))
    });
    let output = output.unwrap();
    assert_eq!(
        (output.dims(), output.device()),
        ([ids.len(), 3], device.clone())
    );
    assert_eq!(values(output), expected(ids), "on {device:?}");
    loaded
}

pub fn ask(cached: &Cached2, ids: &[usize], device: &Device) -> Vec<usize> {
    ask_as(cached, ids, ids, device)
}

/// Flips one bit of the output for `id` in a closed cache.
pub fn damage(cache: &Path, id: usize) {
    let payload: Vec<u8> = expected(&[id])
        .into_iter()
        .flat_map(f32::to_le_bytes)
        .collect();
    let mut flipped = 0;
    for entry in std::fs::read_dir(cache).unwrap() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_some_and(|extension| extension == "fbseg")
        {
            let mut bytes = std::fs::read(&path).unwrap();
            if let Some(at) = bytes
                .windows(payload.len())
                .position(|window| window == payload)
            {
                bytes[at] ^= 1;
                std::fs::write(&path, bytes).unwrap();
                flipped += 1;
            }
        }
    }
    assert_eq!(flipped, 1);
}

pub fn path_of<I, O>(cached: &Cached<I, O>) -> std::path::PathBuf {
    cached.cache().unwrap().path().to_owned()
}

pub fn put(store: &Store, key: &str, shape: &[usize], values: &[f32]) {
    let bytes: Vec<u8> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    store
        .put(key, &[Field::new("imported", DType::F32, shape, &bytes)])
        .unwrap();
}

/// Has `expected(&[id])` under each id below four.
pub fn latents(path: &Path) -> Store {
    let store = Store::open(path).unwrap();
    (0..4).for_each(|id| put(&store, &id.to_string(), &[3], &expected(&[id])));
    store
}

pub struct Inputs;

impl Batcher<usize, Tensor<2>> for Inputs {
    fn batch(&self, ids: Vec<usize>, device: &Device) -> Tensor<2> {
        inputs(&ids, device)
    }
}
