//! From the command's arguments to files, in the order of their rows.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::store::formats::partition::Partition;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Order {
    /// Sort the files whose names differ only in their numbers: 1, 2, 10
    Numeric,
    /// Take the files as they come
    Given,
}

pub struct Input<'a> {
    /// The `NAME` of `NAME=FILE`.
    pub field: Option<&'a str>,
    pub path: PathBuf,
    /// How far below a given folder it lies; 0 if it was named itself.
    pub depth: usize,
    pub partitions: Vec<Partition>,
}

pub fn list(arguments: &[PathBuf], order: Option<Order>) -> Result<Vec<Input<'_>>> {
    let mut named = Vec::from_iter(arguments.iter().map(|argument| split_name(argument)));
    if order == Some(Order::Numeric) {
        // `train_*` stays before `test_*`.
        let mut ranks = HashMap::new();
        named.sort_by_cached_key(|&(field, path)| {
            let words = runs(path.as_os_str()).filter(|run| number(run).is_none());
            let next = ranks.len();
            let rank = *ranks.entry((field, Vec::from_iter(words))).or_insert(next);
            (rank, natural_key(path.as_os_str()))
        });
    }
    let mut files = Vec::new();
    for (field, path) in named {
        if path.is_dir() {
            let parts =
                parts_in(path).with_context(|| format!("cannot import {}", path.display()))?;
            files.extend(
                parts
                    .into_iter()
                    .map(|it| (field, it.depth(), it.into_path())),
            );
        } else {
            files.push((field, 0, path.to_owned()));
        }
    }
    let places = files
        .iter()
        .map(|(_, depth, path)| (path.as_path(), depth.saturating_sub(1)));
    let partitions = Partition::of(places);
    let inputs = files.into_iter().zip(partitions);
    let inputs = inputs.map(|((field, depth, path), partitions)| Input {
        field,
        path,
        depth,
        partitions,
    });
    Ok(inputs.collect())
}

/// The field's name and the path in `NAME=FILE`. A path that exists is taken as it is, since
/// partitioned tables have folders such as `split=train`.
fn split_name(argument: &Path) -> (Option<&str>, &Path) {
    match argument.to_str().and_then(|text| text.split_once('=')) {
        Some((name, path)) if !argument.exists() && !name.is_empty() && !name.contains('/') => {
            (Some(name), Path::new(path))
        }
        _ => (None, argument),
    }
}

/// The files below a folder, without markers such as `_SUCCESS` and hidden files.
fn parts_in(folder: &Path) -> Result<Vec<DirEntry>> {
    ensure!(
        !folder.join("_delta_log").exists(),
        "it is a Delta table, whose files also hold rows that were deleted; save it as Parquet"
    );
    let is_part = |entry: &DirEntry| match entry.file_name().as_encoded_bytes() {
        _ if entry.depth() == 0 => true,
        // A partition column's name may start with an underscore.
        name @ [b'_', ..] => entry.file_type().is_dir() && name.contains(&b'='),
        name => !name.starts_with(b"."),
    };
    let walk = WalkDir::new(folder).follow_links(true);
    let walk = walk.sort_by(|a, b| natural_key(a.file_name()).cmp(&natural_key(b.file_name())));
    let entries = walk.into_iter().filter_entry(is_part);
    let mut parts = entries.collect::<Result<Vec<_>, _>>()?;
    parts.retain(|entry| !entry.file_type().is_dir());
    ensure!(!parts.is_empty(), "it is a folder without a table in it");
    Ok(parts)
}

/// The stretches of digits, and of other bytes.
fn runs(name: &OsStr) -> impl Iterator<Item = &[u8]> {
    let bytes = name.as_encoded_bytes();
    bytes.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
}

fn number(run: &[u8]) -> Option<u128> {
    str::from_utf8(run).ok()?.parse().ok()
}

fn natural_key(name: &OsStr) -> Vec<(Option<u128>, &[u8])> {
    runs(name).map(|run| (number(run), run)).collect()
}

/// Whether the names first differ in a number, which is in order as text and not as a number.
pub fn is_sorted_as_text(a: &Path, b: &Path) -> bool {
    let mut pairs = runs(a.as_os_str()).zip(runs(b.as_os_str()));
    pairs.find(|(a, b)| a != b).is_some_and(|(a, b)| {
        // A shell that ignores punctuation puts `10.npy` even before `1.npy`.
        let (number_a, number_b) = (number(a), number(b));
        number_b.is_some() && number_a > number_b && (a < b || a.starts_with(b))
    })
}
