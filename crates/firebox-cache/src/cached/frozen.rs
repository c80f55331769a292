use burn::module::Module;
use burn::tensor::Device;
use parking_lot::Mutex;

use crate::{Input, Output, Result};

type Forward<I, O> = dyn Fn(I, &Device) -> O + Send + Sync;

/// A module in evaluation mode with its forward function, copied to each device that asks for it.
pub(super) struct Frozen<I, O> {
    forward: Box<Forward<I, O>>,
    /// `None` for a module without tensors.
    pub home: Option<Device>,
}

impl<I: Input, O: Output> Frozen<I, O> {
    pub fn new<M: Module + 'static>(
        module: M,
        forward: impl Fn(&M, I) -> O + Send + Sync + 'static,
    ) -> Self {
        let devices = module.devices();
        let home = devices.first().cloned();
        // A module is `Send` but need not be `Sync`, so each call runs a clone of its own.
        let replicas = Mutex::new(vec![(devices, module)]);
        let forward = move |input, device: &Device| {
            let module = replica(&mut replicas.lock(), device);
            forward(&module, input)
        };
        Self {
            forward: Box::new(forward),
            home,
        }
    }

    /// Runs the module on `device`, outside autodiff.
    pub fn run(&self, input: I, rows: usize, device: &Device) -> Result<O> {
        input.check_rows(rows)?;
        let device = device.clone().without_autodiff();
        let output = (self.forward)(input.place(&device), &device);
        output.check_rows(rows)?;
        Ok(output)
    }
}

fn replica<M: Module>(replicas: &mut Vec<(Vec<Device>, M)>, device: &Device) -> M {
    if let Some((_, module)) = replicas
        .iter()
        .find(|(devices, _)| devices.contains(device))
    {
        return module.clone();
    }
    // Clones share running statistics, which `to_device` moves in place; `valid` copies them.
    let module = replicas[0].1.valid().to_device(device);
    replicas.push((vec![device.clone()], module.clone()));
    module
}
