//! A store as a Parquet or Arrow table: a column of keys, then one for each field.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use firebox_report::atomic_file;
use firebox_store::{Records, display_key};

use super::survey::Survey;
use crate::store::formats::column::Writer;
use crate::store::formats::rows::{CHUNK_BYTES, Choice, row_cost};
use crate::store::formats::{arrow, parquet};

/// The Parquet writer takes several times a batch's size to encode it.
const BATCH_BYTES: usize = CHUNK_BYTES / 4;

/// Rows on their way into batches.
pub struct Table<'a> {
    survey: Survey<'a>,
    schema: SchemaRef,
    columns: Vec<Writer>,
}

impl<'a> Table<'a> {
    pub fn survey(records: &'a Records, choice: Choice<'a>, key_column: &str) -> Result<Self> {
        let mut key_type = DataType::Utf8;
        let survey = Survey::take(records, choice, |key, _| {
            if str::from_utf8(key).is_err() {
                key_type = DataType::Binary;
            }
            Ok(())
        })?;
        let (mut fields, mut columns) = (vec![Field::new(key_column, key_type, false)], Vec::new());
        for layout in &survey.layouts {
            ensure!(
                layout.name != key_column,
                "a field is named `{key_column}`; give the keys another name with --key-column"
            );
            let mut column = Writer::new(layout)?;
            fields.push(column.column()?);
            columns.push(column);
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            survey,
            schema,
            columns,
        })
    }

    pub fn write_parquet(self, out: &Path) -> Result<()> {
        let file = atomic_file(out)?;
        let mut writer = parquet::Writer::new(file.as_file(), self.schema.clone())?;
        self.for_each_batch(|batch| writer.write(batch))?;
        writer.finish()?;
        Ok(file.commit()?)
    }

    pub fn write_arrow(self, out: &Path) -> Result<()> {
        let file = atomic_file(out)?;
        let mut writer = arrow::Writer::new(file.as_file(), &self.schema)?;
        self.for_each_batch(|batch| writer.write(batch))?;
        writer.finish()?;
        Ok(file.commit()?)
    }

    fn for_each_batch(mut self, mut visit: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let (mut keys, mut bytes, mut rows_left) = (BinaryBuilder::new(), 0, self.survey.rows());
        self.survey.for_each_row(|key, fields| {
            keys.append_value(key);
            for (column, field) in self.columns.iter_mut().zip(fields) {
                column
                    .push(field)
                    .with_context(|| format!("record `{}`", display_key(key)))?;
                bytes += field.data().len();
            }
            bytes += row_cost(key.len(), 0);
            rows_left -= 1;
            if bytes < BATCH_BYTES && rows_left > 0 {
                return Ok(());
            }
            bytes = 0;
            let mut arrays: Vec<ArrayRef> = match self.schema.field(0).data_type() {
                DataType::Utf8 => vec![Arc::new(StringArray::try_from_binary(keys.finish())?)],
                _ => vec![Arc::new(keys.finish())],
            };
            for column in &mut self.columns {
                arrays.push(column.take()?);
            }
            visit(&RecordBatch::try_new(self.schema.clone(), arrays)?)
        })
    }
}
