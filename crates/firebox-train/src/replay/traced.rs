//! A pass that is run under a trace.

use burn::{backend::DispatchTensor, module::Module};
use firebox_adam::params::{Key, OpenModel, leaf_like};

use super::{
    copy::alias,
    trace::{Fingerprint, Trace},
    weights::trainable,
};
use crate::{
    cube::{Primitive, plain, primitive},
    error::Error,
    pass::{self, Closure, Inputs},
    report::Reason,
    tensors::{Output, Tensors, replace},
};

pub(super) struct Traced<O> {
    pub output: O,
    pub grads: Vec<(Key, DispatchTensor)>,
    /// The gradients' tensors, and then the output's.
    pub results: Vec<Primitive>,
    pub fingerprint: Result<Fingerprint, Reason>,
}

/// Runs the pass with `buffers` for the tensors of `inputs`. The model has a trainable weight.
pub(super) fn traced_pass<M: Module, B: Tensors, O: Output>(
    closure: &Closure<M, B, O>,
    model: &M,
    inputs: Inputs<B>,
    buffers: &[Primitive],
) -> Result<Traced<O>, Error> {
    // The closure owns these, as it does its batch in the eager loop. Fusion plans by which use of
    // a tensor is the last, and finds fewer kernels to join if the batch outlives the pass.
    let aliases = alias(buffers.to_vec());
    let weights = trainable(model);
    let trace = Trace::start(&weights[0], weights.iter().chain(&aliases));
    let mut aliases = aliases.into_iter();
    let (inputs, _) = replace(inputs, |old| {
        leaf_like(
            &old,
            plain(aliases.next().expect("one buffer for each tensor")),
        )
    });

    let (output, grads) = pass::run(closure, model, inputs)?;
    let grads = OpenModel::new(model.clone(), grads)?
        .parameters()
        .take_gradients();

    let mut results: Vec<_> = grads.iter().map(|(_, grad)| primitive(grad)).collect();
    let (output, mut notes) = replace(output, |tensor| {
        results.push(primitive(&tensor));
        tensor
    });
    notes.extend(grads.iter().map(|&(key, _)| u64::from(key)));
    let all_here = results.iter().all(Option::is_some);
    let results: Vec<_> = results.into_iter().flatten().collect();
    let fingerprint = trace.finish(&results, &notes);
    Ok(Traced {
        output,
        grads,
        results,
        fingerprint: fingerprint
            .and_then(|fingerprint| all_here.then_some(fingerprint).ok_or(Reason::Device)),
    })
}
