//! `import`: every file and key is checked before anything is written, so a refusal changes nothing.

mod inputs;
mod part;
mod records;
mod rows;
mod scan;
mod series;
mod sink;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use firebox_store::StoreBuilder;

use self::inputs::{Input, Order};
use self::records::Records;
use self::rows::{KeySource, Rows};
use self::scan::{Scanned, is_table, scan};
use self::sink::{Policy, Sink};
use super::formats::rows::Choice;
use crate::terminal::{print_line, progress_bar};

#[derive(clap::Args)]
pub struct Args {
    /// The store's folder
    store: PathBuf,
    /// Each row of a table, or of a folder of tables, becomes a record. So does each tensor, under its name, and an npy file,
    /// under its stem. With --rows, NAME=FILE makes a file's rows the field NAME
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Make a record of each row, keyed by its number. A file's tensors become the fields, and
    /// several files follow one another
    #[arg(long)]
    rows: bool,
    /// Key the rows by the lines of this file
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// Key a table's rows by this column [default: `key`, if there is one]
    #[arg(long, value_name = "NAME", conflicts_with = "keys")]
    key_column: Option<String>,
    /// Take only these columns or tensors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// The order of files whose names have numbers, where a shell has put 10 before 2
    #[arg(long, value_enum)]
    order: Option<Order>,
    #[command(flatten)]
    policy: Policy,
}

impl Args {
    fn scan_each<'a>(
        &self,
        inputs: &'a [Input<'a>],
        scratch: &Path,
        mut add: impl FnMut(&'a Input<'a>, Scanned) -> Result<()>,
    ) -> Result<()> {
        let bar = progress_bar("checking", inputs.len() as u64);
        bar.wrap_iter(inputs.iter()).try_for_each(|input| {
            let choice = input
                .field
                .map_or(Choice(&self.columns), |_| Choice::default());
            let added = scan(input, choice, scratch).and_then(|scanned| add(input, scanned));
            added.with_context(|| format!("cannot import {}", input.path.display()))
        })
    }

    fn key_source(&self) -> KeySource<'_> {
        match (&self.keys, &self.key_column) {
            (Some(path), _) => KeySource::File(path),
            (_, Some(name)) => KeySource::Column(name),
            _ => KeySource::Numbers,
        }
    }
}

pub fn run(args: &Args, settings: &StoreBuilder) -> Result<()> {
    // Beside the store, because that is the disk with room for this data.
    let store = std::path::absolute(&args.store)?;
    let is_store = settings.clone().read_only(true).open(&store).is_ok();
    let mut folders = store.ancestors().skip(usize::from(!is_store));
    let scratch = folders.find(|folder| folder.is_dir()).unwrap_or(&store);
    let open = || Sink::open(settings, &args.store, args.policy);

    let inputs = inputs::list(&args.files, args.order)?;
    let is_by_rows = |input: &Input| input.depth > 0 || is_table(&input.path);
    let summary = if args.rows || inputs.iter().any(is_by_rows) {
        let mut rows = Rows::new(args.key_source(), scratch)?;
        args.scan_each(&inputs, scratch, |input, scanned| {
            ensure!(
                args.rows || matches!(scanned, Scanned::Table(_)),
                "it is no table, and another file is; add --rows to join their rows"
            );
            rows.add(input, scanned, Choice(&args.columns))
        })?;
        rows.check(args.order)?;
        open()?.run(|sink| rows.write(sink))?
    } else {
        let mut records = Records::default();
        args.scan_each(&inputs, scratch, |input, scanned| {
            ensure!(input.field.is_none(), "NAME=FILE needs --rows");
            records.add(&input.path, scanned)
        })?;
        ensure!(
            matches!(args.key_source(), KeySource::Numbers),
            "--keys and --key-column name rows, so they need --rows or a table"
        );
        open()?.run(|sink| records.write(sink))?
    };
    Ok(print_line(&summary)?)
}
