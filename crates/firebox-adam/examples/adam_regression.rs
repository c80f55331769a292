//! Fits a line with the whole-model step, and resumes from saved state half-way.
//!
//! `cargo run -p firebox-adam --features flex --example adam_regression`

use burn::{module::ParamGroup, nn::LinearConfig, prelude::*, tensor::Distribution};
use firebox_adam::{AdamW, Group, Kernel};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::flex().autodiff();
    let inputs = Tensor::<2>::random([64, 2], Distribution::Normal(0.0, 1.0), &device);
    let targets = inputs
        .clone()
        .matmul(Tensor::from_floats([[2.0], [-3.0]], &device))
        + 0.5;
    let mut model = LinearConfig::new(2, 1).init(&device);

    let settings = AdamW::builder()
        .weight_decay(0.01)
        .group(Group::new(ParamGroup::from_predicate("bias")).weight_decay(0.0))
        .clip_global_norm(1.0);
    let mut adam = settings.clone().build()?;
    println!("kernel: {}", Kernel::for_device(&device));

    let folder = tempfile::tempdir()?;
    for step in 0..200 {
        if step == 100 {
            let file = folder.path().join("adam.safetensors");
            adam.save(&file)?;
            adam = settings.clone().build()?;
            adam.load(&file, &model)?;
        }
        let loss = (model.forward(inputs.clone()) - targets.clone())
            .square()
            .mean();
        model = adam.step(0.05, model, loss.backward())?;
        if step % 40 == 39 {
            println!("step {:3}: loss {:.6}", step + 1, loss.into_scalar::<f32>());
        }
    }
    Ok(())
}
