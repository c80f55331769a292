//! Telling what a file is from its first bytes, and finding what it holds.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::inputs::Input;
use crate::store::formats::mapping::Mapping;
use crate::store::formats::rows::Choice;
use crate::store::formats::table::{Kind, Table};
use crate::store::formats::tensor::Tensor;
use crate::store::formats::{npy, npz, safetensors, shards};

pub enum Scanned {
    Npy(Tensor),
    Named(Vec<Tensor>, Mapping),
    Table(Table),
}

#[derive(PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    ShardIndex,
    Table(Kind),
}

fn open(path: &Path) -> Result<(File, Format)> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let mut file = File::open(path)?;
    let mut start = Vec::new();
    (&mut file).take(64).read_to_end(&mut start)?;
    file.rewind()?;
    let format = match start[..] {
        _ if start.starts_with(npy::MAGIC) => Format::Npy,
        [
            _,
            _,
            _,
            _,
            0,
            0,
            0,
            0,
            b'{' | b' ' | b'\t' | b'\n' | b'\r',
            ..,
        ] => Format::Safetensors,
        [b'P', b'K', ..] => Format::Npz,
        _ if start.starts_with(b"PAR1") => Format::Table(Kind::Parquet),
        _ if start.starts_with(b"ARROW1") => Format::Table(Kind::ArrowFile),
        [0xff, 0xff, 0xff, 0xff, _, _, _, _, ..] => Format::Table(Kind::ArrowStream),
        _ if start.trim_ascii_start().starts_with(b"{") => Format::ShardIndex,
        _ if start.starts_with(b"version https://git-lfs.github.com/spec/") => {
            bail!("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
        }
        _ if start.starts_with(b"FEA1") => {
            bail!("it is a Feather file of version 1; save it as version 2")
        }
        [0x80, 2..=5, ..] => bail!("it is a Python pickle, which is never loaded"),
        [] => bail!("it is empty"),
        _ => bail!("it is not an npy, npz or safetensors file, nor a Parquet or Arrow table"),
    };
    Ok((file, format))
}

pub fn is_table(path: &Path) -> bool {
    matches!(open(path), Ok((_, Format::Table(_))))
}

/// Temporary files go to `scratch`.
pub fn scan(input: &Input, choice: Choice, scratch: &Path) -> Result<Scanned> {
    const ADVICE: &str = "only a folder of tables is imported whole; name the files in it";
    let path = &input.path;
    let (file, format) = match open(path) {
        Ok(table @ (_, Format::Table(_))) => table,
        Ok(_) if input.depth > 0 => bail!("it is no table, and {ADVICE}"),
        Err(error) if input.depth > 0 => bail!("{error:#}; {ADVICE}"),
        other => other?,
    };
    let unmapped = |tensors| Scanned::Named(tensors, Mapping::default());
    Ok(match format {
        Format::Npy => {
            ensure!(
                choice.0.is_empty(),
                "it holds one array, so --columns has nothing to choose from"
            );
            Scanned::Npy(npy::scan(path, file)?)
        }
        Format::Npz => unmapped(npz::scan(path, file, choice, scratch)?),
        Format::Safetensors => {
            let (tensors, mapping) = safetensors::scan(path, file, choice)?;
            Scanned::Named(tensors, mapping)
        }
        Format::ShardIndex => unmapped(shards::scan(path, file, choice, scan_shard)?),
        Format::Table(kind) => {
            let mut table = Table::new(path, file, kind)?;
            for partition in &input.partitions {
                table.add_partition(partition)?;
            }
            Scanned::Table(table)
        }
    })
}

fn scan_shard(path: &Path) -> Result<Vec<Tensor>> {
    let (file, format) = open(path)?;
    ensure!(
        format == Format::Safetensors,
        "it is not a safetensors file"
    );
    Ok(safetensors::scan(path, file, Choice::default())?.0)
}
