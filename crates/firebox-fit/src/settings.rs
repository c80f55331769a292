//! What the user has asked of a run.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use firebox_adam::{
    AdamW, AdamWBuilder,
    params::{Parameters, Role},
};
use firebox_train::Best;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    error::{Error, Result},
    metric::LOSS,
    schedule::Schedule,
};

/// Counting an epoch's batches may sort its items, so later epochs are taken to be like these.
const COUNTED_EPOCHS: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Length {
    Epochs(usize),
    Steps(u64),
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub length: Length,
    pub optimizer: AdamWBuilder,
    pub schedule: Schedule,
    pub group: usize,
    pub seed: Option<u64>,
    /// The items of the validation loader, if there is one.
    pub validation_items: Option<usize>,
    pub validate_steps: Option<u64>,
    pub validate_first: bool,
    pub ranking: Option<(String, Best)>,
    pub patience: Option<usize>,
    pub log_steps: u64,
    pub folder: Option<PathBuf>,
    pub checkpoint_time: Duration,
    pub checkpoint_steps: Option<u64>,
    pub keep_last: Option<usize>,
    pub own: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            length: Length::Steps(0),
            optimizer: AdamW::builder(),
            schedule: Schedule::constant(1e-3),
            group: 1,
            seed: None,
            validation_items: None,
            validate_steps: None,
            validate_first: false,
            ranking: None,
            patience: None,
            log_steps: 50,
            folder: None,
            checkpoint_time: Duration::from_secs(300),
            checkpoint_steps: None,
            keep_last: None,
            own: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.schedule.check()?;
        let counts = [
            Some(self.length.named()),
            Some(("accumulate", self.group as u64)),
            Some(("log_steps", self.log_steps)),
            (self.validate_steps).map(|steps| ("validate_steps", steps)),
            (self.checkpoint_steps).map(|steps| ("checkpoint_steps", steps)),
            (self.patience).map(|count| ("patience", count as u64)),
            (self.keep_last).map(|count| ("keep_last", count as u64)),
        ];
        if let Some((setting, _)) = counts.into_iter().flatten().find(|(_, count)| *count == 0) {
            return Err(Error::setting(setting, "expected at least 1, found 0"));
        }
        let validation = ("`validate`", self.validation_items.is_some());
        let folder = ("`folder`", self.folder.is_some());
        for (setting, is_set, (needed, is_there)) in [
            ("validate_steps", self.validate_steps.is_some(), validation),
            ("validate_first", self.validate_first, validation),
            ("keep_best", self.ranking.is_some(), validation),
            ("patience", self.patience.is_some(), validation),
            ("checkpoint_steps", self.checkpoint_steps.is_some(), folder),
            ("keep_last", self.keep_last.is_some(), folder),
            (
                "checkpoint_every",
                self.checkpoint_time != Self::default().checkpoint_time,
                folder,
            ),
        ] {
            if is_set && !is_there {
                return Err(Error::setting(setting, format!("it needs {needed}")));
            }
        }
        if self.validation_items == Some(0) {
            return Err(Error::setting("validate", "the loader has no batches"));
        }
        Ok(())
    }

    /// The metric that validations are ranked by, and which way.
    pub fn ranking(&self) -> (&str, Best) {
        (self.ranking.as_ref()).map_or((LOSS, Best::Lowest), |(name, best)| (name, *best))
    }

    /// The length of the schedule. `batches_in` takes the number of an epoch of the run, from 0.
    pub fn total_steps(&self, batches_in: impl Fn(usize) -> usize) -> u64 {
        let epochs = match self.length {
            Length::Steps(steps) => return steps,
            Length::Epochs(epochs) => epochs,
        };
        let counted = epochs.min(COUNTED_EPOCHS);
        let steps = (0..counted).map(|epoch| batches_in(epoch).div_ceil(self.group) as u128);
        let total = steps.sum::<u128>().saturating_mul(epochs as u128) / counted as u128;
        total.try_into().unwrap_or(u64::MAX)
    }

    /// All that decides the result and that neither the loader nor a restore compares. Checkpoints
    /// keep this text, so it must not change.
    pub fn described(&self, model: &Parameters) -> BTreeMap<String, String> {
        let trained = model.iter().filter(|row| row.role() == Role::Trainable);
        let mut paths: Vec<_> = trained.map(|row| row.path()).collect();
        paths.sort_unstable();
        let digest = xxh3_64(paths.join(" ").as_bytes());
        let (unit, length) = self.length.named();
        let (metric, best) = self.ranking();
        let best = match best {
            Best::Lowest => "lowest",
            Best::Highest => "highest",
        };
        let ours = [
            (unit, Some(length.to_string())),
            ("rate", Some(self.schedule.to_string())),
            ("accumulate", Some(self.group.to_string())),
            ("seed", self.seed.map(|seed| seed.to_string())),
            (
                "validate",
                self.validation_items.map(|items| format!("{items} items")),
            ),
            (
                "validate_steps",
                self.validate_steps.map(|steps| steps.to_string()),
            ),
            (
                "validate_first",
                self.validate_first.then(|| "on".to_owned()),
            ),
            ("keep_best", Some(format!("{best} {metric}"))),
            ("patience", self.patience.map(|count| count.to_string())),
            (
                "trained parameters",
                Some(format!("{} with the paths {digest:016x}", paths.len())),
            ),
        ];
        let ours = (ours.into_iter()).filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let optimizer = (self.optimizer.describe(model).into_iter())
            .map(|(name, value)| (format!("optimizer: {name}"), value));
        let own =
            (self.own.iter()).map(|(name, value)| (format!("setting: {name}"), value.clone()));
        ours.chain(optimizer).chain(own).collect()
    }
}

impl Length {
    fn named(self) -> (&'static str, u64) {
        match self {
            Self::Epochs(epochs) => ("epochs", epochs as u64),
            Self::Steps(steps) => ("steps", steps),
        }
    }
}

/// A phrase for each setting that differs.
pub(crate) fn differences(
    saved: &BTreeMap<String, String>,
    present: &BTreeMap<String, String>,
) -> Vec<String> {
    firebox_ranks::differences(saved, present)
        .map(|[name, was, is]| format!("`{name}` was {was} and is {is}"))
        .collect()
}
