//! A clock that moves only when told to, and a device that works only when waited for.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use firebox_measure::{Bench, BenchBuilder, BoxError, Clock, Pool, Subject, Syncable};
use firebox_report::Backend;

pub const ENQUEUE: Duration = Duration::from_micros(300);
pub const EMPTY_SYNC: Duration = Duration::from_micros(20);

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn nanos(duration: Duration) -> f64 {
    duration.as_nanos() as f64
}

#[derive(Default)]
pub struct FakeClock(Cell<Duration>);

impl FakeClock {
    pub fn advance(&self, by: Duration) {
        self.0.set(self.0.get() + by);
    }

    pub fn bench(&self) -> BenchBuilder<'_> {
        Bench::builder().clock(self)
    }

    /// A subject on the host whose call number `n` takes `cost(n)`.
    pub fn subject<'a>(
        &'a self,
        name: &str,
        mut cost: impl FnMut(usize) -> Duration + 'a,
    ) -> Subject<'a> {
        Subject::staged(name, firebox_measure::Host, move |span| {
            let cost = cost(span.call());
            span.time(|| self.advance(cost))
        })
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Duration {
        self.0.get()
    }
}

/// Like Burn's fusion, it skips work whose output is gone by the time of the sync.
pub struct LazyDevice<'a> {
    clock: &'a FakeClock,
    queue: RefCell<Vec<(Duration, Weak<()>)>>,
    error: Cell<Option<&'static str>>,
}

impl<'a> LazyDevice<'a> {
    pub fn new(clock: &'a FakeClock) -> Self {
        Self {
            clock,
            queue: RefCell::default(),
            error: Cell::default(),
        }
    }

    pub fn launch(&self, cost: Duration) -> Rc<()> {
        let output = Rc::new(());
        self.clock.advance(ENQUEUE);
        self.queue.borrow_mut().push((cost, Rc::downgrade(&output)));
        output
    }

    pub fn launch_failing(&self, error: &'static str) {
        self.error.set(Some(error));
    }
}

impl Syncable for LazyDevice<'_> {
    fn sync(&self) -> Result<(), BoxError> {
        self.clock.advance(EMPTY_SYNC);
        for (cost, output) in self.queue.take() {
            if output.strong_count() > 0 {
                self.clock.advance(cost);
            }
        }
        self.error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    fn pool(&self) -> Option<Pool> {
        Some(Pool {
            in_use: 64,
            reserved: 4096,
        })
    }

    fn backend(&self) -> Option<Backend> {
        Some(Backend::new("lazy", "a fake"))
    }
}
