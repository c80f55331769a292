use std::env;
use std::ops::RangeInclusive;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use burn::module::{Lora, ModuleMapper, Param};
use burn::prelude::*;
use burn::tensor::{DType, Gradients};
use firebox_nn::Vectors;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Of the largest value of a result, or of 1 if that is less.
const TOLERANCE: f64 = 3e-5;
/// Except on flex, Burn takes the slope of GELU from the form with tanh.
const TOLERANCE_OFF_FLEX: f64 = 2e-3;

#[allow(deprecated, reason = "Firebox supports the ndarray backend")]
pub fn cpus() -> [Device; 2] {
    [Device::flex(), Device::ndarray()]
}

pub fn wgpu() -> Option<Device> {
    static DEVICE: LazyLock<Result<Device, String>> =
        LazyLock::new(|| (Device::wgpu_options().init()).map_err(|cause| cause.to_string()));
    if let Err(cause) = &*DEVICE {
        let is_required = env::var("FIREBOX_REQUIRE_WGPU").is_ok_and(|value| value == "1");
        assert!(!is_required, "there is no adapter: {cause}");
        eprintln!("skipped on wgpu: {cause}");
    }
    DEVICE.clone().ok()
}

pub fn all_vectors() -> Vec<Vectors> {
    let wide = [Vectors::avx512(), Vectors::avx2()];
    wide.into_iter()
        .flatten()
        .chain([Vectors::BASELINE])
        .collect()
}

/// A backend has one generator and the process one pool, so tests take turns.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn values<const D: usize>(tensor: &Tensor<D>) -> Vec<f64> {
    match tensor.shape().num_elements() {
        0 => Vec::new(),
        _ => tensor.to_data().iter().collect(),
    }
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], what: &str) {
    assert_within(TOLERANCE, found, expected, what);
}

#[track_caller]
fn assert_within(tolerance: f64, found: &[f64], expected: &[f64], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}: lengths");
    let scale = expected.iter().fold(1f64, |most, it| most.max(it.abs()));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * scale,
            "{what}: element {index} is {found}, not {expected}"
        );
    }
}

type Reader = Box<dyn Fn(&Gradients) -> Option<Vec<f64>>>;

/// One run of a seeded case. Runs of one seed draw the same sizes and values.
pub struct Run {
    rng: StdRng,
    pub device: Device,
    pub dtype: DType,
    /// Whether the case is to call Burn's own modules.
    pub is_burn: bool,
    /// Whether the case drew a dropout mask, which only runs on one CPU backend share.
    drops: bool,
    gradients: Vec<(String, Reader)>,
}

/// The output, and the gradient of each tensor that trains.
pub type Results = Vec<(String, Vec<f64>)>;

impl Run {
    pub fn new(seed: u64, device: &Device, dtype: DType, is_burn: bool) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let device = device.clone().autodiff();
        Self {
            device: if rng.random() {
                device.gradient_checkpointing()
            } else {
                device
            },
            rng,
            dtype,
            is_burn,
            drops: false,
            gradients: Vec::new(),
        }
    }

    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rng.random_range(range)
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.rng.random_bool(chance)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.size(0..=choices.len() - 1)].clone()
    }

    /// A rate that is 0 in half of the cases.
    pub fn dropout(&mut self) -> f64 {
        let rate = self.pick(&[0.0, 0.3]);
        self.drops |= rate > 0.0;
        rate
    }

    /// Values in (-1, 1) that f32 holds exactly.
    pub fn constant<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let values = (0..shape.iter().product()).map(|_| self.rng.random_range(-1f32..1.0));
        let data = TensorData::new(values.collect(), shape);
        Tensor::from_data(data, (&self.device, self.dtype))
    }

    pub fn flags<const D: usize>(&mut self, shape: [usize; D], chance: f64) -> Tensor<D, Bool> {
        let flags = (0..shape.iter().product()).map(|_| self.chance(chance));
        Tensor::from_data(
            TensorData::new(flags.collect::<Vec<_>>(), shape),
            &self.device,
        )
    }

    /// Frozen in a quarter of the cases.
    fn leaf<const D: usize>(&mut self, tensor: Tensor<D>) -> Tensor<D> {
        if self.chance(0.25) {
            return tensor;
        }
        let leaf = tensor.require_grad();
        let name = format!("gradient {} of {:?}", self.gradients.len(), leaf.dims());
        let own = leaf.clone();
        let read = move |all: &Gradients| own.grad(all).map(|gradient| values(&gradient));
        self.gradients.push((name, Box::new(read)));
        leaf
    }

    /// Dense, transposed, broadcast, a slice of a larger tensor, or flipped.
    pub fn input<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let (axis, other, kind) = (self.size(0..=D - 1), self.size(0..=D - 1), self.size(0..=6));
        let mut stored = shape;
        match kind {
            0 | 1 => stored.swap(axis, other),
            2 => stored[axis] = 1,
            3 => stored[axis] += 2,
            _ => {}
        }
        let tensor = self.constant(stored);
        let tensor = self.leaf(tensor);
        match kind {
            0 | 1 => tensor.swap_dims(axis, other),
            2 => tensor.expand(shape),
            3 => tensor.narrow(axis, 1, shape[axis]),
            4 => tensor.flip([axis as isize]),
            _ => tensor,
        }
    }

    /// With seeded parameters, some frozen and some transposed in memory.
    pub fn module<M: Module>(&mut self, module: M) -> M {
        module.map(&mut Filler(self, None))
    }

    /// The same, with LoRA adapters in half of the cases.
    pub fn adapted<M: Module>(&mut self, module: M) -> M {
        if self.chance(0.5) {
            return self.module(module);
        }
        let known = self.gradients.len();
        let module = self.module(module);
        self.gradients.truncate(known);
        let lora = Lora::new(self.size(1..=9), 2.0);
        module.apply_lora(lora).map(&mut Filler(self, Some(false)))
    }

    /// Seeds dropout, and then runs the layer forward and backward.
    pub fn results<const D: usize>(&mut self, layer: impl FnOnce() -> Tensor<D>) -> Results {
        self.device.seed(self.rng.random());
        let output = layer();
        assert_eq!(output.dtype(), self.dtype);
        let mut results = vec![(format!("output of {:?}", output.dims()), values(&output))];
        if output.is_tracked() {
            let weights = self.constant(output.dims());
            let gradients = (output * weights).sum().backward();
            let read = |(name, read): &(String, Reader)| {
                (name.clone(), read(&gradients).unwrap_or_default())
            };
            results.extend(self.gradients.iter().map(read));
        }
        results
    }
}

