//! The loader's promises, through its public interface.

#[cfg(feature = "burn")]
mod burn_loader;
mod changing;
#[cfg(feature = "burn")]
mod device_memory;
mod failures;
#[cfg(feature = "burn")]
mod learner;
mod lengths;
mod order;
mod packing;
mod prefetching;
mod resume;
mod settings;
mod sharding;
mod trials;
#[cfg(feature = "burn")]
mod two_stages;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use firebox_loader::{Builder, Error, Loader};

/// A timeout that never passes. With one, only workers load.
const HOUR: Duration = Duration::from_secs(3600);

/// A loader whose items are their own indices.
fn indices(len: usize) -> Builder<usize> {
    Loader::builder(0..len)
}

fn all<B>(batches: impl Iterator<Item = Result<B, Error>>) -> Vec<B> {
    batches.collect::<Result<_, _>>().unwrap()
}

fn sorted(mut items: Vec<usize>) -> Vec<usize> {
    items.sort_unstable();
    items
}

/// From 1 to 29, in no order. More items only append to them.
fn uneven_lengths(len: usize) -> Vec<usize> {
    (0..len).map(|item| 1 + item * 17 % 29).collect()
}

/// One builder of each order, over `len` items in batches of about `batch_size`.
fn every_order(len: usize, batch_size: usize) -> Vec<Builder<usize>> {
    let sized = || indices(len).batch_size(batch_size);
    let rotating = move |epoch| {
        let order: Vec<_> = (0..len).map(|i| (i + epoch) % len).collect();
        order.chunks(batch_size).map(<[_]>::to_vec).collect()
    };
    vec![
        sized(),
        sized().shuffle(3),
        sized().shuffle_blocks(3, 4, 2),
        sized().weighted(3, (1..=len).map(|w| w as f64).collect::<Vec<_>>(), len),
        sized().shuffle_by_length(3, uneven_lengths(len)),
        indices(len).batches(rotating),
    ]
}

#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

impl Counter {
    fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Ordering::SeqCst);
    }

    fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    /// Waits for the count to reach `expected`, then gives the workers time to go past it.
    #[track_caller]
    fn settles_at(&self, expected: usize) {
        let deadline = Instant::now() + Duration::from_secs(300);
        while self.get() < expected && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_millis(30));
        assert_eq!(self.get(), expected);
    }
}

/// As [`indices`], with a count of the items read. Each takes long enough to be worth a worker.
fn counted(len: usize) -> (Builder<usize>, Counter) {
    let reads = Counter::default();
    let counter = reads.clone();
    let source = firebox_loader::from_fn(len, move |index| {
        counter.add(1);
        std::thread::sleep(Duration::from_millis(2));
        Ok(index)
    });
    (Loader::builder(source), reads)
}
