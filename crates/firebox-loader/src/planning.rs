//! Begins an epoch, which calls the user's `len` and `batches`, without hanging or panicking with them.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::error::{Error, guarded};
use crate::heap::HeapReserve;
use crate::plan::{Plan, Slice};
use crate::pool::{Pool, Work};
use crate::schedule::Schedule;

pub(crate) fn plan_epoch(
    schedule: &Arc<Schedule>,
    slice: &Slice,
    epoch: usize,
    len: usize,
) -> Result<Arc<Plan>, Error> {
    let plan = guarded(|| Ok(Plan::new(schedule, slice, epoch, len)))
        .map_err(|panic| Error::invalid("batches", format!("for epoch {epoch} it {panic}")))?;
    if slice.of == 0 && plan.rank_items > 0 {
        let reason = format!(
            "it was cut from an empty epoch, so it has no share of the {} items of epoch {epoch}; \
             split the loader once it has items",
            plan.rank_items
        );
        return Err(Error::invalid("slice", reason));
    }
    Ok(Arc::new(plan))
}

/// An answer that an epoch needs before its first batch.
pub(crate) struct Planning<T> {
    /// The pool runs it only for as long as this holds it.
    _request: Arc<dyn Work>,
    answer: Receiver<Result<T, Error>>,
    epoch: usize,
    timeout: Duration,
}

struct Request<F, T> {
    work: F,
    reply: Sender<Result<T, Error>>,
}

impl<F: Fn() -> Result<T, Error> + Send + Sync, T: Send> Work for Request<F, T> {
    fn run(&self, _: Instant, _: &mut HeapReserve) -> bool {
        // Fails when the iterator was dropped, and then nobody wants the answer.
        let _ = self.reply.send((self.work)());
        false
    }
}

impl<T: Send + 'static> Planning<T> {
    /// Runs `work` on a worker if it is given workers and a timeout, and else here and now.
    pub fn start(
        epoch: usize,
        work: impl Fn() -> Result<T, Error> + Send + Sync + 'static,
        workers: Option<(&Pool, Duration)>,
    ) -> Self {
        let (reply, answer) = crossbeam_channel::bounded(1);
        let request = Arc::new(Request { work, reply });
        match workers {
            Some((pool, _)) => pool.call(Arc::downgrade(&request) as Weak<dyn Work>),
            None => drop(request.run(Instant::now(), &mut HeapReserve::default())),
        }
        Self {
            _request: request,
            answer,
            epoch,
            timeout: workers.map_or(Duration::MAX, |(_, timeout)| timeout),
        }
    }

    /// May be called again after a timeout.
    pub fn wait(&self) -> Result<T, Error> {
        let timed_out = |_| Error::Timeout {
            epoch: self.epoch,
            batch: 0,
            indices: Vec::new(),
            timeout: self.timeout,
        };
        self.answer.recv_timeout(self.timeout).map_err(timed_out)?
    }
}
