use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use crate::{Damage, Error, MAX_RECORD_BYTES, Result};

/// When a put reaches the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteMode {
    /// Each call is durable when it returns, at the price of one sync.
    #[default]
    Sync,
    /// Each call is queued and readable at once; [`Store::flush`](crate::Store::flush) waits until
    /// it is durable.
    Background,
}

/// How the store's files are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadMode {
    /// Through memory mappings, with no copy and no system call.
    #[default]
    Mapped,
    /// With positioned reads, for file systems where mapping is unsafe or refused.
    Positioned,
}

#[derive(Clone)]
pub(crate) struct Listener(pub Arc<dyn Fn(&Damage) + Send + Sync + RefUnwindSafe>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

/// The settings of a [`Store`](crate::Store) handle. None of them is stored, so each handle may
/// have its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct StoreBuilder {
    pub(crate) write_mode: Option<WriteMode>,
    pub(crate) read_mode: ReadMode,
    pub(crate) read_only: bool,
    pub(crate) create: bool,
    pub(crate) exclusive: bool,
    pub(crate) queue_bytes: usize,
    pub(crate) disk_cap: Option<u64>,
    pub(crate) segment_bytes: u64,
    pub(crate) index_buffer: usize,
    pub(crate) lock_timeout: Option<Duration>,
    pub(crate) on_finding: Listener,
}

impl Default for StoreBuilder {
    fn default() -> Self {
        Self {
            write_mode: None,
            read_mode: ReadMode::default(),
            read_only: false,
            create: true,
            exclusive: false,
            queue_bytes: 64 << 20,
            disk_cap: None,
            segment_bytes: 1 << 30,
            index_buffer: 100_000,
            lock_timeout: None,
            on_finding: Listener(Arc::new(|damage| log::warn!("{damage}"))),
        }
    }
}

impl StoreBuilder {
    /// When a put reaches the disk; [`WriteMode::Sync`] by default.
    pub fn write_mode(mut self, mode: WriteMode) -> Self {
        self.write_mode = Some(mode);
        self
    }

    /// Like [`Self::write_mode`], unless that has been called: a library's default for its user's settings.
    pub fn write_mode_or(mut self, mode: WriteMode) -> Self {
        self.write_mode.get_or_insert(mode);
        self
    }

    /// How files are read; [`ReadMode::Mapped`] by default.
    pub fn read_mode(mut self, mode: ReadMode) -> Self {
        self.read_mode = mode;
        self
    }

    /// Refuses writes, takes no lock, and never makes or changes a file.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Whether a missing or empty folder becomes a new store, as it does by default.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Takes the writers' lock on opening, and keeps it until the handle is dropped, so that what
    /// the handle has read still holds when it writes. Other writers wait, and readers go on.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.exclusive = exclusive;
        self
    }

    /// The memory that background writes may hold before a put waits; 64 MiB by default.
    /// A larger batch is accepted when the queue is empty.
    pub fn queue_bytes(mut self, bytes: usize) -> Self {
        self.queue_bytes = bytes;
        self
    }

    /// Refuses, with [`Error::DiskCap`], a put that would take the store's files past this size.
    /// Nothing is evicted. Deletes and compaction are always allowed.
    pub fn disk_cap(mut self, bytes: u64) -> Self {
        self.disk_cap = Some(bytes);
        self
    }

    /// The size at which a new data file is started; 1 GiB by default.
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.segment_bytes = bytes;
        self
    }

    /// How many new keys are indexed on the heap before they move to disk; 100,000 by default.
    pub fn index_buffer(mut self, keys: usize) -> Self {
        self.index_buffer = keys;
        self
    }

    /// Gives up with [`Error::LockTimeout`] when another writer keeps the store's lock this long.
    /// By default a write waits for as long as it takes, and logs a warning after three seconds.
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.lock_timeout = Some(timeout);
        self
    }

    /// Hears of each of the [`Store::findings`](crate::Store::findings) as it is made, in place of
    /// the logged warning. It may be called on any thread, and must not use the store.
    pub fn on_finding(
        mut self,
        listener: impl Fn(&Damage) + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        self.on_finding = Listener(Arc::new(listener));
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, value) in [
            ("queue_bytes", self.queue_bytes as u64),
            ("segment_bytes", self.segment_bytes),
            ("index_buffer", self.index_buffer as u64),
        ] {
            if !(1..=MAX_RECORD_BYTES).contains(&value) {
                return Err(Error::invalid(format!(
                    "`{name}` is {value}, and must be from 1 to {MAX_RECORD_BYTES}"
                )));
            }
        }
        Ok(())
    }
}
