//! The Burn backends that suites run on.

mod adapter;

pub mod probe;
#[cfg(feature = "wgpu")]
mod wgpu;
#[cfg(not(feature = "wgpu"))]
#[path = "without_wgpu.rs"]
mod wgpu;

use std::fmt;

use anyhow::Result;
use burn::tensor::Device;
use serde::{Deserialize, Serialize};

pub use adapter::Adapter;

/// A Burn backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Backend {
    Ndarray,
    Flex,
    Wgpu,
}

impl Backend {
    pub const ALL: [Self; 3] = [Self::Ndarray, Self::Flex, Self::Wgpu];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Ndarray => "ndarray",
            Self::Flex => "flex",
            Self::Wgpu => "wgpu",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        crate::names::choose("backend", name, Self::ALL, |backend| backend.name())
    }

    /// Opens the backend's device, without autodiff. `adapter` is a label that the probe gave.
    pub fn open(self, adapter: Option<&str>) -> Result<Device> {
        match self {
            #[allow(deprecated)]
            Self::Ndarray => Ok(Device::ndarray()),
            Self::Flex => Ok(Device::flex()),
            Self::Wgpu => Ok(wgpu::open(adapter)?.0),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
