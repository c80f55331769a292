//! What reading a file gives: the state, and the report of it.

use std::{collections::HashMap, fmt};

use super::format::Manifest;
use crate::{
    builder::AdamWBuilder,
    encoding::{Moments, Planes, pack, unpack},
    error::Error,
    params::{Parameter, Parameters, paired_names, without_autodiff},
    scaling::ScaleState,
    state::{State, flat, read},
    state_dict::StateDict,
};
use burn::tensor::{DType, TensorData};

/// How closely a file must match the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Matching {
    /// Both have the same parameters, in the same shapes.
    #[default]
    Exact,
    /// A parameter that the file lacks, or has in another shape, starts afresh.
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
    /// Moments that were made under other betas than they will go on with. They have been rescaled,
    /// so that their bias-corrected values are those that were saved.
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
             and were rescaled to go on under {now:?}"
        )
    }
}

/// A parameter, and the name of its record, which the file may lack.
pub(super) struct Pair<'a> {
    pub name: String,
    pub index: usize,
    pub parameter: &'a Parameter,
    pub shares_path: bool,
}

/// The float parameters that a file has a record for, if it is of this model.
pub(super) fn pairs<'a>(model: &'a Parameters, manifest: &Manifest) -> Vec<Pair<'a>> {
    let saved_id = |name: &str| manifest.get(name)?.id.as_deref();
    let (mut rows, mut ids) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (index, row) in model.iter().enumerate().filter(|(_, row)| row.is_float()) {
        let sharers = ids.entry(row.path()).or_default();
        // Older releases wrote one record for a shared path, and could train only one of its parameters.
        let has_one_record = manifest.contains_key(row.path()) && saved_id(row.path()).is_none();
        if sharers.is_empty() || !has_one_record && !sharers.contains(&row.id) {
            sharers.push(row.id);
            rows.push((index, row));
        }
    }
    let names = paired_names(rows.iter().map(|&(_, row)| row), saved_id);
    let pair = |((index, parameter), name): ((usize, &'a Parameter), String)| Pair {
        name,
        index,
        parameter,
        shares_path: ids[parameter.path()].len() > 1,
    };
    rows.iter().copied().zip(names).map(pair).collect()
}

/// One parameter's state as a file has it.
pub(super) struct Saved {
    pub steps: u64,
    pub idle_steps: u64,
    pub planes: Planes<TensorData>,
    pub betas: Option<(f64, f64)>,
}

#[derive(Default)]
pub(crate) struct Loaded {
    pub state_dict: StateDict,
    pub scale_state: Option<ScaleState>,
    pub report: LoadReport,
}

impl Loaded {
    /// Enters a parameter, with its state made fit for `settings`.
    pub(super) fn push(
        &mut self,
        pair: &Pair<'_>,
        saved: Option<Saved>,
        settings: &AdamWBuilder,
    ) -> Result<(), Error> {
        let (parameter, name) = (pair.parameter, pair.name.clone());
        let rule = settings.rule_for(parameter.id, &parameter.path);
        let index = (self.state_dict).push(&parameter.path, parameter.signature(), None);
        let entry = &mut self.state_dict.entries_mut()[index];
        entry.owner = pair.shares_path.then_some((parameter.id, rule));
        let Some(mut saved) = saved else {
            if parameter.tied_to.is_none() {
                self.report.fresh.push(name);
            }
            return Ok(());
        };

        let now = (rule.beta1, rule.beta2);
        if let Some(before) = saved.betas.filter(|&before| before != now) {
            rescale(&mut saved, before, now);
            self.report.note_other_betas(name.clone(), before, now);
        }
        if !settings.variant.average || saved.planes.average.is_none() {
            let start = settings.variant.average.then(|| wide_weights(parameter));
            (saved.planes.average, saved.idle_steps) = (start.transpose()?, 0);
        }
        entry.loaded_betas = saved.betas.map(|_| now);
        entry.idle_steps = saved.idle_steps;
        entry.state = Some(State::on_host(saved.steps, saved.planes));
        self.report.loaded.push(name);
        Ok(())
    }
}

impl LoadReport {
    fn note_other_betas(&mut self, name: String, saved: (f64, f64), now: (f64, f64)) {
        let notes = &mut self.other_betas;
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

/// The weights in the type that they are computed in.
pub(super) fn wide_weights(parameter: &Parameter) -> Result<TensorData, Error> {
    let weights = read(flat(without_autodiff(parameter.value().clone())))?;
    Ok(match weights.dtype() {
        DType::F64 => weights,
        _ => weights.convert_dtype(DType::F32),
    })
}

/// A moment holds `1 − βⁿ` of what it estimates, and the step divides by that for the present β.
fn rescale(saved: &mut Saved, before: (f64, f64), now: (f64, f64)) {
    let share = |beta: f64| 1.0 - beta.powf(saved.steps as f64);
    let factors = (
        share(now.0) / share(before.0),
        share(now.1) / share(before.1),
    );
    let scale = |plane: &mut TensorData, factor: f64| {
        let values: Vec<_> = plane.iter::<f64>().map(|value| value * factor).collect();
        *plane = TensorData::new(values, plane.shape().clone()).convert_dtype(plane.dtype());
    };
    match &mut saved.planes.moments {
        Moments::Wide { first, second } => {
            scale(first, factors.0);
            scale(second, factors.1);
        }
        Moments::PackedBf16(words) => {
            let scaled = |(first, second): (f64, f64)| (first * factors.0, second * factors.1);
            *words = pack(unpack(words).map(scaled));
        }
    }
    if let Some(max_second) = &mut saved.planes.max_second {
        scale(max_second, factors.1);
    }
}
