//! Burn's devices and modules.

use std::collections::HashSet;

use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::tensor::kind::Basic;
use burn::tensor::{Bool, DType, Device, Int, Tensor};
use firebox_report::Backend;

use crate::device::{Pool, Syncable};
use crate::error::BoxError;
use crate::subject::{ModelSize, Subject};

impl Syncable for Device {
    fn sync(&self) -> Result<(), BoxError> {
        Ok(Device::sync(self)?)
    }

    fn pool(&self) -> Option<Pool> {
        let usage = self.memory_pool_usage()?;
        Some(Pool {
            in_use: usage.bytes_in_use,
            reserved: usage.bytes_reserved,
        })
    }

    fn backend(&self) -> Option<Backend> {
        // Burn names a device only in its debug form: `Flex(..)`, or `Cube(Wgpu(..))`.
        let described = format!("{:?}", self.clone().without_autodiff().as_dispatch());
        let runtime = described.strip_prefix("Cube(").unwrap_or(&described);
        let name = runtime
            .split(|c: char| !c.is_alphanumeric())
            .next()?
            .to_lowercase();
        #[cfg(feature = "cubecl")]
        if let Some(identity) = self.identity() {
            let software = identity.physical.is_none() && is_software_adapter(&identity.name);
            return Some(Backend::new(name, identity.name).software(software));
        }
        Some(Backend::new(name, described))
    }
}

#[cfg(feature = "cubecl")]
fn is_software_adapter(name: &str) -> bool {
    let known = [
        "llvmpipe",
        "softpipe",
        "SwiftShader",
        "Microsoft Basic Render",
    ];
    known.iter().any(|rasterizer| name.contains(rasterizer))
}

impl ModelSize {
    /// Counts a module's parameters and running statistics, a shared one once.
    ///
    /// Quantised values count at their packed size, without their scales. Lazy parameters are
    /// initialised, because only then do they have a dtype.
    pub fn of(module: &impl Module) -> Self {
        let mut counter = Counter::default();
        module.visit(&mut counter);
        counter.parameters
    }
}

/// A tensor, or several, that a device was asked to compute.
///
/// On CubeCL backends a sync succeeds even after a kernel failed or its memory was refused. The
/// error stays with the output, and shows only when that is read.
pub trait Computed {
    /// Reads one value of each tensor, and gives the error of any that was never computed.
    fn confirm(&self) -> Result<(), BoxError>;
}

impl<const D: usize, K: Basic> Computed for Tensor<D, K> {
    fn confirm(&self) -> Result<(), BoxError> {
        if self.shape().num_elements() > 0 {
            let corner = (0..D).fold(self.clone(), |tensor, dim| tensor.narrow(dim, 0, 1));
            // The data is lazy too: only asking for its bytes reads the device.
            std::hint::black_box(corner.try_into_data()?.as_bytes());
        }
        Ok(())
    }
}

impl<T: Computed> Computed for Vec<T> {
    fn confirm(&self) -> Result<(), BoxError> {
        self.iter().try_for_each(T::confirm)
    }
}

impl<A: Computed, B: Computed> Computed for (A, B) {
    fn confirm(&self) -> Result<(), BoxError> {
        self.0.confirm().and_then(|()| self.1.confirm())
    }
}

impl<'a> Subject<'a> {
    /// Times a model's forward pass over an input that is made afresh before each span. After each
    /// span it [confirms](Computed) that the output was computed.
    pub fn forward<M: Module, I, O: Computed>(
        name: impl Into<String>,
        device: &Device,
        model: &'a M,
        mut input: impl FnMut() -> I + 'a,
        mut forward: impl FnMut(&M, I) -> O + 'a,
    ) -> Self {
        let subject = Self::staged(name, device.clone(), move |span| {
            let input = input();
            span.time(|| forward(model, input))?.confirm()
        });
        subject.model(model)
    }

    /// Attaches the [size](ModelSize::of) of the model that the subject runs, for the report.
    pub fn model(self, module: &impl Module) -> Self {
        self.parameters(ModelSize::of(module))
    }
}

#[derive(Default)]
struct Counter {
    parameters: ModelSize,
    seen: HashSet<ParamId>,
}

impl Counter {
    fn add(&mut self, id: ParamId, count: usize, dtype: DType) {
        let bits = match dtype {
            DType::QFloat(scheme) => scheme.size_bits_value(),
            plain => 8 * plain.size(),
        };
        if self.seen.insert(id) {
            self.parameters.count += count as u64;
            self.parameters.bytes += (count as u64 * bits as u64).div_ceil(8);
        }
    }
}

impl ModuleVisitor for Counter {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let tensor = param.base();
        self.add(param.id, tensor.shape().num_elements(), tensor.dtype());
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        let tensor = param.base();
        self.add(param.id, tensor.shape().num_elements(), tensor.dtype());
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        let tensor = param.base();
        self.add(param.id, tensor.shape().num_elements(), tensor.dtype());
    }
}
