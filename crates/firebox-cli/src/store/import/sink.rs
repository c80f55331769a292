//! The store's side of an import: its limits, and the writing.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use firebox_store::{
    Field, MAX_FIELDS, MAX_NAME_LEN, MAX_RANK, MAX_RECORD_BYTES, Record, Store, StoreBuilder,
    display_key,
};

use crate::store::formats::evidence::Evidence;
use crate::store::formats::rows::{CHUNK_BYTES, Dim, Layout, row_cost};
use crate::terminal::counted;

/// Checks the store's limits for a record of so many bytes, with fields of these names and ranks.
pub fn check_limits<'a>(fields: impl Iterator<Item = (&'a str, usize)>, bytes: u64) -> Result<()> {
    let mut names = HashSet::new();
    for (name, rank) in fields {
        ensure!(names.insert(name), "two fields are named `{name}`");
        ensure!(
            name.len() <= MAX_NAME_LEN,
            "the name `{name}` is past the limit of {MAX_NAME_LEN} bytes"
        );
        ensure!(
            rank <= MAX_RANK,
            "`{name}` has rank {rank}, past the limit of {MAX_RANK}"
        );
    }
    let count = names.len();
    ensure!(
        count <= MAX_FIELDS,
        "{count} fields are past the limit of {MAX_FIELDS}"
    );
    ensure!(
        bytes <= MAX_RECORD_BYTES,
        "a record of {bytes} bytes is past the limit of {MAX_RECORD_BYTES}"
    );
    Ok(())
}

/// What an import may do to the records that the store has. By default it touches none.
#[derive(Clone, Copy, clap::Args)]
pub struct Policy {
    /// Number the rows on from the store's highest number
    #[arg(long, conflicts_with_all = ["replace", "add_fields"])]
    append: bool,
    /// Replace the records that the store has under these keys; with --add-fields, only fields
    #[arg(long)]
    replace: bool,
    /// Add the fields to records that the store has, which keep their others
    #[arg(long)]
    add_fields: bool,
}

/// Has the store's lock from its first check to its last write.
pub struct Sink<'a> {
    store: Store,
    path: &'a Path,
    policy: Policy,
    written: u64,
    /// The records that are replaced, or that have a field replaced.
    replaced: u64,
}

