//! `firebox store`: importing, exporting, inspecting and maintaining stores.

mod damage;
mod export;
mod formats;
mod import;
mod inspect;
mod keys;
mod maintain;
mod remove;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use firebox_store::{Error, ReadMode, Store, StoreBuilder};

use damage::DamageLog;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Read without mapping files, for file systems where mapping is unsafe or refused
    #[arg(long, global = true)]
    positioned: bool,
    /// Give up when another writer keeps the store's lock this long [default: wait]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    lock_timeout: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    number
        .and_then(|number| Duration::try_from_secs_f64(number).ok())
        .ok_or("expected a number of seconds, such as 30 or 0.5")
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add the contents of Parquet, Arrow, npy, npz and safetensors files, or of a folder of tables, making the store if it is missing
    Import(import::Args),
    /// Write the records to a Parquet, Arrow, npy, npz or safetensors file
    Export(export::Args),
    /// Remove records
    Rm(remove::Args),
    /// Show the number of records and the size on disk
    Info {
        /// The store's folder
        store: PathBuf,
    },
    /// List the keys, in the order they were written
    Ls {
        /// The store's folder
        store: PathBuf,
        /// Also show each record's fields, which reads all the data
        #[arg(short, long)]
        long: bool,
    },
    /// Check every byte, and exit with 1 if any is damaged
    Verify {
        /// The store's folder
        store: PathBuf,
    },
    /// Free the space of overwritten, deleted and damaged records
    Compact {
        /// The store's folder
        store: PathBuf,
    },
    /// Make a sound store of whatever is left, and say what is lost or in doubt
    Repair {
        /// The store's folder
        store: PathBuf,
    },
    /// Add the records of other stores; where a key is in both, STORE's record stays
    Merge {
        /// The destination, which is made if it is missing
        store: PathBuf,
        /// The stores to read
        #[arg(required = true, value_name = "OTHER")]
        others: Vec<PathBuf>,
    },
}

/// Runs the command. Damaged data is status 1; any other failure is an error.
pub fn run(args: &Args) -> Result<ExitCode> {
    let mode = if args.positioned {
        ReadMode::Positioned
    } else {
        ReadMode::Mapped
    };
    let damage = DamageLog::default();
    let findings = damage.clone();
    let mut settings = Store::builder().read_mode(mode);
    if let Some(timeout) = args.lock_timeout {
        settings = settings.lock_timeout(timeout);
    }
    let settings = settings.on_finding(move |found| findings.note(found));
    if let Err(error) = dispatch(&args.command, &settings, &damage) {
        if !matches!(error.downcast_ref(), Some(Error::Damaged(_))) {
            return Err(error);
        }
        damage.note(&format!("{error:#}"));
    }
    Ok(ExitCode::from(u8::from(!damage.named().is_empty())))
}

fn dispatch(command: &Command, settings: &StoreBuilder, damage: &DamageLog) -> Result<()> {
    let read = |path: &Path| settings.clone().read_only(true).open(path);
    // Mapped, every page that a command has passed over would count as its memory.
    let streaming = || settings.clone().read_mode(ReadMode::Positioned);
    match command {
        Command::Import(args) => import::run(args, &streaming()),
        Command::Export(args) if args.is_by_rows() => export::run(args, &streaming()),
        Command::Export(args) => export::run(args, settings),
        Command::Rm(args) => remove::run(args, &streaming()),
        Command::Info { store } => inspect::info(&read(store)?, damage),
        Command::Ls { store, long } => inspect::list(&read(store)?, *long, damage),
        Command::Verify { store } => inspect::verify(&read(store)?, damage),
        Command::Compact { store } => {
            maintain::compact(settings.clone().create(false).open(store)?, damage)
        }
        Command::Repair { store } => {
            maintain::repair(settings.clone().create(false).open(store)?, damage)
        }
        Command::Merge { store, others } => {
            // A wrong path among the others must be found before anything is written.
            others.iter().try_for_each(|other| read(other).map(drop))?;
            let store = settings.open(store)?;
            for other in others {
                maintain::merge(&store, &read(other)?, damage)?;
            }
            Ok(store.close()?)
        }
    }
}
