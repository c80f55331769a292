use std::fmt;

use burn::{backend::DispatchDevice, tensor::Device};
use firebox_backend::Vectors;

/// The code that updates a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernel {
    /// One pass on the CPU with 512-bit vectors.
    Avx512,
    /// One pass on the CPU with 256-bit vectors.
    Avx2,
    /// One pass on the CPU with the vectors that the target always has, such as SSE2 or NEON.
    Baseline,
    /// CubeCL dispatches that each update one large tensor or many small ones.
    CubeCl,
    /// Burn's tensor operations: any device, and no faster than Burn's own optimizer.
    Portable,
}

impl Kernel {
    const FASTEST_FIRST: [Self; 5] = [
        Self::Avx512,
        Self::Avx2,
        Self::Baseline,
        Self::CubeCl,
        Self::Portable,
    ];

    /// The kernel that steps parameters on `device`, given this CPU and this crate's features.
    pub fn for_device(device: &Device) -> Self {
        Self::fastest(device.clone().without_autodiff().as_dispatch())
    }

    /// Every kernel that can step parameters on `device`, fastest first.
    pub fn available(device: &Device) -> Vec<Self> {
        let device = device.clone().without_autodiff();
        Self::FASTEST_FIRST
            .into_iter()
            .filter(|kernel| kernel.runs_on(device.as_dispatch()))
            .collect()
    }

    pub(crate) fn fastest(device: &DispatchDevice) -> Self {
        Self::FASTEST_FIRST
            .into_iter()
            .find(|kernel| kernel.runs_on(device))
            .unwrap_or(Self::Portable)
    }

    /// `device` must be without autodiff.
    pub(crate) fn runs_on(self, device: &DispatchDevice) -> bool {
        match device {
            _ if self == Self::Portable => true,
            #[cfg(feature = "flex")]
            DispatchDevice::Flex(_) => self.vectors().is_some(),
            #[cfg(feature = "ndarray")]
            DispatchDevice::NdArray(_) => self.vectors().is_some(),
            #[cfg(feature = "cubecl")]
            DispatchDevice::Cube(_) => self == Self::CubeCl,
            _ => false,
        }
    }

    /// The instructions of a CPU kernel, if this is one and the CPU has them.
    pub(crate) fn vectors(self) -> Option<Vectors> {
        match self {
            Self::Avx512 => Vectors::avx512(),
            Self::Avx2 => Vectors::avx2(),
            Self::Baseline => Some(Vectors::BASELINE),
            Self::CubeCl | Self::Portable => None,
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Baseline => "baseline",
            Self::CubeCl => "cubecl",
            Self::Portable => "portable",
        })
    }
}
