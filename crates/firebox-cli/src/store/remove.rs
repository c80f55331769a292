//! `rm`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use firebox_store::{StoreBuilder, display_key};

use super::formats::tensor::temporary_file;
use super::keys::{self, KeyList, batches};
use crate::terminal::{counted, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// The store's folder
    store: PathBuf,
    /// The keys of the records
    #[arg(value_name = "KEY", required_unless_present = "key_file")]
    keys: Vec<OsString>,
    /// Also remove the records that the lines of this file name
    #[arg(long = "keys", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Take keys as `ls` shows them, with \\ for a backslash and \xNN for any byte
    #[arg(long)]
    escaped: bool,
    /// Pass over keys that the store lacks, where otherwise nothing would be removed
    #[arg(long)]
    ignore_missing: bool,
}

/// The reverse of [`display_key`].
fn unescape(mut shown: &[u8]) -> Option<Vec<u8>> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let mut key = Vec::new();
    loop {
        let byte;
        (byte, shown) = match shown {
            [] => return Some(key),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', b'x', high, low, rest @ ..] => ((digit(high)? * 16 + digit(low)?) as u8, rest),
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        key.push(byte);
    }
}

pub fn run(args: &Args, settings: &StoreBuilder) -> Result<()> {
    let store = settings.clone().create(false).open(&args.store)?;
    let mut list = KeyList::new(temporary_file(store.path())?);
    let mut add = |key: &[u8]| match args.escaped {
        true => list.push(&unescape(key).context(r"it has a backslash that is not \\ or \xNN")?),
        false => list.push(key),
    };
    for key in &args.keys {
        add(key.as_encoded_bytes()).with_context(|| format!("the key `{}`", key.display()))?;
    }
    if let Some(path) = &args.key_file {
        keys::file::read(path, |key, spaced| {
            let advice = "delete the space, or write the key as `ls` shows it and add --escaped";
            keys::file::check_unambiguous(&store, spaced.as_slice(), advice)?;
            add(key.as_bytes())
        })?;
    }
    if !args.ignore_missing {
        for keys in batches(list.keys()?) {
            let keys = keys?;
            if let Some(at) = store
                .contains_many(&keys)?
                .iter()
                .position(|is_found| !is_found)
            {
                let advice = match keys[at].contains(&b'\\') && !args.escaped {
                    true => "--escaped takes keys as `ls` shows them",
                    false => "--ignore-missing removes the others",
                };
                bail!(
                    "there is no record `{}`, so nothing was removed; {advice}",
                    display_key(&keys[at])
                );
            }
        }
    }
    let mut removed = 0;
    for keys in batches(list.keys()?) {
        let mut keys = keys?;
        keys.sort_unstable();
        keys.dedup();
        let mut found = store.contains_many(&keys)?.into_iter();
        keys.retain(|_| found.next() == Some(true));
        store.delete_many(&keys)?;
        removed += keys.len() as u64;
    }
    store.close()?;
    let (removed, store) = (counted(removed, "record"), args.store.display());
    Ok(print_line(&format!(
        "removed {removed} from {store}; `firebox store compact` frees the space"
    ))?)
}
