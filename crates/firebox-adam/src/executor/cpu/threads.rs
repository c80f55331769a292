//! Spreads tasks over rayon's threads, across tensors and within them.

use std::iter;

pub(super) use firebox_backend::share;

use super::{blocks, task::Task};

/// Several pieces a thread even out a late start or a busy core.
const PIECES_PER_THREAD: usize = 16;
/// Pieces end on whole vectors and cache lines.
const PIECE_ALIGN: usize = 1024;

pub(crate) fn run(tasks: Vec<Task<'_>>) {
    let weights = tasks.iter().map(|task| task.len).sum();
    let threads = threads_for(weights);
    if threads == 1 {
        return tasks.into_iter().for_each(blocks::run);
    }
    let piece = weights
        .div_ceil(threads * PIECES_PER_THREAD)
        .next_multiple_of(PIECE_ALIGN);
    let pieces = tasks.into_iter().flat_map(|mut task| {
        iter::from_fn(move || (task.len > 0).then(|| task.split_front(piece)))
    });
    share(threads, pieces, blocks::run);
}

pub(super) fn threads_for(weights: usize) -> usize {
    // An update takes a cycle or two for each weight.
    firebox_backend::threads_for(weights + weights / 2)
}
