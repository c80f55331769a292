//! The goals of `train-step`, by case and by the kind of device.

use crate::suite::Hardware::{self, Cpu, Gpu, SoftwareAdapter};

pub fn vs_burn(case: &str, hardware: Hardware) -> f64 {
    match (hardware, case) {
        (SoftwareAdapter, "tiny_dropout") => 4.0,
        (Gpu, "tiny" | "tiny_dropout" | "probe") => 3.0,
        (Gpu, "mlp") | (SoftwareAdapter, "tiny") => 2.0,
        (Gpu, "transformer") | (Cpu, "probe") => 1.2,
        (Cpu, "mlp") => 1.8,
        _ => 0.95,
    }
}

/// On a hardware GPU.
pub fn vs_torch(case: &str) -> Option<f64> {
    match case {
        "probe" => Some(3.0),
        "mlp" => Some(1.2),
        _ => None,
    }
}

pub const CLIP_COST: f64 = 1.2;
pub const RECIPE_COST: f64 = 1.3;
pub const LAUNCHES: f64 = 3.0;
pub const REPLAYED_SHARE: f64 = 0.95;
pub const REPLAY_MEMORY: f64 = 1.25;

/// On flex, with fused layers.
pub fn layers_vs_torch(case: &str) -> f64 {
    if case == "cnn" { 1.5 } else { 2.0 }
}

/// On flex, with fused layers.
pub fn layers_vs_burn(case: &str) -> Option<f64> {
    matches!(case, "encoder" | "lora" | "cnn").then_some(3.0)
}

pub const VS_COMPILED: f64 = 1.2;
pub const VS_MATMUL: f64 = 1.4;
pub const NDARRAY_VS_FLEX: f64 = 1.25;
/// On wgpu, where the layers are Burn's operations and must not be slower than Burn's own.
pub const TWINS_VS_BURN: f64 = 0.95;
pub const MEMORY: f64 = 0.6;
