//! `import`: every file is checked before the store is opened, so a refusal changes nothing.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use firebox_store::{
    DEFAULT_FIELD, Field, MAX_FIELDS, MAX_KEY_LEN, MAX_NAME_LEN, MAX_RANK, MAX_RECORD_BYTES, Store,
    StoreBuilder, WriteMode, display_key,
};

use super::keys::KeyFile;
use super::mapping::Mapping;
use super::tensor::{Planned, Tensor};
use super::{counted, numpy, progress_bar, safetensors};

const CHUNK_BYTES: usize = 16 << 20;
const CHUNK_ROWS: usize = 50_000;

#[derive(clap::Args)]
pub struct Args {
    /// The store's folder
    store: PathBuf,
    /// Each tensor becomes a record under its name, and an npy file one under its stem
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Make a record of each row, keyed by its number. A file's tensors become the fields, and
    /// several files follow one another
    #[arg(long)]
    rows: bool,
    /// Key the rows by the lines of this file
    #[arg(long, value_name = "FILE", requires = "rows")]
    keys: Option<PathBuf>,
}

/// Each field's name and tensor.
type Fields = Vec<(String, Tensor)>;

enum Scanned {
    Npy(Tensor),
    Named(Vec<Tensor>, Option<Mapping>),
}

fn scan(path: &Path, scratch: &Path) -> Result<Scanned> {
    let mut file = File::open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let mut start = Vec::new();
    (&mut file).take(9).read_to_end(&mut start)?;
    file.rewind()?;
    Ok(match start[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Scanned::Npy(numpy::scan_npy(path, file)?),
        [_, _, _, _, 0, 0, 0, 0, b'{'] => {
            let (tensors, mapping) = safetensors::scan(path, file)?;
            Scanned::Named(tensors, mapping)
        }
        [b'P', b'K', ..] => Scanned::Named(numpy::scan_npz(path, file, scratch)?, None),
        [0x80, 2..=5, ..] => bail!("it is a Python pickle, which is never loaded"),
        [] => bail!("it is empty"),
        _ => bail!("it is not an npy, npz or safetensors file"),
    })
}

/// Checks the store's limits for a record of these fields, or of one row of each.
fn check_limits(fields: &Fields, by_rows: bool) -> Result<()> {
    ensure!(
        fields.len() <= MAX_FIELDS,
        "{} fields are past the limit of {MAX_FIELDS}",
        fields.len()
    );
    let (mut names, mut bytes) = (HashSet::new(), 0);
    for (name, tensor) in fields {
        ensure!(names.insert(name), "two fields are named `{name}`");
        ensure!(
            name.len() <= MAX_NAME_LEN,
            "the name `{name}` is past the limit of {MAX_NAME_LEN} bytes"
        );
        let rank = tensor.shape.len() - usize::from(by_rows);
        ensure!(
            rank <= MAX_RANK,
            "`{}` has rank {rank}, past the limit of {MAX_RANK}",
            tensor.name
        );
        bytes += if by_rows {
            tensor.row_len()
        } else {
            tensor.len
        } as u64;
    }
    let advice = if by_rows {
        ""
    } else {
        "; --rows makes a record of each row"
    };
    ensure!(
        bytes <= MAX_RECORD_BYTES,
        "a record of {bytes} bytes is past the limit of {MAX_RECORD_BYTES}{advice}"
    );
    Ok(())
}

impl Scanned {
    fn into_records(self) -> Result<Vec<Planned>> {
        let records = match self {
            Self::Npy(tensor) => Mapping::default().records(vec![tensor])?,
            Self::Named(tensors, mapping) => mapping.unwrap_or_default().records(tensors)?,
        };
        for Planned { key, fields } in &records {
            let len = key.len();
            ensure!(
                (1..=MAX_KEY_LEN).contains(&len),
                "a name has {len} bytes, and a key takes 1 to {MAX_KEY_LEN}"
            );
            check_limits(fields, false)
                .with_context(|| format!("record `{}`", display_key(key)))?;
        }
        Ok(records)
    }

    /// The tensors as the columns of a table.
    fn into_table(self) -> Result<Fields> {
        let mut fields: Fields = match self {
            Self::Npy(tensor) => vec![(DEFAULT_FIELD.to_owned(), tensor)],
            Self::Named(tensors, _) => tensors.into_iter().map(|t| (t.name.clone(), t)).collect(),
        };
        fields.sort_by(|(a, _), (b, _)| a.cmp(b));
        let (_, first) = fields.first().context("it holds no tensor")?;
        for (_, tensor) in &fields {
            ensure!(
                !tensor.shape.is_empty(),
                "`{}` is a scalar, which has no rows",
                tensor.name
            );
            ensure!(
                tensor.rows() == first.rows(),
                "`{}` has {} rows and `{}` has {}, but --rows needs as many in each",
                first.name,
                first.rows(),
                tensor.name,
                tensor.rows()
            );
        }
        check_limits(&fields, true)?;
        Ok(fields)
    }
}

