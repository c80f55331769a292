//! The moving average of the weights, where it is not the kernels' work.
//!
//! A parameter without a gradient stands still while its average goes on moving towards it. No
//! kernel runs for such steps. They are counted, and made up for when the average is next needed.

use burn::{
    backend::{Dispatch, TensorMetadata, ops::FloatTensorOps},
    module::Module,
    tensor::Tensor,
};

use crate::{
    error::Error,
    params::{Parameter, Parameters, without_autodiff},
    rule::Average,
    state::{cast, flat},
    state_dict::{Entry, StateDict},
};

/// `model.valid()` with the averages for its weights.
pub(super) fn averaged<M: Module>(
    state_dict: &StateDict,
    rule: Average,
    model: &M,
) -> Result<M, Error> {
    let mut table = Parameters::list(model);
    let mut averages: Vec<(usize, Tensor<1>)> = Vec::new();
    for (index, row) in table.iter().enumerate() {
        let own = match entry_of(state_dict, row)? {
            Some(entry) if row.tied_to.is_none() => average_of(entry, row, rule),
            _ => None,
        };
        // The table has no ties among frozen weights, which may have been trained as one.
        let is_tied = |other: &Parameter| {
            (other.id, other.role) == (row.id, row.role) && other.has_value_of(row)
        };
        let average = own.or_else(|| {
            let tied = averages.iter().find(|(other, _)| is_tied(&table[*other]));
            tied.map(|(_, average)| average.clone())
        });
        averages.extend(average.map(|average| (index, average)));
    }
    // Nothing with autodiff may be written into the valid model.
    table.iter_mut().for_each(|row| row.changed = false);
    for (index, average) in averages {
        let weights = table[index].value();
        let average = cast(average, weights.dtype()).into_dispatch();
        let average = Dispatch::float_reshape(average, weights.shape());
        table[index].set_value(average);
    }
    Ok(table.write_into(model.valid()))
}

/// Makes up for the steps that `row` has had no gradient in, before it is updated again.
pub(super) fn catch_up(entry: &mut Entry, row: &Parameter, rule: Average) -> Result<(), Error> {
    if let (Some(average), Some(state)) = (average_of(entry, row, rule), &mut entry.state) {
        state.set_average(average)?;
    }
    entry.idle_steps = 0;
    Ok(())
}

/// None until a step is taken, before which the average holds zeros.
fn entry_of<'a>(state_dict: &'a StateDict, row: &Parameter) -> Result<Option<&'a Entry>, Error> {
    let index = match state_dict.at(&row.path) {
        &[only] => Some(only),
        _ => state_dict.owned(&row.path, row.id, 0),
    };
    let entry = index.map(|index| &state_dict.entries()[index]);
    let Some((entry, state)) = entry.and_then(|entry| Some((entry, entry.state.as_ref()?))) else {
        return Ok(None);
    };
    if entry.signature != row.signature() {
        return Err(entry.mismatch(&row.signature()));
    }
    Ok((state.updates()? > 0).then_some(entry))
}

/// Flat, and on the device of `row`.
fn average_of(entry: &Entry, row: &Parameter, rule: Average) -> Option<Tensor<1>> {
    let state = entry.state.as_ref()?;
    let average = state.average(&row.device().without_autodiff())?;
    if entry.idle_steps == 0 {
        return Some(average);
    }
    let weights = cast(flat(without_autodiff(row.value().clone())), average.dtype());
    Some((average - weights.clone()) * rule.kept_after(state.steps, entry.idle_steps) + weights)
}