impl<'a> Sink<'a> {
    /// The store's writes must be synchronous: a queue would hold a second copy of each tensor.
    pub fn open(settings: &StoreBuilder, path: &'a Path, policy: Policy) -> Result<Self> {
        let settings = settings.clone().exclusive(true);
        let store = settings.create(!policy.add_fields).open(path)?;
        ensure!(
            policy.replace && !policy.add_fields || store.findings().is_empty(),
            "the import cannot tell which keys are taken; put back any file that is missing, \
             or run `firebox store repair`"
        );
        Ok(Self {
            store,
            path,
            policy,
            written: 0,
            replaced: 0,
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The fields of the store's first record, if it has one.
    pub fn stored_fields(&self) -> Result<Vec<Evidence>> {
        let first = self.store.records()?.next().transpose()?;
        let fields = first.iter().flat_map(Record::fields).map(|field| {
            let mut layout = Layout::fixed(field.name(), field.dtype(), field.shape());
            layout.dims.fill(Dim::Varying);
            let mut evidence = Evidence::new(layout);
            evidence.see(field.shape());
            evidence
        });
        Ok(fields.collect())
    }

    /// The keys for so many rows that have none of their own.
    pub fn numbers(&self, rows: u64) -> Result<Range<u128>> {
        let (rows, mut end) = (u128::from(rows), 0);
        if self.policy.append || self.policy.add_fields {
            for key in self.store.keys()? {
                let key = String::from_utf8(key?).unwrap_or_default();
                let number = key.parse::<u64>().ok().filter(|it| it.to_string() == key);
                end = end.max(number.map_or(0, |number| u128::from(number) + 1));
            }
        }
        // Fewer rows could be meant for any stretch of the records.
        ensure!(
            !self.policy.add_fields || rows == end,
            "there are {rows} rows for the store's {end} numbered records; say which they belong to with --keys"
        );
        Ok(match self.policy.append {
            true => end..end + rows,
            false => 0..rows,
        })
    }

    /// Checks that the policy allows writing under these keys. `names` gives the fields for the
    /// key at a position. Every key passes here before the first put.
    pub fn check<'n>(
        &mut self,
        keys: &[impl AsRef<[u8]>],
        names: impl Fn(usize) -> Vec<&'n str>,
    ) -> Result<()> {
        if self.policy.add_fields {
            let mut keys = keys.iter().enumerate();
            return keys.try_for_each(|(at, key)| self.check_fields(key.as_ref(), &names(at)));
        }
        for (key, is_taken) in keys.iter().zip(self.store.contains_many(keys)?) {
            ensure!(
                !is_taken || self.policy.replace,
                "the store already has record `{}`; --replace replaces records, --add-fields adds to them, \
                 and --append numbers rows without keys on from the last",
                display_key(key.as_ref())
            );
            self.replaced += u64::from(is_taken);
        }
        Ok(())
    }

    fn stored(&self, key: &[u8]) -> Result<Record> {
        let missing = || format!("there is no record `{}` to add fields to", display_key(key));
        self.store.get(key)?.with_context(missing)
    }

    fn check_fields(&mut self, key: &[u8], names: &[&str]) -> Result<()> {
        let (record, key) = (self.stored(key)?, display_key(key));
        let taken = Vec::from_iter(names.iter().filter(|name| record.field(name).is_some()));
        if let Some(name) = taken.first() {
            ensure!(
                self.policy.replace,
                "record `{key}` already has `{name}`; add --replace to replace that field, \
                 or name a new one with NAME=FILE"
            );
            self.replaced += 1;
        }
        let count = record.fields().count() + names.len() - taken.len();
        ensure!(
            count <= MAX_FIELDS,
            "record `{key}` would have {count} fields, past the limit of {MAX_FIELDS}"
        );
        Ok(())
    }

    pub fn put(&mut self, mut records: &[(Vec<u8>, Vec<Field>)]) -> Result<()> {
        if !self.policy.add_fields {
            return self.commit(records);
        }
        // The stored records may be far larger than the fields that join them.
        while !records.is_empty() {
            let (mut stored, mut cost) = (Vec::new(), 0);
            while cost < CHUNK_BYTES && stored.len() < records.len() {
                let record = self.stored(&records[stored.len()].0)?;
                cost += row_cost(record.payload_len(), record.fields().count());
                stored.push(record);
            }
            let joined = stored.iter().zip(records).map(|(old, (key, new))| {
                let kept = old
                    .fields()
                    .filter(|it| new.iter().all(|new| new.name() != it.name()));
                (key.clone(), kept.chain(new.iter().cloned()).collect())
            });
            self.commit(&Vec::from_iter(joined))?;
            records = &records[stored.len()..];
        }
        Ok(())
    }

    fn commit(&mut self, records: &[(Vec<u8>, Vec<Field>)]) -> Result<()> {
        self.store.put_many(records)?;
        self.written += records.len() as u64;
        Ok(())
    }

    /// Lets `fill` check and put records, closes the store, and says what was done.
    pub fn run(mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<String> {
        let filled = fill(&mut self);
        let (written, store) = (counted(self.written, "record"), self.path.display());
        filled.with_context(|| match self.written {
            0 => "nothing was imported".to_owned(),
            _ => format!("the import stopped after {written}"),
        })?;
        self.store.close()?;
        Ok(match (self.policy.add_fields, self.replaced) {
            (false, 0) => format!("imported {written} into {store}"),
            (false, count) => format!("imported {written} into {store}, replacing {count}"),
            (true, 0) => format!("added fields to {written} of {store}"),
            (true, count) => {
                format!("added fields to {written} of {store}, replacing some in {count}")
            }
        })
    }
}
