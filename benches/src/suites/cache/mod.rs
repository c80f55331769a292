//! The cache around a frozen module.

mod async_write;

mod dtypes;
mod feed;
mod hit_rate;

mod speedup;
mod workload;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<speedup::CacheSpeedup>(),
        Entry::of::<hit_rate::HitRate>(),
        Entry::of::<feed::Feed>(),
        Entry::of::<async_write::AsyncWrite>(),
        Entry::of::<dtypes::Dtypes>(),
    ]
}
