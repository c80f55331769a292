use firebox_cache_policy::Miss;

/// What a [`Cached`](crate::Cached) has done. `hits + misses` is the number of rows it was asked for.
///
/// Reading a [`Features`](crate::Features) data set does not pass through these counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Rows that did not have to be computed. The repeats of a key in one batch are among them.
    pub hits: u64,
    /// The hits that the memory tier served.
    pub tier_hits: u64,
    /// Rows that were computed because the cache could not give them.
    pub misses: u64,
    /// The misses whose record was made from another input or version, or does not say from which.
    pub stale: u64,
    /// The misses whose record was damaged.
    pub damaged: u64,
    /// The misses that were not stored: they are not finite, or the store is read-only or full.
    pub unstored: u64,
    /// Rows with a NaN or +∞ that the module gave.
    pub non_finite: u64,
    /// Stored rows that were computed again, to check them. They are not misses.
    pub checks: u64,
    /// Batches that the module ran on.
    pub module_calls: u64,
    /// Bytes of tensors read from the store.
    pub bytes_read: u64,
    /// Bytes of tensors written to the store.
    pub bytes_written: u64,
    /// Bytes of tensors in the memory tier now, over all devices.
    pub tier_bytes: u64,
}

impl Counters {
    pub(super) fn miss(&mut self, miss: Miss) {
        self.misses += 1;
        match miss {
            Miss::Absent | Miss::NonFinite => {}
            Miss::Stale => self.stale += 1,
            Miss::Damaged => self.damaged += 1,
        }
    }
}
