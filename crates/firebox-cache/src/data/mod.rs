//! Stores as Burn data sets, and their items as batches.

mod collate;
mod combine;
mod features;
mod resident;
mod row_source;
mod table;

pub use collate::{Batch, Collate, RowBatcher};
pub use combine::{Joined, Labeled, Sample};
pub use features::{FeatureRow, Features};
pub use resident::{Resident, ResidentRow};
pub use row_source::ToResident;
