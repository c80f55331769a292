//! `firebox cache`: seeing and dropping the versions of caches.

mod entry;
mod prune;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{BinaryBytes, HumanDuration};

use self::entry::Entry;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the caches in a folder by tag, the most recently used first
    Ls {
        /// The folder that holds the caches
        folder: PathBuf,
    },
    /// Delete the older caches of each tag, but none that is in use
    Prune(prune::Args),
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match &args.command {
        Command::Ls { folder } => list(folder)?,
        Command::Prune(args) => prune::run(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(folder: &Path) -> Result<()> {
    let entries = Entry::all_in(folder)?;
    let Some(width) = entries.iter().map(|entry| entry.name.len()).max() else {
        return Ok(print(&format!(
            "there is no cache in {}\n",
            folder.display()
        ))?);
    };
    let line = |[name, records, size, used, note]: [&str; 5]| {
        let line = format!("{name:width$}  {records:>10}  {size:>11}  {used:14}  {note}");
        print(&format!("{}\n", line.trim_end()))
    };
    line(["cache", "records", "size", "last used", ""])?;
    for entry in &entries {
        let records = (entry.records).map_or("?".to_owned(), |count| count.to_string());
        let size = BinaryBytes(entry.bytes).to_string();
        let used = format!("{} ago", HumanDuration(entry.idle()));
        line([
            &entry.name,
            &records,
            &size,
            &used,
            &entry.claim(false).err().unwrap_or_default(),
        ])?;
    }
    Ok(())
}
