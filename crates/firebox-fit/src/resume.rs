//! Where a run begins: anew, or from its folder.

use std::collections::BTreeMap;

use burn::module::Module;
use firebox_loader::{Loader, State as Place};
use firebox_train::{Step, StepOutput, Tensors};

use crate::{
    error::{Error, Result},
    folder::{Folder, state_of},
    job::Job,
    settings::differences,
    state::State,
};

pub(crate) struct Start<M> {
    pub state: State,
    pub place: Place,
    pub best_model: Option<M>,
}

impl<M> Start<M> {
    pub fn anew<B: Send + 'static>(
        job: &Job<'_, M, B>,
        described: BTreeMap<String, String>,
    ) -> Self {
        let Job {
            settings, loader, ..
        } = job;
        let (place, is_split) = (loader.initial_state(), job.ranks().size() > 1);
        let batches_in = |epoch| match place.epoch().wrapping_add(epoch) {
            epoch if is_split => loader.num_steps_in(epoch),
            epoch => loader.num_batches_in(epoch),
        };
        Self {
            state: State::new(settings, described, settings.total_steps(batches_in)),
            place,
            best_model: None,
        }
    }
}

/// Restores `step` from the newest checkpoint, if the folder has one.
pub(crate) fn resume<M: Module, B: Send + 'static, T: Tensors, O: StepOutput>(
    folder: &mut Folder,
    described: &BTreeMap<String, String>,
    loader: &Loader<B>,
    step: &mut Step<M, T, O>,
) -> Result<Option<Start<M>>> {
    let Some(newest) = folder.checkpoints.newest()? else {
        return folder.refuse_foreign_table().map(|()| None);
    };
    let refuse = |differences: Vec<String>| match differences.is_empty() {
        true => Ok(()),
        false => Err(Error::OtherSettings {
            folder: folder.path.clone(),
            differences,
        }),
    };
    let (mut state, place) = state_of(&newest)?;
    let mut found = differences(&state.settings, described);
    match loader.check(&place) {
        Err(firebox_loader::Error::StateMismatch {
            what,
            saved,
            current,
            ..
        }) => found.push(format!("the loader's {what} was {saved} and is {current}")),
        other => other?,
    }
    refuse(found)?;
    let other_frozen = newest.restore(step)?.other_frozen;
    refuse(Vec::from_iter(other_frozen.first().map(|first| {
        format!(
            "{} frozen weights had other values, the first of them `{first}` (random ones need `device.seed`)",
            other_frozen.len()
        )
    })))?;

    // If the best checkpoint is lost, the best of those that are left takes its place.
    let best = folder.checkpoints.best()?;
    state.best = None;
    let mut best_model = None;
    if let Some(best) = best {
        let is_older = best.path() != newest.path();
        state.best = state_of(&best)?.0.best;
        if is_older {
            best.restore(step)?;
        }
        let failure = |cause: firebox_train::Error| Error::Training {
            step: state.steps,
            cause: cause.into(),
        };
        best_model = Some(evaluated(step).map_err(failure)?);
        if is_older {
            newest.restore(step)?;
        }
    }
    Ok(Some(Start {
        state,
        place,
        best_model,
    }))
}

/// The model to validate and to keep: in evaluation mode, with the average of its weights if there is one.
pub(crate) fn evaluated<M: Module, T: Tensors, O: StepOutput>(
    step: &Step<M, T, O>,
) -> Result<M, firebox_train::Error> {
    match step.averaged_model() {
        Err(firebox_train::Error::Optimizer(firebox_adam::Error::NoAverage)) => {
            Ok(step.model().valid())
        }
        averaged => averaged,
    }
}
