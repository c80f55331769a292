//! All that the user has given, but for the model.

use std::collections::BTreeMap;

use firebox_loader::Loader;
use firebox_ranks::Ranks;

use crate::{
    batch::{Closure, Walk, Weigh},
    error::{BoxError, Result},
    history::LogEntry,
    settings::Settings,
};

type Hook<'a> = Box<dyn FnMut(&LogEntry) -> Result<(), BoxError> + 'a>;

pub(crate) struct Job<'a, M, B> {
    pub closure: Closure<M, B>,
    pub loader: Loader<B>,
    pub validation: Option<Loader<B>>,
    pub weigh: Option<Weigh<'a, B>>,
    /// Set for a replay.
    pub walk: Option<Walk<B>>,
    pub hook: Option<Hook<'a>>,
    /// None unless the user has spoken of them.
    pub ranks: Option<Ranks>,
    pub settings: Settings,
}

impl<M, B: Send + 'static> Job<'_, M, B> {
    pub fn ranks(&self) -> Ranks {
        self.ranks.clone().unwrap_or_else(Ranks::alone)
    }

    /// Leaves this rank its part of each loader, and counts the items to validate on.
    pub fn share_out(&mut self) -> Result<()> {
        let ranks = self.ranks();
        if ranks.size() > 1 {
            for loader in self.validation.iter_mut().chain([&mut self.loader]) {
                *loader = loader.split(&ranks)?;
            }
        }
        let items = ranks.gather(&self.validation.as_ref().map(Loader::num_items))?;
        let all = items.into_iter().flatten().sum();
        self.settings.validation_items = self.validation.as_ref().map(|_| all);
        Ok(())
    }

    /// Besides what is `described` for a resume, ranks must agree on their data and on when they meet.
    pub fn agree(&self, mut described: BTreeMap<String, String>) -> Result<()> {
        let (ranks, settings) = (self.ranks(), &self.settings);
        if ranks.size() == 1 {
            return Ok(());
        }
        let order = |loader: &Loader<B>| loader.initial_state().to_string();
        let further = [
            ("loader", Some(order(&self.loader))),
            ("validation loader", self.validation.as_ref().map(order)),
            ("folder", settings.folder.as_ref().map(|_| "set".to_owned())),
            ("log_steps", Some(settings.log_steps.to_string())),
            (
                "checkpoint_steps",
                settings.checkpoint_steps.map(|it| it.to_string()),
            ),
        ];
        described.extend(
            further
                .into_iter()
                .filter_map(|(name, it)| Some((name.to_owned(), it?))),
        );
        Ok(ranks.agree(&described)?)
    }
}
