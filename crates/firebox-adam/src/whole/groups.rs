//! A group that applies to no parameter is a misspelt one, whose members would get other settings.

use crate::{builder::AdamWBuilder, error::Error, params::Parameter};

const PATHS_SHOWN: usize = 8;

/// Takes those out of `unmatched` that apply to a row, and refuses the first that is left.
pub(super) fn check(
    unmatched: &mut Vec<usize>,
    settings: &AdamWBuilder,
    rows: &[Parameter],
) -> Result<(), Error> {
    if unmatched.is_empty() {
        return Ok(());
    }
    for row in rows {
        let group = settings.group_of(row.id, &row.path);
        unmatched.retain(|&index| Some(index) != group);
    }
    let Some(&index) = unmatched.first() else {
        return Ok(());
    };
    Err(Error::UnusedGroup {
        index,
        members: format!("{:?}", settings.groups[index].members),
        paths: (rows.iter().take(PATHS_SHOWN).map(|row| row.path.clone())).collect(),
    })
}
