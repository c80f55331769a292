//! `compact`, `repair` and `merge`.

use anyhow::Result;
use firebox_store::{Compacted, Error, Store};
use indicatif::BinaryBytes;

use super::damage::DamageLog;
use crate::terminal::{counted, print_line, show_progress};

pub fn compact(store: Store, damage: &DamageLog) -> Result<()> {
    let compacted = store.compact(show_progress("compacting"));
    if let Err(Error::Damaged(_)) = compacted {
        let advice = "put the lost file back, or give it up with `firebox store repair`";
        log::error!("nothing was compacted: {advice}");
    }
    let text = describe(&compacted?, damage);
    store.close()?;
    Ok(crate::print(&text)?)
}

pub fn repair(store: Store, damage: &DamageLog) -> Result<()> {
    let repaired = store.repair(show_progress("repairing"))?;
    store.close()?;
    let mut text = describe(&repaired.compacted, damage);
    for (count, fate) in [
        (
            repaired.in_doubt,
            "kept that a lost file may have overwritten or deleted",
        ),
        (
            repaired.salvaged,
            "salvaged from stray files, perhaps with some that had been deleted",
        ),
        (
            repaired.conflicts,
            "in stray files left out, because the store has other contents",
        ),
        (
            repaired.left_out,
            "in stray files left out, as damaged or once deleted",
        ),
    ] {
        if count > 0 {
            text += &format!("{} {fate}\n", counted(count, "record"));
        }
    }
    crate::print(&text)?;
    for path in &repaired.set_aside {
        print_line(&format!("set aside: {}", path.display()))?;
    }
    Ok(())
}

fn describe(compacted: &Compacted, damage: &DamageLog) -> String {
    let all = compacted.lost.iter().chain(&compacted.dropped);
    all.for_each(|found| damage.note(found));
    format!(
        "kept {}{}; {} became {}\n",
        counted(compacted.records, "record"),
        mention(compacted.dropped.len(), "dropped"),
        BinaryBytes(compacted.bytes_before),
        BinaryBytes(compacted.bytes_after),
    )
}

pub fn merge(store: &Store, other: &Store, damage: &DamageLog) -> Result<()> {
    let merged = store.merge(other, show_progress("merging"))?;
    merged
        .skipped
        .iter()
        .for_each(|skipped| damage.note(skipped));
    Ok(print_line(&format!(
        "{}: {} added, {} identical, {} (the destination's stay){}",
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
