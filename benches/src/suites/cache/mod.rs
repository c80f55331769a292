//! The cache around a frozen module.

mod async_write;
mod digest;
mod dtypes;
mod feed;
mod hit_rate;
mod precompute;
mod speedup;
mod workload;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<speedup::CacheSpeedup>(),
        Entry::of::<hit_rate::HitRate>(),
        Entry::of::<feed::Feed>(),
        Entry::of::<precompute::Precompute>(),
        Entry::of::<digest::Digest>(),
        Entry::of::<async_write::AsyncWrite>(),
        Entry::of::<dtypes::Dtypes>(),
    ]
}
