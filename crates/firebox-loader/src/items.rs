//! Reads items and transforms them.

use crate::error::{BoxError, Stage, guarded};
use crate::plan::Plan;
use crate::random::{ItemRng, Purpose, derive, epoch_key};

pub(crate) struct Failure {
    pub stage: Stage,
    pub cause: BoxError,
}

pub(crate) fn run<T>(
    stage: Stage,
    work: impl FnOnce() -> Result<T, BoxError>,
) -> Result<T, Failure> {
    guarded(work).map_err(|cause| Failure { stage, cause })
}

type FetchFn<I> = dyn Fn(&[usize], &Plan) -> Result<Vec<I>, Failure> + Send + Sync;

/// A source followed by its `map` stages.
pub(crate) struct Items<I> {
    pub fetch: Box<FetchFn<I>>,
    maps: u64,
}

impl<I: 'static> Items<I> {
    pub fn new(
        read: impl Fn(&[usize], &Plan) -> Result<Vec<I>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let fetch = move |indices: &[usize], plan: &Plan| {
            run(Stage::Read, || match read(indices, plan)? {
                items if items.len() == indices.len() => Ok(items),
                items => {
                    Err(format!("asked for {} items and got {}", indices.len(), items.len()).into())
                }
            })
        };
        Self {
            fetch: Box::new(fetch),
            maps: 0,
        }
    }

    pub fn map<J>(
        self,
        map: impl Fn(I, usize, &mut ItemRng, &Plan) -> Result<J, BoxError> + Send + Sync + 'static,
    ) -> Items<J> {
        let Self {
            fetch: earlier,
            maps,
        } = self;
        let fetch = move |indices: &[usize], plan: &Plan| {
            let items = earlier(indices, plan)?.into_iter().zip(indices);
            let key = epoch_key(plan.schedule.seed, plan.epoch, Purpose::Items);
            // Or two stages would draw the same numbers, and flip exactly the images that they crop.
            let key = derive(key, maps);
            run(Stage::Map, || {
                items
                    .map(|(item, &index)| map(item, index, &mut ItemRng::new(key, index), plan))
                    .collect()
            })
        };
        Items {
            fetch: Box::new(fetch),
            maps: maps + 1,
        }
    }
}
