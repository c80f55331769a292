//! What the clones of a `Store` share in one process: the engine, and the way that writes take to it.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crate::engine::{Engine, Look};
use crate::error::display_path;
use crate::pending::Pending;
use crate::sys::{Process, without_fork};
use crate::write::{Batch, Lock, Queue};
use crate::{Error, Result, WriteMode};

enum Writes {
    Direct,
    Queued(Arc<Queue>, JoinHandle<()>),
    /// Direct, in the child of a process that had these changes queued. The parent commits them.
    Inherited(Pending),
}

pub(crate) struct Handle {
    pub engine: Arc<Engine>,
    writes: Writes,
    owner: Process,
    /// The handle that stands in for this one after a fork.
    heir: OnceLock<Arc<Handle>>,
    /// That of an exclusive handle.
    _lock: Option<Lock>,
}

impl Handle {
    pub fn start(mut engine: Engine) -> Result<Self> {
        let lock = engine.settings.exclusive.then(|| engine.lock_for_good());
        let lock = lock.transpose()?;
        let engine = Arc::new(engine);
        if engine.settings.write_mode != Some(WriteMode::Background) || engine.settings.read_only {
            return Ok(Self::new(engine, Writes::Direct, lock));
        }
        let queue = Arc::new(Queue::new(engine.clone())?);
        let worker = queue.clone();
        let action = "start a thread to write to";
        let thread = thread::Builder::new()
            .name("firebox-store".to_owned())
            .spawn(move || worker.run())
            .map_err(Error::io(action, &engine.folder().path))?;
        Ok(Self::new(engine, Writes::Queued(queue, thread), lock))
    }

    fn new(engine: Arc<Engine>, writes: Writes, lock: Option<Lock>) -> Self {
        Self {
            engine,
            writes,
            owner: Process::current(),
            heir: OnceLock::new(),
            _lock: lock,
        }
    }

    /// The handle of the calling process. A forked child must use no lock that it has inherited.
    #[inline]
    pub fn here(&self) -> Result<&Self> {
        if self.owner.is_current() {
            return Ok(self);
        }
        match self.heir.get() {
            Some(heir) => heir.here(),
            None => self.open_heir(),
        }
    }

    /// It writes directly, because children often end without running a destructor.
    #[cold]
    fn open_heir(&self) -> Result<&Self> {
        let inherited = self.pending().cloned();
        let writes = inherited.map_or(Writes::Direct, Writes::Inherited);
        let heir = Arc::new(Self::new(Arc::new(self.engine.open_again()?), writes, None));
        Ok(without_fork(|| self.heir.get_or_init(|| heir.clone())))
    }

    pub fn pending(&self) -> Option<&Pending> {
        match &self.writes {
            Writes::Direct => None,
            Writes::Queued(queue, _) => Some(&queue.pending),
            Writes::Inherited(pending) => Some(pending),
        }
    }

    pub fn apply(&self, batch: Batch<'_>) -> Result<()> {
        if let Writes::Queued(queue, _) = &self.writes {
            return queue.push(batch);
        }
        self.engine.write(|session| session.put(&batch))?;
        if let Writes::Inherited(pending) = &self.writes {
            pending.forget(&batch.items);
        }
        Ok(())
    }

    pub fn refresh(&self) -> Result<()> {
        self.engine.refresh(Look::Folder)?;
        if let Writes::Inherited(pending) = &self.writes {
            pending.forget_through(u64::MAX);
        }
        Ok(())
    }

    /// Returns the engine, once it has every earlier put.
    pub fn flush(&self) -> Result<&Engine> {
        if let Writes::Queued(queue, _) = &self.writes {
            queue.flush()?;
        }
        Ok(&self.engine)
    }

    pub fn close(&self) -> Result<()> {
        let engine = self.flush()?;
        if engine.settings.read_only || engine.state.read().tail.commits == 0 {
            return Ok(());
        }
        engine.write(|session| session.mark_clean())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.owner.is_current() {
            // The thread is the parent's, and other threads may have left the engine half changed.
            let writes = mem::replace(&mut self.writes, Writes::Direct);
            return mem::forget((writes, self.engine.clone()));
        }
        match self.flush() {
            // Every record is safe by now, so an unclean close is not worth a word.
            Ok(_) => drop(self.close()),
            Err(error) => log::warn!(
                "the queued writes to the store at {} are lost: {}",
                display_path(&self.engine.folder().path),
                error.with_cause()
            ),
        }
        if let Writes::Queued(queue, thread) = mem::replace(&mut self.writes, Writes::Direct) {
            queue.stop();
            let _ = thread.join();
        }
    }
}
