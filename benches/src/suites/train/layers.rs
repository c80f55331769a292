//! The cases of `train-step` that train on fused layers. All clip the global norm.

use anyhow::{Context as _, Result, ensure};
use burn::tensor::Device;
use firebox_measure::{HeapWatch, Subject, Timings};
use firebox_report::{Target, Unit};

use super::{
    net::Net,
    products::{Products, WAYS},
    pytorch::{Mode, OnPyTorch},
    shape::Shape,
    targets,
    trainers::{
        Extras::Clipping, NOISY_TOLERANCE, OnBurn, Trainer, check_losses, check_noisy_losses,
    },
};
use crate::{
    backend::Backend,
    suite::{Case, Context, Hardware, Judge, TorchPeer},
};

const FUSED: &str = "firebox";
const ON_FLEX: &str = "firebox-on-flex";
const UNFUSED: &str = "firebox-on-burns-layers";
const BURN: &str = "burn";
const TORCH: &str = "pytorch";
const COMPILED: &str = "pytorch-compiled";
const BF16: &str = "pytorch-bf16";

pub struct Layers<'a> {
    pub cx: &'a Context,
    pub case: &'a Case<'a>,
    pub name: &'a str,
    pub shape: &'a Shape,
}

struct Entrant<'a> {
    subject: &'static str,
    trainer: Box<dyn Trainer + 'a>,
    /// After each sample.
    losses: Vec<f64>,
}

impl Layers<'_> {
    pub fn time(&self, samples: usize, torch: &Result<TorchPeer, &str>) -> Result<()> {
        let (cx, shape) = (self.cx, self.shape);
        // PyTorch's time is the same beside either CPU backend, and its targets are flex's.
        let peer = torch
            .as_ref()
            .ok()
            .filter(|_| cx.backend() != Some(Backend::Ndarray));
        if shape.dropout > 0.0 {
            // Each subject draws masks of its own, so only without dropout can they agree closely.
            let exact = Shape {
                dropout: 0.0,
                ..shape.clone()
            };
            let _untimed = self.compare(
                &exact,
                self.entrants(&exact, peer, &[(TORCH, Mode::Eager)])?,
                None,
                [0, 2],
            )?;
        }
        let has_products =
            self.name == "encoder" && shape.blocks > 0 && cx.backend() == Some(Backend::Flex);
        let products = has_products.then(|| Products::new(shape, cx.device()));
        let modes = [
            (TORCH, Mode::Eager),
            (COMPILED, Mode::Compiled),
            (BF16, Mode::Bf16),
        ];
        let entrants = self.entrants(shape, peer, &modes)?;
        // Enough for a `Step` to record and for PyTorch to compile.
        let warm_up = if Hardware::of(cx) == Hardware::Cpu {
            2
        } else {
            5
        };
        let comparison = self.compare(shape, entrants, products.as_ref(), [warm_up, samples])?;

        let row = shape.describe(self.case.row(FUSED));
        self.case.record_all(comparison.measurements(&row));
        if let Err(reason) = torch {
            self.case
                .record(row.subject(TORCH).skipped("time", *reason));
        }
        self.judge(&comparison, torch.as_ref().err().copied(), has_products);
        Ok(())
    }

    fn entrants<'t>(
        &self,
        shape: &Shape,
        torch: Option<&'t TorchPeer>,
        modes: &[(&'static str, Mode)],
    ) -> Result<Vec<Entrant<'t>>> {
        let device = self.cx.device();
        let fused = |device| OnBurn::step(shape, Clipping, Net::fused_loss, device);
        let flex = Device::flex();
        let mut on_burn = vec![
            (FUSED, fused(device)?),
            (BURN, OnBurn::burn(shape, Clipping, device)),
        ];
        match self.cx.backend() {
            Some(Backend::Ndarray) => on_burn.push((ON_FLEX, fused(&flex)?)),
            Some(Backend::Wgpu) => {
                on_burn.push((UNFUSED, OnBurn::step(shape, Clipping, Net::loss, device)?))
            }
            _ => {}
        }
        let entrant = |subject, trainer| Entrant {
            subject,
            trainer,
            losses: Vec::new(),
        };
        let mut entrants = Vec::new();
        for (subject, trainer) in on_burn {
            entrants.push(entrant(
                subject,
                Box::new(trainer.resident()) as Box<dyn Trainer>,
            ));
        }
        for (torch, &(subject, mode)) in torch.into_iter().cycle().zip(modes) {
            entrants.push(entrant(
                subject,
                Box::new(OnPyTorch::new(torch, shape, Clipping, mode)?),
            ));
        }
        Ok(entrants)
    }

    /// Times the entrants, and checks their losses against plain Burn's.
    fn compare(
        &self,
        shape: &Shape,
        mut entrants: Vec<Entrant<'_>>,
        products: Option<&Products>,
        [warm_up, samples]: [usize; 2],
    ) -> Result<Timings> {
        let device = self.cx.device();
        let mut subjects = Vec::new();
        for Entrant {
            subject,
            trainer,
            losses,
        } in &mut entrants
        {
            subjects.push(Subject::staged(*subject, device.clone(), |span| {
                trainer.sample(span).map(|loss| losses.push(loss))
            }));
        }
        if let Some(products) = products {
            products.check()?;
            subjects.extend(WAYS.map(|(name, multiply)| {
                Subject::staged(name, device.clone(), move |span| {
                    span.time(|| (0..shape.steps).for_each(|_| products.run(multiply)))
                })
            }));
        }
        let bench = self
            .case
            .bench()
            .warmup(warm_up)
            .samples(samples)
            .rounds(samples);
        let comparison = bench.build()?.compare(subjects);

        comparison.timing(BURN)?;
        let plain = entrants.iter().find(|entrant| entrant.subject == BURN);
        let expected = &plain.context("plain Burn always runs")?.losses;
        for Entrant {
            subject, losses, ..
        } in &entrants
        {
            if shape.dropout == 0.0 && *subject != BF16 {
                check_losses(subject, losses, expected)?;
            } else {
                check_noisy_losses(subject, losses, expected)?;
            }
        }
        Ok(comparison)
    }

    fn judge(&self, comparison: &Timings, why_no_torch: Option<&str>, has_products: bool) {
        let judge = |target: Target, description: &str, above: &str, below: &str| {
            let target = target.description(description);
            self.case
                .target(match why_no_torch.filter(|_| above.starts_with(TORCH)) {
                    Some(reason) => target.unjudged(reason),
                    None => target.judge(comparison.ratio(above, below)),
                });
        };
        match self.cx.backend() {
            Some(Backend::Ndarray) => {
                let target = Target::at_most("step-ndarray-vs-flex", targets::NDARRAY_VS_FLEX);
                return judge(
                    target,
                    "A step of fused layers on ndarray ÷ on flex",
                    FUSED,
                    ON_FLEX,
                );
            }
            Some(Backend::Wgpu) => {
                let target = Target::at_least("layers-vs-burn", targets::TWINS_VS_BURN);
                return judge(
                    target,
                    "Our Step on Burn's layers ÷ on ours",
                    UNFUSED,
                    FUSED,
                );
            }
            _ => {}
        }
        let target = Target::at_least("step-vs-torch", targets::layers_vs_torch(self.name));
        judge(
            target,
            "PyTorch's eager step time ÷ that of our Step",
            TORCH,
            FUSED,
        );
        let target = Target::at_least("step-vs-compiled", targets::VS_COMPILED);
        judge(
            target,
            "The step time under torch.compile ÷ that of our Step",
            COMPILED,
            FUSED,
        );
        if let Some(goal) = targets::layers_vs_burn(self.name) {
            let target = Target::at_least("step-vs-burn", goal);
            judge(
                target,
                "Plain Burn's step time ÷ that of our Step",
                BURN,
                FUSED,
            );
        }
        if has_products {
            let [(ours, _), (burns, _)] = WAYS;
            let is_slower = comparison
                .ratio(ours, burns)
                .is_ok_and(|ratio| ratio.value > 1.0);
            let target = Target::at_most("step-vs-matmul", targets::VS_MATMUL);
            let description =
                "Our step ÷ its matrix products alone, by the faster of our kernel and Burn's";
            judge(
                target,
                description,
                FUSED,
                if is_slower { burns } else { ours },
            );
        }
    }
}

