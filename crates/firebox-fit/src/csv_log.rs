//! `metrics.csv`: one row for each entry of the history.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    path::Path,
};

use crate::history::LogEntry;

pub(crate) const FILE: &str = "metrics.csv";

pub(crate) struct CsvLog {
    file: csv::Writer<File>,
    /// Each starts with `train/` or `valid/`, so a spreadsheet takes no metric's name for a formula.
    columns: BTreeSet<String>,
}

impl CsvLog {
    /// Writes the file anew.
    pub fn create(path: &Path, history: &[LogEntry]) -> io::Result<Self> {
        let names = history.iter().flat_map(LogEntry::metrics);
        let mut log = Self {
            file: csv::Writer::from_writer(File::create(path)?),
            columns: names.map(|(name, _)| name).collect(),
        };
        let metrics = log.columns.iter().map(String::as_str);
        (log.file).write_record(["step", "epoch", "rate"].into_iter().chain(metrics))?;
        history.iter().try_for_each(|entry| log.write(entry))?;
        log.file.flush()?;
        Ok(log)
    }

    pub fn has_columns_for(&self, entry: &LogEntry) -> bool {
        (entry.metrics()).all(|(name, _)| self.columns.contains(&name))
    }

    pub fn append(&mut self, entry: &LogEntry) -> io::Result<()> {
        self.write(entry)?;
        self.file.flush()
    }

    fn write(&mut self, entry: &LogEntry) -> io::Result<()> {
        let values: BTreeMap<_, _> = entry.metrics().collect();
        let cells = (self.columns.iter()).map(|name| values.get(name));
        let row = (entry.step, entry.epoch, entry.rate, Vec::from_iter(cells));
        Ok(self.file.serialize(row)?)
    }
}