pub fn run(args: &Args, settings: &StoreBuilder) -> Result<()> {
    // Beside the store, because that is the disk with room for this data.
    let store = std::path::absolute(&args.store)?;
    let is_store = settings.clone().read_only(true).open(&store).is_ok();
    let mut folders = store.ancestors().skip(usize::from(!is_store));
    let scratch = folders.find(|folder| folder.is_dir()).unwrap_or(&store);

    let open = || {
        settings
            .clone()
            .write_mode(WriteMode::Background)
            .open(&args.store)
    };
    let count = if args.rows {
        let keys = args.keys.as_deref().map(KeyFile::read).transpose()?;
        let tables = scan_all(&args.files, scratch, Scanned::into_table)?;
        let rows = check_tables(&tables, &args.files)?;
        if let Some((keys, path)) = keys.as_ref().zip(args.keys.as_ref()) {
            let lines = keys.keys().count() as u64;
            let (keys, path) = (counted(lines, "key"), path.display());
            ensure!(
                lines == rows,
                "{path} has {keys} for {}",
                counted(rows, "row")
            );
        }
        write_rows(open()?, &tables, keys.as_ref(), rows)?;
        rows
    } else {
        let files = scan_all(&args.files, scratch, Scanned::into_records)?;
        check_keys(&files, &args.files)?;
        let records = Vec::from_iter(files.into_iter().flatten());
        write_records(open()?, &records)?;
        records.len() as u64
    };
    let store = args.store.display();
    Ok(crate::print(&format!(
        "imported {} into {store}\n",
        counted(count, "record")
    ))?)
}

fn scan_all<T>(
    paths: &[PathBuf],
    scratch: &Path,
    plan: fn(Scanned) -> Result<T>,
) -> Result<Vec<T>> {
    let bar = progress_bar("checking", paths.len() as u64);
    let scanned = bar.wrap_iter(paths.iter()).map(|path| {
        let planned = scan(path, scratch).and_then(plan);
        planned.with_context(|| format!("cannot import {}", path.display()))
    });
    scanned.collect()
}

fn check_keys(files: &[Vec<Planned>], paths: &[PathBuf]) -> Result<()> {
    let mut sources = HashMap::new();
    for (records, path) in files.iter().zip(paths) {
        for record in records {
            if let Some(first) = sources.insert(&record.key, path) {
                let (first, second, key) =
                    (first.display(), path.display(), display_key(&record.key));
                bail!(
                    "{first} and {second} both give record `{key}`; import them one at a time if the last should win"
                );
            }
        }
    }
    Ok(())
}

/// Checks that the files are parts of one table, and returns its rows.
fn check_tables(tables: &[Fields], paths: &[PathBuf]) -> Result<u64> {
    let layout = |table: &Fields| {
        let fields = table
            .iter()
            .map(|(name, t)| format!("{name}: {} {:?}", t.dtype, &t.shape[1..]));
        Vec::from_iter(fields).join(", ")
    };
    for (table, path) in tables.iter().zip(paths) {
        let (first, this) = (layout(&tables[0]), layout(table));
        ensure!(
            first == this,
            "rows of {} are ({first}) and rows of {} are ({this}), but --rows puts files one after \
             another; for records with several fields, save the arrays in one npz or safetensors file",
            paths[0].display(),
            path.display()
        );
    }
    Ok(tables.iter().map(|table| table[0].1.rows() as u64).sum())
}

fn write_records(store: Store, records: &[Planned]) -> Result<()> {
    let bytes = |record: &Planned| record.fields.iter().map(|(_, t)| t.len as u64 + 1).sum();
    let bar = progress_bar("importing", records.iter().map(bytes).sum());
    for record in records {
        let data = record
            .fields
            .iter()
            .map(|(_, tensor)| tensor.read(0..tensor.rows()));
        let data = data.collect::<Result<Vec<_>>>()?;
        let fields = record.fields.iter().zip(&data);
        let fields = fields.map(|((name, t), data)| Field::new(name, t.dtype, &t.shape, data));
        store.put(&record.key, &Vec::from_iter(fields))?;
        bar.inc(bytes(record));
    }
    Ok(store.close()?)
}

fn write_rows(store: Store, tables: &[Fields], keys: Option<&KeyFile>, rows: u64) -> Result<()> {
    let mut keys: Box<dyn Iterator<Item = String>> = match keys {
        Some(file) => Box::new(file.keys().map(str::to_owned)),
        None => Box::new((0..rows).map(|row| row.to_string())),
    };
    let bar = progress_bar("importing", rows);
    for table in tables {
        let row_len: usize = table.iter().map(|(_, tensor)| tensor.row_len()).sum();
        let (rows, step) = (
            table[0].1.rows(),
            (CHUNK_BYTES / row_len.max(1)).clamp(1, CHUNK_ROWS),
        );
        for start in (0..rows).step_by(step) {
            let chunk = start..rows.min(start + step);
            let data = table.iter().map(|(_, tensor)| tensor.read(chunk.clone()));
            let data = data.collect::<Result<Vec<_>>>()?;
            let batch = table.iter().zip(&data).map(|((name, tensor), data)| {
                Field::new(
                    name,
                    tensor.dtype,
                    [&[chunk.len()], &tensor.shape[1..]].concat(),
                    data,
                )
            });
            let keys = Vec::from_iter(keys.by_ref().take(chunk.len()));
            store.put_rows(&keys, &Vec::from_iter(batch))?;
            bar.inc(chunk.len() as u64);
        }
    }
    Ok(store.close()?)
}