/// How far the heap grows in a model's first steps, with the optimizer's state and our idle buffers.
pub fn memory(cx: &Context, case: &Case, shape: &Shape) -> Result<()> {
    let row = shape.describe(case.row(FUSED));
    if Hardware::of(cx) != Hardware::Cpu {
        case.record(row.skipped("peak heap growth", "a GPU's memory is not on the heap"));
        return Ok(());
    }
    let measure = |trainer: OnBurn| {
        let mut trainer = trainer.resident();
        firebox_nn::release_buffers();
        let watch = HeapWatch::start()?;
        let loss: f64 = trainer.run(shape.steps)?.try_into_scalar()?;
        anyhow::Ok((watch.read().peak as f64, loss))
    };
    let (ours, found) = measure(OnBurn::step(shape, Clipping, Net::fused_loss, cx.device())?)?;
    let (burns, expected) = measure(OnBurn::burn(shape, Clipping, cx.device()))?;
    ensure!(
        (found - expected).abs() <= NOISY_TOLERANCE * expected,
        "our loss is {found}, and plain Burn's {expected}"
    );
    for (subject, bytes) in [(FUSED, ours), (BURN, burns)] {
        case.record(
            row.clone()
                .subject(subject)
                .value("peak heap growth", Unit::Bytes, bytes),
        );
    }
    let target = Target::at_most("step-memory", targets::MEMORY);
    case.target(
        target
            .description("Our peak growth of the heap ÷ plain Burn's")
            .value(ours / burns),
    );
    Ok(())
}
