//! The first pass of an export by rows: what the records have in common.

use anyhow::{Context, Result, bail, ensure};
use firebox_cache_policy::is_stamp_field;
use firebox_store::{Field, Record, Records, display_key};

use super::pass::for_each;
use crate::store::formats::rows::{Choice, Dim, Layout};

const ADVICE: &str = "choose the fields that all records share with --columns, or export to .safetensors without --rows";

/// Records that can be the rows of one table.
pub struct Survey<'a> {
    records: &'a Records,
    choice: Choice<'a>,
    /// In the first record's order.
    pub layouts: Vec<Layout>,
}

impl<'a> Survey<'a> {
    /// `inspect` is shown each key, with the layouts of the records up to its own.
    pub fn take(
        records: &'a Records,
        choice: Choice<'a>,
        mut inspect: impl FnMut(&[u8], &[Layout]) -> Result<()>,
    ) -> Result<Self> {
        let first = records
            .clone()
            .next()
            .context("the store holds no record")??;
        choice
            .check(first.fields().map(|field| field.name()))
            .context("its first record")?;
        let mut survey = Self {
            records,
            choice,
            layouts: Vec::new(),
        };
        let layouts = survey
            .chosen(&first)
            .map(|field| Layout::fixed(field.name(), field.dtype(), field.shape()));
        survey.layouts = layouts.collect();
        ensure!(
            !survey.layouts.is_empty(),
            "its first record has no field to export"
        );
        for_each(records, "listing", |record| {
            let fields = survey.fields(record)?;
            for (layout, field) in survey.layouts.iter_mut().zip(fields) {
                for (dim, &len) in layout.dims.iter_mut().zip(field.shape()) {
                    if *dim != Dim::Fixed(len) {
                        *dim = Dim::Varying;
                    }
                }
            }
            inspect(record.key(), &survey.layouts)
        })?;
        Ok(survey)
    }

    pub fn rows(&self) -> usize {
        self.records.progress().total as usize
    }

    /// The second pass: each key, with the fields in the order of the layouts.
    pub fn for_each_row(&self, mut visit: impl FnMut(&[u8], &[Field]) -> Result<()>) -> Result<()> {
        for_each(self.records, "exporting", |record| {
            visit(record.key(), &self.fields(record)?)
        })
    }

    fn chosen<'r>(&self, record: &'r Record) -> impl Iterator<Item = Field<'r>> {
        record.fields().filter(|field| match field.name() {
            name if is_stamp_field(name) => self.choice.names(name),
            name => self.choice.takes(name),
        })
    }

    fn fields<'r>(&self, record: &'r Record) -> Result<Vec<Field<'r>>> {
        let key = display_key(record.key());
        let mut fields = Vec::from_iter(self.chosen(record));
        for (position, layout) in self.layouts.iter().enumerate() {
            let Some(at) = (position..fields.len()).find(|&at| fields[at].name() == layout.name)
            else {
                bail!(
                    "record `{key}` has no `{}`, and those before it do; {ADVICE}",
                    layout.name
                );
            };
            fields.swap(position, at);
            let field = &fields[position];
            ensure!(
                (field.dtype(), field.shape().len()) == (layout.dtype, layout.dims.len()),
                "record `{key}` has ({field:?}), and those before it ({layout}); {ADVICE}"
            );
        }
        if let Some(extra) = fields.get(self.layouts.len()) {
            bail!(
                "record `{key}` has `{}`, and those before it do not; {ADVICE}",
                extra.name()
            );
        }
        Ok(fields)
    }
}
