#![doc = include_str!("../README.md")]

mod digest;
mod in_use;
mod name;
mod sampler;
mod seen;
mod stamp;
mod values;

pub use digest::Digests;
pub use in_use::{IN_USE_FILE, InUse};
pub use name::{CacheName, FORMAT, Fingerprint, InvalidTag, ParsedName, Storage, Tag};
pub use sampler::{DEFAULT_CHECKED_HITS, MISMATCH_ADVICE, Sampler, shuffled};
pub use seen::{ByKeyHash, KeyConflict, SeenKeys};
pub use stamp::{
    DIGEST_FIELD, Miss, SETTINGS_FIELD, Stamp, VERSION_FIELD, content_version, is_stamp_field,
    stamp_fields,
};
pub use values::{NON_FINITE_ADVICE, default_tolerance, difference, is_non_finite};
