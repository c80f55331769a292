//! `prune`: it names what it will delete, and deletes only when told to.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use firebox_cache_policy::{ParsedName, Tag};
use indicatif::{BinaryBytes, HumanDuration};

use super::entry::{Entry, Obstacle};
use crate::terminal::{counted, print};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// What is put before the name of a cache while it is deleted, so that it is no cache any more.
const DOOMED: &str = ".pruned-";

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds the caches
    folder: PathBuf,
    /// Look only at the caches of this tag
    #[arg(long)]
    tag: Option<String>,
    /// How many of each tag's most recently used caches stay; an empty one comes last
    #[arg(long, value_name = "N", default_value_t = 1)]
    keep: usize,
    /// Spare every cache that was used within so many days
    #[arg(long, value_name = "DAYS", default_value_t = 0)]
    older_than: u32,
    /// Also delete a cache that has more records than any that stays
    #[arg(long)]
    even_if_fuller: bool,
    /// Delete them; without this they are only named
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut entries = Entry::all_in(&args.folder)?;
    if let Some(tag) = &args.tag {
        let escaped = Tag::new(tag).context("invalid --tag")?;
        entries.retain(|entry| entry.tag == escaped);
        ensure!(
            !entries.is_empty(),
            "no cache in {} has the tag `{tag}`",
            args.folder.display()
        );
    }
    if args.yes {
        finish_earlier_prunes(&args.folder)?;
    }
    // A run that failed at its start leaves the newest cache of its tag, and that is empty.
    entries.sort_by_key(|entry| (entry.tag.clone(), !entry.has_records()));
    let old = entries
        .chunk_by(|a, b| a.tag == b.tag)
        .flat_map(|versions| {
            let (kept, old) = versions.split_at(args.keep.min(versions.len()));
            old.iter().map(move |entry| (entry, kept))
        });
    let (mut count, mut bytes) = (0, 0);
    for (entry, kept) in old.filter(|(entry, _)| entry.idle() >= DAY * args.older_than) {
        let name = &entry.name;
        let locks = match claim(args, entry, kept) {
            Ok(locks) => locks,
            Err(obstacle) => {
                print(&format!("sparing {name}: {obstacle}\n"))?;
                continue;
            }
        };
        let action = if args.yes { "deleting" } else { "would delete" };
        let (size, idle) = (BinaryBytes(entry.bytes), HumanDuration(entry.idle()));
        print(&format!("{action} {name}: {size}, last used {idle} ago\n"))?;
        if args.yes {
            // Renamed first, so that a prune that is killed leaves no half of a cache to be opened.
            let doomed = args.folder.join(format!("{DOOMED}{name}"));
            let renamed = fs::rename(&entry.path, &doomed);
            // NFS keeps an open file in its folder, which then cannot be removed.
            drop(locks);
            let deleted = renamed.and_then(|()| fs::remove_dir_all(doomed));
            deleted.with_context(|| format!("cannot delete {}", entry.path.display()))?;
        }
        count += 1;
        bytes += entry.bytes;
    }
    let total = format!("{} of {}", BinaryBytes(bytes), counted(count, "cache"));
    Ok(print(&match (count, args.yes) {
        (0, _) => format!(
            "nothing to delete among {}\n",
            counted(entries.len() as u64, "cache")
        ),
        (_, true) => format!("freed {total}\n"),
        (_, false) => format!("nothing was deleted; --yes frees {total}\n"),
    })?)
}

/// Locks a cache that the `kept` ones replace. They may come from a trial on a few items, or from a
/// run that was cut short, and then they do not.
fn claim(args: &Args, entry: &Entry, kept: &[Entry]) -> Result<Vec<File>, Obstacle> {
    let most = kept.iter().map(|kept| kept.records.unwrap_or(0)).max();
    let reason = match (entry.records, most.filter(|_| !args.even_if_fuller)) {
        (Some(records), Some(most)) if records > most => {
            format!("it has {records} records, and what stays has {most}")
        }
        (None, Some(_)) => "its records cannot be counted".to_owned(),
        _ => return entry.claim(args.yes),
    };
    entry.claim(false)?;
    Err(format!("{reason}; --even-if-fuller deletes it"))
}

fn finish_earlier_prunes(folder: &Path) -> Result<()> {
    for found in fs::read_dir(folder)? {
        let path = found?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let earlier_name = name.strip_prefix(DOOMED).map(Path::new);
        if earlier_name.and_then(ParsedName::of).is_some() {
            print(&format!(
                "deleting {name}, which an interrupted prune left\n"
            ))?;
            fs::remove_dir_all(&path)
                .with_context(|| format!("cannot delete {}", path.display()))?;
        }
    }
    Ok(())
}
