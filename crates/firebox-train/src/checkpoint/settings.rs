//! The settings of a schedule, which Burn does not show: they are found out by what they do.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use burn::{
    lr_scheduler::module_lr_scheduler::{ModuleLearningRate, ModuleLrScheduler},
    module::{ParamGroup, ParamId},
};
use firebox_adam::params::{Parameters, Role};
use serde::{Deserialize, Serialize};

/// Rates for the whole model, and for some parameters that have others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rates<T> {
    base: T,
    others: BTreeMap<String, T>,
}

/// The rate of an unfinished group, by the names of `table`.
impl Rates<f64> {
    /// None if one is not finite, which JSON has no word for and no step would take.
    pub fn of(rate: &ModuleLearningRate, table: &Parameters, names: &[String]) -> Option<Self> {
        let base = rate.base();
        let others: BTreeMap<_, _> = (names.iter().zip(table.iter()))
            .filter(|(_, row)| row.role() == Role::Trainable)
            .map(|(name, row)| (name.clone(), rate.lr_from_param(row.id(), Some(row.path()))))
            .filter(|&(_, rate)| rate != base)
            .collect();
        let are_finite = others.values().chain([&base]).all(|rate| rate.is_finite());
        are_finite.then_some(Self { base, others })
    }

    pub fn rate(&self, id_of: impl Fn(&str) -> Option<ParamId>) -> ModuleLearningRate {
        let others = (self.others.iter()).filter_map(|(name, &rate)| Some((id_of(name)?, rate)));
        let add = |all: ModuleLrScheduler, (id, rate)| {
            all.with_group(ParamGroup::from_ids(vec![id]), rate)
        };
        others.fold(ModuleLrScheduler::new(self.base), add).step()
    }
}

/// How many steps ahead a schedule is looked at: beyond any usual warm-up, and in under a millisecond.
const HORIZON: usize = 1 << 14;

/// What a schedule will give 1, 2, 4, 8 and more steps from now. `others` has one path for each
/// further course of rates.
impl Rates<Vec<f64>> {
    pub fn forecast<'a>(
        schedule: &ModuleLrScheduler,
        paths: impl Iterator<Item = &'a str>,
    ) -> Self {
        let ahead = look_ahead(schedule.clone());
        let (base, mut others) = (course(&ahead, None), BTreeMap::new());
        for path in paths {
            let rates = course(&ahead, Some(path));
            if rates != base && others.values().all(|known| *known != rates) {
                others.insert(path.to_owned(), rates);
            }
        }
        Self { base, others }
    }

    /// Where `schedule` first departs from this forecast.
    pub fn departure(&self, schedule: &ModuleLrScheduler) -> Option<String> {
        let ahead = look_ahead(schedule.clone());
        let others = (self.others.iter()).map(|(path, rates)| (Some(path.as_str()), rates));
        [(None, &self.base)].into_iter().chain(others).find_map(|(path, saved)| {
            let mut pairs = saved.iter().zip(course(&ahead, path)).enumerate();
            // Another machine's cosine may differ in its last bits.
            let (power, (saved, found)) =
                pairs.find(|(_, (a, b))| (*a - b).abs() > 1e-9 * a.abs() + 1e-15)?;
            let whose = path.map_or(String::new(), |path| format!(" for `{path}`"));
            let step = 1 << power;
            Some(format!("its rate number {step} from here{whose} was to be {saved}, and would be {found}"))
        })
    }
}

fn look_ahead(mut schedule: ModuleLrScheduler) -> Vec<ModuleLearningRate> {
    let mut ahead = Vec::new();
    // A schedule of the user's may panic past its end, and then has nothing more to compare.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        let all = (1..=HORIZON).map(|step| (step, schedule.step()));
        (all.filter(|(step, _)| step.is_power_of_two())).for_each(|(_, rate)| ahead.push(rate));
    }));
    ahead
}

/// Ids differ between processes, so only groups by path can be compared.
fn course(ahead: &[ModuleLearningRate], path: Option<&str>) -> Vec<f64> {
    let rates = ahead.iter().map(|rate| match path {
        Some(_) => rate.lr_from_param(ParamId::from(0), path),
        None => rate.base(),
    });
    rates.take_while(|rate| rate.is_finite()).collect()
}
