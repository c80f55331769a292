//! PyTorch's step as a subject, through `peers/step_torch.py`.

use std::time::Duration;

use anyhow::Result;
use burn::tensor::Device;
use firebox_measure::Span;
use serde::Serialize;
use serde_json::json;

use super::{
    net::{LORA_SCALE, Net},
    shape::{BATCHES, Shape},
    trainers::{Extras, LR, MAX_NORM, Trainer, WEIGHT_DECAY},
};
use crate::suite::TorchPeer;

pub const SCRIPT: &str = include_str!("../../../peers/step_torch.py");

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Eager,
    /// As a CUDA graph.
    Graphed,
    /// Through `torch.compile`.
    Compiled,
    /// Eager, under autocast to bf16.
    Bf16,
}

pub struct OnPyTorch<'a> {
    torch: &'a TorchPeer,
    run: String,
}

impl<'a> OnPyTorch<'a> {
    pub fn new(torch: &'a TorchPeer, shape: &Shape, extras: Extras, mode: Mode) -> Result<Self> {
        let run = format!("{extras:?} {mode:?}");
        torch.ask::<()>(&json!({
            "do": "start", "run": run, "device": torch.device, "mode": mode, "shape": shape,
            "parameters": Net::new(shape, &Device::flex()).1, "batches": BATCHES, "lora_scale": LORA_SCALE,
            "lr": LR, "weight_decay": WEIGHT_DECAY, "max_norm": (extras != Extras::None).then_some(MAX_NORM),
        }))?;
        Ok(Self { torch, run })
    }
}

impl Trainer for OnPyTorch<'_> {
    fn sample(&mut self, span: &mut Span<'_>) -> Result<f64> {
        let (nanos, loss) = self.torch.ask(&json!({"do": "sample", "run": self.run}))?;
        span.record(Duration::from_nanos(nanos));
        Ok(loss)
    }
}
