//! Stands in for the wgpu module in a runner that was built without it.

use anyhow::{Result, bail};
use burn::tensor::Device;

use super::Adapter;

pub fn adapters() -> Vec<Adapter> {
    Vec::new()
}

pub fn open(_label: Option<&str>) -> Result<(Device, Adapter)> {
    bail!("this runner was built without its `wgpu` feature")
}
