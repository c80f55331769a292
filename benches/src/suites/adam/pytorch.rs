//! PyTorch's AdamW as a subject, through `peers/adam_torch.py`.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, ensure};
use firebox_measure::Span;
use serde::Deserialize;
use serde_json::json;

use super::{
    problem::{ADAMW, Expected, Gradients, LR, Size, TOLERANCE, WEIGHT_DECAY},
    trainee::Contender,
};
use crate::{
    backend::Backend,
    suite::{Context, NO_PEERS, Peer},
};

pub const FUSED: &str = "pytorch-fused";
pub const FOREACH: &str = "pytorch-foreach";

pub struct PyTorch {
    peer: RefCell<Peer>,
    device: &'static str,
}

impl PyTorch {
    /// PyTorch on the same kind of device as the suite, or the reason why there is none.
    pub fn start(cx: &Context) -> Result<Result<Self, &'static str>> {
        if cx.is_software() {
            return Ok(Err(
                "PyTorch does not run on a software adapter; see the CPU backends",
            ));
        }
        let Some(mut peer) = cx.peer(include_str!("../../../peers/adam_torch.py"))? else {
            return Ok(Err(NO_PEERS));
        };
        let has_cuda: bool = peer.ask(&json!({"do": "setup", "threads": cx.threads()}))?;
        let device = match cx.backend() {
            Some(Backend::Wgpu) if has_cuda => "cuda",
            Some(Backend::Wgpu) => {
                return Ok(Err("this PyTorch has no CUDA device to set against wgpu"));
            }
            _ => "cpu",
        };
        Ok(Ok(Self {
            peer: RefCell::new(peer),
            device,
        }))
    }

    /// `name` is [`FUSED`] or [`FOREACH`].
    pub fn contender(&self, name: &'static str, size: Size) -> Result<Box<dyn Contender + '_>> {
        self.peer.borrow_mut().ask::<()>(&json!({
            "do": "start", "run": name, "fused": name == FUSED, "device": self.device,
            "tensors": size.tensors, "elements": size.elements, "lr": LR, "weight_decay": WEIGHT_DECAY,
        }))?;
        let expected = Expected {
            method: ADAMW,
            gradients: Gradients::Changing,
            steps: 0,
            tolerance: TOLERANCE,
        };
        Ok(Box::new(Run {
            peer: &self.peer,
            name,
            size,
            expected,
        }))
    }
}

struct Run<'a> {
    peer: &'a RefCell<Peer>,
    name: &'static str,
    size: Size,
    expected: Expected,
}

#[derive(Deserialize)]
struct Finished {
    tails: Vec<Vec<f32>>,
    state_bytes: usize,
}

impl Contender for Run<'_> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn step(&mut self, span: &mut Span<'_>) -> Result<()> {
        let Expected {
            gradients, steps, ..
        } = self.expected;
        let scales: Vec<_> = (0..self.size.tensors)
            .map(|tensor| gradients.scale(steps, tensor))
            .collect();
        let nanos = self
            .peer
            .borrow_mut()
            .ask(&json!({"do": "step", "run": self.name, "scales": scales}))?;
        self.expected.steps += 1;
        span.record(Duration::from_nanos(nanos));
        Ok(())
    }

    fn finish(&mut self) -> Result<Option<usize>> {
        let finished: Finished = self
            .peer
            .borrow_mut()
            .ask(&json!({"do": "finish", "run": self.name}))?;
        ensure!(
            finished.tails.len() == self.size.tensors,
            "it returned {} tensors",
            finished.tails.len()
        );
        for (tensor, tail) in finished.tails.iter().enumerate() {
            self.expected
                .check(tensor, self.size.elements - tail.len(), tail)?;
        }
        Ok(Some(finished.state_bytes))
    }
}
