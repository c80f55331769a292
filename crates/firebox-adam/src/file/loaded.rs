//! What reading a file gives: the state, and the report of it.

use std::{collections::HashSet, fmt};

use burn::module::ParamId;

use super::pairing::Pair;
use crate::{builder::AdamWBuilder, scaling::ScaleState, state::State, state_dict::StateDict};

/// How closely a file must match the model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Fit {
    #[default]
    Exact,
    Partial,
}

/// What a load did with each parameter.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The model's parameters that were found in the file.
    pub loaded: Vec<String>,
    /// The model's parameters that got nothing from it. For an optimizer, those that had never
    /// been updated are among them.
    pub fresh: Vec<String>,
    /// What the file holds and no parameter took. A parameter whose shape has changed is both
    /// fresh and unused.
    pub unused: Vec<String>,
    /// Moments that were made under other betas than they will go on with. Each is also logged.
    pub other_betas: Vec<OtherBetas>,
    /// Only one of the file and this optimizer has a dynamic loss scale.
    pub other_loss_scale: bool,
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (loaded, fresh, unused) = (self.loaded.len(), &self.fresh, &self.unused);
        write!(f, "{loaded} loaded, fresh {fresh:?}, unused {unused:?}")?;
        (self.other_betas.iter()).try_for_each(|other| write!(f, "; {other}"))
    }
}

/// Parameters whose betas have changed since their state was saved.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OtherBetas {
    /// Their paths.
    pub parameters: Vec<String>,
    /// The file's betas.
    pub saved: (f64, f64),
    /// The optimizer's, which apply from now on.
    pub now: (f64, f64),
}

impl fmt::Display for OtherBetas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (saved, now, count) = (self.saved, self.now, self.parameters.len());
        let first = self.parameters.first().map_or("", String::as_str);
        write!(
            f,
            "the moments of {count} parameters, such as `{first}`, were made under betas {saved:?} \
             and go on under {now:?}, so their bias correction is off for a while"
        )
    }
}

#[derive(Default)]
pub(crate) struct Loaded {
    pub state_dict: StateDict,
    pub scale_state: Option<ScaleState>,
    pub report: LoadReport,
    pub(super) seen: HashSet<ParamId>,
}

impl Loaded {
    /// Whether an earlier use of this parameter has been pushed. Only the first has a state.
    pub(super) fn has(&self, id: ParamId) -> bool {
        self.seen.contains(&id)
    }

    pub(super) fn push(
        &mut self,
        pair: &Pair<'_>,
        state: Option<State>,
        betas: Option<(f64, f64)>,
        settings: &AdamWBuilder,
    ) {
        let (parameter, name) = (pair.parameter, pair.name.clone());
        let rule = settings.rule_for(parameter.id, &parameter.path);
        let is_first_use = self.seen.insert(parameter.id);
        if state.is_some() {
            let now = (rule.beta1, rule.beta2);
            if let Some(saved) = betas.filter(|&saved| saved != now) {
                self.note_other_betas(name.clone(), saved, now);
            }
            self.report.loaded.push(name);
        } else if is_first_use {
            self.report.fresh.push(name);
        }
        let index = (self.state_dict).push(&parameter.path, parameter.signature.clone(), state);
        let entry = &mut self.state_dict.entries_mut()[index];
        entry.owner = pair.shares_path.then_some((parameter.id, rule));
        entry.loaded_betas = betas;
    }

    fn note_other_betas(&mut self, name: String, saved: (f64, f64), now: (f64, f64)) {
        let notes = &mut self.report.other_betas;
        match (notes.iter_mut()).find(|note| (note.saved, note.now) == (saved, now)) {
            Some(note) => note.parameters.push(name),
            None => notes.push(OtherBetas {
                parameters: vec![name],
                saved,
                now,
            }),
        }
    }
}