/// Fills all parameters, or with `Some` those of adapters, where it tells whether it is inside one.
struct Filler<'a>(&'a mut Run, Option<bool>);

impl ModuleMapper for Filler<'_> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.1 = self.1.map(|is_inside| is_inside || name == "lora");
    }

    fn exit_module(&mut self, name: &str, _: &str) {
        self.1 = self.1.map(|is_inside| is_inside && name != "lora");
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let (run, mut shape) = (&mut *self.0, param.lazy_shape().dims::<D>());
        if self.1 == Some(false) {
            return param;
        }
        let fan_in: usize = if D == 4 {
            shape[1..].iter().product()
        } else {
            shape[0]
        };
        let is_transposed = run.chance(0.3);
        let other = if is_transposed { D - 1 } else { 0 };
        shape.swap(0, other);
        let scale = if D == 1 {
            1.0
        } else {
            0.5f64.powi(fan_in.max(1).ilog2() as i32 / 2)
        };
        let tensor = (run.constant(shape) * scale).swap_dims(0, other).detach();
        Param::initialized(param.id, run.leaf(tensor))
    }
}

#[track_caller]
fn assert_same(tolerance: f64, found: &Results, expected: &Results, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}: number of results");
    for ((name, found), (expected_name, expected)) in found.iter().zip(expected) {
        assert_eq!(name, expected_name, "{what}");
        assert_within(tolerance, found, expected, &format!("{what}, {name}"));
    }
}

/// For each seed, the kernels must give what the twin gives in f64, and the twin what Burn's own
/// modules give, unless the case drops out. The first seeds also run the twin on wgpu.
pub fn agree(seeds: u64, case: impl Fn(&mut Run) -> Results) {
    const ON_WGPU: usize = 2;

    let (_turn, vectors, mut on_wgpu) = (turn(), all_vectors(), 0);
    for seed in 0..seeds {
        let [flex, _] = cpus();
        let device = &cpus()[seed as usize % 2];
        let vectors = vectors[seed as usize / 2 % vectors.len()];
        let what = |subject| format!("{subject}, seed {seed}, {device:?}, {vectors:?}");
        let mut run = Run::new(seed, device, DType::F32, false);
        let found = vectors.scope(|| case(&mut run));
        let twin_device = if run.drops { device } else { &flex };
        let twin = case(&mut Run::new(seed, twin_device, DType::F64, false));
        let tolerance = if *twin_device == flex {
            TOLERANCE
        } else {
            TOLERANCE_OFF_FLEX
        };
        assert_same(tolerance, &found, &twin, &what("kernel"));
        if run.drops {
            continue;
        }
        // In f32, because Burn's smoothed loss takes no other dtype.
        assert_same(
            TOLERANCE,
            &twin,
            &case(&mut Run::new(seed, &flex, DType::F32, true)),
            &what("twin"),
        );
        if let Some(wgpu) = wgpu().filter(|_| on_wgpu < ON_WGPU) {
            on_wgpu += 1;
            assert_same(
                TOLERANCE_OFF_FLEX,
                &case(&mut Run::new(seed, &wgpu, DType::F32, false)),
                &twin,
                &what("wgpu"),
            );
        }
    }
}
