#![doc = include_str!("../README.md")]

mod builder;
mod bytes;
mod dtype;
mod engine;
mod error;
#[cfg(test)]
mod faults;
mod field;
mod folder;
mod format;
mod handle;
mod index;
mod layout;
mod output;
mod pending;
mod read;
mod record;
mod scan;
mod source;
mod spelling;
mod state;
mod store;
mod survey;
mod sync;
mod sys;
mod verify;
mod write;

pub use builder::{ReadMode, StoreBuilder, WriteMode};
pub use dtype::DType;
pub use error::{Damage, Error, Result, display_key};
pub use field::{
    DEFAULT_FIELD, Field, MAX_FIELDS, MAX_KEY_LEN, MAX_NAME_LEN, MAX_RANK, MAX_RECORD_BYTES,
};
pub use read::{Column, Gathered, Keys, Lookup, Progress, Records};
pub use record::Record;
pub use spelling::spell_key;
pub use store::{Info, Store};
pub use verify::Verified;
pub use write::{Compacted, Merged, Repaired};
