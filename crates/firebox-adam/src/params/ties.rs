//! Which of the rows that share an id are uses of one weight.

use super::{
    autodiff::{has_autodiff, node},
    parameter::{Parameter, Role},
    table::Parameters,
};
use crate::error::Error;

/// The rows of each id that has several, in the table's order.
pub(super) fn sharing_ids(rows: &[Parameter]) -> Vec<Vec<usize>> {
    let mut ids: Vec<_> = rows.iter().map(|row| row.id.val()).zip(0..).collect();
    ids.sort_unstable();
    let groups = ids.chunk_by(|a, b| a.0 == b.0).filter(|ids| ids.len() > 1);
    (groups.map(|ids| ids.iter().map(|&(_, index)| index).collect())).collect()
}

/// Points each later use of a tied weight at the first, and gives the first the sum of their
/// gradients. `by_id` tells that the gradients came from a source with one for each id.
///
/// On an error the table is still fit to be written back.
pub(super) fn link(table: &mut Parameters, by_id: bool) -> Result<(), Error> {
    let groups = sharing_ids(table);
    table.shares_ids = !groups.is_empty();
    let outcomes = groups.into_iter().map(|uses| link_uses(table, uses, by_id));
    outcomes.fold(Ok(()), Result::and)
}

fn link_uses(rows: &mut [Parameter], mut uses: Vec<usize>, by_id: bool) -> Result<(), Error> {
    let graded = (uses.iter().copied()).find(|&index| rows[index].grad.is_some());
    let trainable = (uses.iter().copied()).find(|&index| rows[index].role == Role::Trainable);
    match (trainable, graded) {
        (Some(first), _) => {
            // A copy without autodiff that comes first has been handed the id's gradient.
            if let Some(copy) = graded.filter(|&index| rows[index].role != Role::Trainable) {
                rows[first].grad = rows[copy].grad.take();
            }
            uses.retain(|&index| rows[index].role == Role::Trainable);
        }
        (None, Some(_)) => uses.retain(|&index| !has_autodiff(rows[index].value())),
        (None, None) => return Ok(()),
    }

    let (mut firsts, mut has_other_leaves) = (vec![uses[0]], false);
    for &index in &uses[1..] {
        check_alike(&rows[uses[0]], &rows[index])?;
        let tied = (firsts.iter().copied()).find(|&first| rows[first].has_value_of(&rows[index]));
        let Some(first) = tied else {
            if (firsts.iter()).any(|&first| rows[first].path == rows[index].path) {
                return Err(rows[index].unfit(
                    "two parameters with this path have one id and other values; make one anew \
                     with `Param::from_tensor`",
                ));
            }
            firsts.push(index);
            has_other_leaves = true;
            continue;
        };
        // Loading or moving a model gives each use a leaf, and so a gradient, of its own.
        let nodes = [first, index].map(|row| node(rows[row].value()));
        has_other_leaves |= nodes[0] != nodes[1];
        if nodes[0].is_none() || nodes[0] != nodes[1] {
            let leaf = rows[first].value().clone();
            rows[index].set_value(leaf);
        }
        rows[index].tied_to = Some(first);
        if let Some(grad) = rows[index].grad.take() {
            rows[first].add_gradient(grad)?;
        }
    }
    if by_id && graded.is_some() && has_other_leaves {
        return Err(rows[uses[0]].unfit(format!(
            "it shares its id with `{}`, each has a gradient of its own, and `GradientsParams` \
             keeps only one; pass the result of `backward()` instead",
            rows[uses[1]].path
        )));
    }
    Ok(())
}

/// What was meant as a tie and cannot be one would drift apart in silence.
fn check_alike(first: &Parameter, other: &Parameter) -> Result<(), Error> {
    let [expected, found] = [first, other].map(|row| (row.signature(), row.device()));
    if expected == found {
        return Ok(());
    }
    Err(other.unfit(format!(
        "it is tied to `{}`, which has {} on {:?}, but has {} on {:?}",
        first.path, expected.0, expected.1, found.0, found.1,
    )))
}
