//! `export`. A file takes its name only when it is whole, so a failed export spoils none.

mod outputs;
mod pass;
mod records;
mod stacked;
mod survey;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use firebox_store::{Records, StoreBuilder};

use self::outputs::Outputs;
use self::stacked::Stacked;
use self::table::Table;
use super::formats::rows::Choice;
use super::formats::table::KEY_COLUMN;
use crate::terminal::{counted, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// The store's folder
    store: PathBuf,
    /// The file to write: .parquet, .arrow, .safetensors, or with --rows also .npy or .npz
    out: PathBuf,
    /// Stack each field into one tensor, and write the keys to OUT's stem + .keys.txt
    #[arg(long)]
    rows: bool,
    /// Export only these fields
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// The name of a table's column of keys [default: key]
    #[arg(long, value_name = "NAME")]
    key_column: Option<String>,
    /// Also replace the key file and the fields' files, which OUT does not name
    #[arg(long)]
    replace: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Records,
    Parquet,
    Arrow,
    Npy,
    Npz,
    Safetensors,
}

impl Args {
    /// Otherwise a record may be a whole array, which is better mapped than read into memory.
    pub fn is_by_rows(&self) -> bool {
        !matches!(self.format(), Ok(Format::Records))
    }

    fn format(&self) -> Result<Format> {
        let ending = self
            .out
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase();
        let format = match (ending.to_str().unwrap_or_default(), self.rows) {
            ("parquet" | "pq", _) => Format::Parquet,
            ("arrow" | "feather" | "ipc", _) => Format::Arrow,
            ("safetensors", false) => Format::Records,
            ("safetensors", true) => Format::Safetensors,
            ("npy", true) => Format::Npy,
            ("npz", true) => Format::Npz,
            ("npy" | "npz", false) => bail!("NumPy's files take stacked fields only; add --rows"),
            _ => bail!("its name must end in .parquet, .arrow, .safetensors, .npy or .npz"),
        };
        ensure!(
            self.key_column.is_none() || matches!(format, Format::Parquet | Format::Arrow),
            "--key-column is for Parquet and Arrow files"
        );
        ensure!(
            self.columns.is_empty() || format != Format::Records,
            "--columns needs --rows"
        );
        Ok(format)
    }

    /// Returns the paths that it wrote.
    fn write(&self, format: Format, records: &Records) -> Result<Vec<PathBuf>> {
        let (choice, out) = (Choice(&self.columns), &self.out);
        let key_column = self.key_column.as_deref().unwrap_or(KEY_COLUMN);
        let table = || Table::survey(records, choice, key_column);
        let stacked = || Stacked::survey(records, choice, Outputs::new(out, self.replace)?);
        match format {
            Format::Npy => return stacked()?.write_npy(),
            Format::Npz => return stacked()?.write_npz(),
            Format::Safetensors => return stacked()?.write_safetensors(),
            Format::Parquet => table()?.write_parquet(out)?,
            Format::Arrow => table()?.write_arrow(out)?,
            Format::Records => records::write(records, out)?,
        }
        Ok(vec![out.clone()])
    }
}

pub fn run(args: &Args, settings: &StoreBuilder) -> Result<()> {
    let failed = || format!("cannot export to {}", args.out.display());
    let format = args.format().with_context(failed)?;
    let settings = settings.clone().read_only(true);
    let records = settings.open(&args.store)?.records()?;
    let paths = args.write(format, &records).with_context(failed)?;
    let paths = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let count = counted(records.progress().total, "record");
    Ok(print_line(&format!(
        "exported {count} to {}",
        paths.join(", ")
    ))?)
}
