//! Which of a file's records belongs to which parameter, where a hand-written module gives several
//! the same path.

use std::collections::HashMap;

use super::format::Manifest;
use crate::state_dict::{Listed, name};

pub(super) struct Pair<'a> {
    /// The record's name, which the file may lack.
    pub name: String,
    pub parameter: &'a Listed,
    pub shares_path: bool,
}

/// Parameters that share a path are paired by their ids, which Burn's records keep, or else in order.
pub(super) fn pair<'a>(model: &'a [Listed], manifest: &Manifest) -> Vec<Pair<'a>> {
    let mut by_path: HashMap<&str, Vec<&Listed>> = HashMap::new();
    for parameter in model {
        let sharers = by_path.entry(&parameter.path).or_default();
        if sharers.iter().all(|known| known.id != parameter.id) {
            sharers.push(parameter);
        }
    }
    let mut pairs = Vec::new();
    for Listed { path, .. } in model {
        let Some(mut sharers) = by_path.remove(path.as_str()) else {
            continue;
        };
        // Older releases wrote one record for such a path, and could train only one of its parameters.
        if manifest.get(path).is_some_and(|record| record.id.is_none()) {
            sharers.truncate(1);
        }
        let count = sharers.len();
        let position = |parameter: &&Listed| {
            let id = Some(parameter.id.to_string());
            (0..count).find(|&nth| {
                manifest
                    .get(&name(path, nth))
                    .is_some_and(|record| record.id == id)
            })
        };
        if count > 1
            && sharers
                .iter()
                .all(|parameter| position(parameter).is_some())
        {
            sharers.sort_by_cached_key(position);
        } else if count > 1 {
            log::warn!(
                "{count} parameters share the path `{path}` and have other ids than were saved, so \
                 their optimizer state is matched in the order of `Module::map`"
            );
        }
        pairs.extend(
            sharers
                .into_iter()
                .enumerate()
                .map(|(nth, parameter)| Pair {
                    name: name(path, nth),
                    parameter,
                    shares_path: count > 1,
                }),
        );
    }
    pairs
}
