//! `compact` and `merge`.

use anyhow::Result;
use firebox_store::Store;
use indicatif::BinaryBytes;

use super::{DamageLog, counted, show_progress};

pub fn compact(store: Store, damage: &mut DamageLog) -> Result<()> {
    let compacted = store.compact(show_progress("compacting"))?;
    store.close()?;
    compacted
        .dropped
        .iter()
        .for_each(|dropped| damage.note(dropped));
    Ok(crate::print(&format!(
        "kept {}{}; {} became {}\n",
        counted(compacted.records, "record"),
        mention(compacted.dropped.len(), "dropped"),
        BinaryBytes(compacted.bytes_before),
        BinaryBytes(compacted.bytes_after),
    ))?)
}

pub fn merge(store: &Store, other: &Store, damage: &mut DamageLog) -> Result<()> {
    let merged = store.merge(other, show_progress("merging"))?;
    merged
        .skipped
        .iter()
        .for_each(|skipped| damage.note(skipped));
    Ok(crate::print(&format!(
        "{}: {} added, {} identical, {} (the destination's stay){}\n",
        other.path().display(),
        merged.added,
        merged.identical,
        counted(merged.conflicts, "conflict"),
        mention(merged.skipped.len(), "skipped"),
    ))?)
}

fn mention(damaged: usize, fate: &str) -> String {
    match damaged as u64 {
        0 => String::new(),
        count => format!(", and {fate} {}", counted(count, "damaged record")),
    }
}
