//! A model with the moving average for its weights.

use std::collections::HashMap;

use burn::{
    backend::{Dispatch, ops::FloatTensorOps},
    module::{Module, ModuleMapper, Param, ParamId},
    tensor::Tensor,
};

use super::module::listed;
use crate::{
    error::Error,
    state::{Storage, cast, upload},
    state_dict::{Entry, StateDict},
};

pub(super) fn averaged<M: Module>(state_dict: &StateDict, model: &M) -> Result<M, Error> {
    let model = model.valid();
    let mut entries = HashMap::new();
    for parameter in listed(&model) {
        let index = (state_dict.owned(&parameter.path, parameter.id, 0)).or_else(|| {
            state_dict
                .at(&parameter.path)
                .first()
                .copied()
                .filter(|_| state_dict.at(&parameter.path).len() == 1)
        });
        let Some(entry) = index.map(|index| &state_dict.entries()[index]) else {
            continue;
        };
        let Some(state) = &entry.state else { continue };
        if entry.signature != parameter.signature {
            return Err(entry.mismatch(&parameter.signature));
        }
        // Until a step is taken, the average holds zeros.
        if state.updates()? > 0 {
            entries.insert(parameter.id, entry);
        }
    }
    Ok(model.map(&mut Averages(entries)))
}

struct Averages<'a>(HashMap<ParamId, &'a Entry>);

impl ModuleMapper for Averages<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let state = self.0.get(&param.id).and_then(|entry| entry.state.as_ref());
        let average = state.and_then(|state| match &state.storage {
            Storage::Host(planes) => {
                (planes.average.clone()).map(|data| upload(data, &param.device()))
            }
            Storage::Device(view) => view.plane(|planes| planes.average),
        });
        let Some(average) = average else { return param };
        param.map(|weights| {
            let average = cast(average.to_device(&weights.device()), weights.dtype());
            Tensor::from_dispatch(Dispatch::float_reshape(
                average.into_dispatch(),
                weights.shape(),
            ))
        })
    }
}
