//! Background writes: a queue bounded in bytes, and the thread that commits it.
//!
//! A batch leaves the queue only when it is durable. If a commit fails, its batches stay, readable,
//! and the next flush tries them again; so no flush can succeed while an earlier put is lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Batch;
use super::session::disk_cost;
use crate::bytes::Bytes;
use crate::engine::Engine;
use crate::format::commit::Item;
use crate::format::{Digest, DigestMap};
use crate::{Error, Result};

/// How long a put may wait for others to share its sync.
const LINGER: Duration = Duration::from_millis(250);
/// A commit of this size amortises its sync.
const WORTH_A_COMMIT: u64 = 4 << 20;
/// What the queue's own tables take for a record, and for a batch.
const BOOKKEEPING: u64 = 128;

struct Queued {
    items: Vec<Item>,
    frames: Bytes,
    /// What it counts for in the queue; more than it will take on disk.
    cost: u64,
}

/// The newest queued change of a key.
struct Pending {
    batch: u64,
    /// `None` for a delete.
    frame: Option<Bytes>,
}

#[derive(Default)]
struct Inner {
    batches: VecDeque<Arc<Queued>>,
    pending: DigestMap<Pending>,
    bytes: u64,
    /// Batches are numbered from one; the first `durable` have left the queue.
    durable: u64,
    /// The last batch that someone waits for.
    wanted: u64,
    /// The size of the store after the last commit, if it has a cap.
    disk_use: u64,
    failure: Option<Error>,
    stopped: bool,
}

impl Inner {
    fn accepted(&self) -> u64 {
        self.durable + self.batches.len() as u64
    }
}

pub(crate) struct Queue {
    engine: Arc<Engine>,
    inner: Mutex<Inner>,
    /// Wakes the thread.
    work: Condvar,
    /// Wakes those who wait for it.
    done: Condvar,
}

impl Queue {
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        let inner = Inner {
            disk_use: capped_disk_use(&engine)?,
            ..Inner::default()
        };
        Ok(Self {
            engine,
            inner: Mutex::new(inner),
            work: Condvar::new(),
            done: Condvar::new(),
        })
    }

    fn capacity(&self) -> u64 {
        self.engine.settings.queue_bytes as u64
    }

    fn is_worth_a_commit(&self, inner: &Inner) -> bool {
        inner.bytes >= WORTH_A_COMMIT.min(self.capacity() / 2)
    }

    pub fn push(&self, batch: Batch<'_>) -> Result<()> {
        let frames = batch.encode();
        let items = batch.items;
        let cost = disk_cost(&items) + BOOKKEEPING * (items.len() as u64 + 1);
        let mut inner = self.inner.lock();
        self.wait_for_room(&mut inner, &items, cost)?;

        let number = inner.accepted() + 1;
        let mut offset = 0;
        for item in &items {
            let range = offset..offset + item.len as usize;
            offset = range.end;
            let pending = Pending {
                batch: number,
                frame: (!item.tombstone).then(|| frames.slice(range)),
            };
            inner.pending.insert(item.digest, pending);
        }
        inner.bytes += cost;
        inner.batches.push_back(Arc::new(Queued {
            items,
            frames,
            cost,
        }));
        if inner.batches.len() == 1 || self.is_worth_a_commit(&inner) {
            self.work.notify_one();
        }
        Ok(())
    }

    fn wait_for_room(
        &self,
        inner: &mut MutexGuard<'_, Inner>,
        items: &[Item],
        cost: u64,
    ) -> Result<()> {
        let only_deletes = items.iter().all(|item| item.tombstone);
        let cap = self.engine.settings.disk_cap.filter(|_| !only_deletes);
        loop {
            if let Some(error) = &inner.failure {
                return Err(error.clone());
            }
            let bytes = inner.bytes + cost;
            let near_cap = cap.filter(|&cap| inner.disk_use + bytes > cap);
            if inner.batches.is_empty() {
                // Only now is the size exact, so only now may the put be refused.
                let Some(cap) = near_cap else { return Ok(()) };
                inner.disk_use = self.engine.disk_use()?;
                return self.engine.check_cap(cap, inner.disk_use, disk_cost(items));
            }
            if bytes <= self.capacity() && near_cap.is_none() {
                return Ok(());
            }
            self.hurry(inner);
        }
    }

    /// Asks for everything queued to be committed now, and waits for the next commit to end.
    fn hurry(&self, inner: &mut MutexGuard<'_, Inner>) {
        inner.wanted = inner.accepted();
        self.work.notify_one();
        self.done.wait(inner);
    }

    pub fn flush(&self) -> Result<()> {
        let mut inner = self.inner.lock();
        let target = inner.accepted();
        inner.failure = None;
        while inner.durable < target {
            if let Some(error) = &inner.failure {
                return Err(error.clone());
            }
            self.hurry(&mut inner);
        }
        Ok(())
    }

    /// The queued changes among `digests`: each one's position, and its frame unless it is a delete.
    pub fn find(&self, digests: &[Digest]) -> Vec<(usize, Option<Bytes>)> {
        let inner = self.inner.lock();
        let find = |(position, digest)| Some((position, inner.pending.get(digest)?.frame.clone()));
        digests.iter().enumerate().filter_map(find).collect()
    }

    /// Ends the thread, leaving whatever is still queued.
    pub fn stop(&self) {
        self.inner.lock().stopped = true;
        self.work.notify_one();
    }

    /// The thread's body.
    pub fn run(&self) {
        while let Some(batches) = self.next_commit() {
            let committed = self.commit(&batches);
            let mut inner = self.inner.lock();
            match committed {
                Ok(disk_use) => {
                    inner.disk_use = disk_use;
                    inner.durable += batches.len() as u64;
                    inner.bytes -= batches.iter().map(|batch| batch.cost).sum::<u64>();
                    inner.batches.drain(..batches.len());
                    let durable = inner.durable;
                    inner.pending.retain(|_, pending| pending.batch > durable);
                }
                Err(error) => inner.failure = Some(error),
            }
            self.done.notify_all();
        }
    }

    fn next_commit(&self) -> Option<Vec<Arc<Queued>>> {
        let mut inner = self.inner.lock();
        let is_idle = |inner: &mut Inner| inner.batches.is_empty() || inner.failure.is_some();
        self.work
            .wait_while(&mut inner, |inner| !inner.stopped && is_idle(inner));
        let may_linger = |inner: &mut Inner| {
            !inner.stopped && inner.wanted <= inner.durable && !self.is_worth_a_commit(inner)
        };
        self.work
            .wait_while_until(&mut inner, may_linger, Instant::now() + LINGER);
        (!inner.stopped).then(|| inner.batches.iter().cloned().collect())
    }

    fn commit(&self, batches: &[Arc<Queued>]) -> Result<u64> {
        let items = Vec::from_iter(batches.iter().flat_map(|batch| &batch.items).copied());
        self.engine.write(|session| {
            session.commit(&items, |output| {
                batches
                    .iter()
                    .try_for_each(|batch| output.write(&batch.frames))
            })?;
            capped_disk_use(&self.engine)
        })
    }
}

fn capped_disk_use(engine: &Engine) -> Result<u64> {
    engine
        .settings
        .disk_cap
        .map_or(Ok(0), |_| engine.disk_use())
}
