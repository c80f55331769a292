//! What pandas says of a frame in a table's metadata.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use arrow_schema::Schema;
use serde::Deserialize;
use serde_json::Value;

/// Empty for a table that pandas has not written.
pub struct Pandas {
    pub range_index: Option<RangeIndex>,
    /// The frame's columns, also those that partition it and are not in the file.
    columns: HashMap<String, Column>,
}

#[derive(Deserialize)]
struct Column {
    field_name: String,
    pandas_type: String,
    numpy_type: String,
}

impl Pandas {
    pub fn of(schema: &Schema) -> Self {
        let text = schema.metadata().get("pandas").map_or("", String::as_str);
        let metadata: Value = serde_json::from_str(text).unwrap_or_default();
        let index = RangeIndex::deserialize(&metadata["index_columns"][0]).ok();
        let columns = metadata["columns"].as_array().into_iter().flatten();
        let columns = columns.flat_map(Column::deserialize);
        Self {
            // A column of the same name wins.
            range_index: index.filter(|it| it.step != 0 && schema.index_of(it.name()).is_err()),
            columns: columns.map(|it| (it.field_name.clone(), it)).collect(),
        }
    }

    pub fn type_of(&self, column: &str) -> Option<&str> {
        Some(&self.columns.get(column)?.pandas_type)
    }

    /// pandas saves the NaN of NumPy's floats as a null. Its own nullable types tell the two apart.
    pub fn saves_nan_as_null(&self, column: &str) -> bool {
        let dtype = self.columns.get(column).map(|it| it.numpy_type.as_str());
        matches!(dtype, Some("float16" | "float32" | "float64" | "object"))
    }
}

/// Whether pandas made this column of an index that has no name.
pub fn is_unnamed_index(column: &str) -> bool {
    column.starts_with("__index_level_")
}

/// An index of evenly spaced integers, which is described in the metadata and gets no column.
#[derive(Deserialize)]
pub struct RangeIndex {
    name: Option<String>,
    start: i64,
    stop: i64,
    step: i64,
}

impl RangeIndex {
    /// The name that its column would have.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("__index_level_0__")
    }

    /// Whether it only counts the rows, as in a frame that was given no index.
    pub fn is_default(&self) -> bool {
        (&self.name, self.start, self.step) == (&None, 0, 1)
    }

    pub fn values(&self, rows: u64) -> Result<impl Iterator<Item = i128>> {
        let [start, stop, step] = [self.start, self.stop, self.step].map(i128::from);
        // The metadata outlives a filter that another library applies to the table.
        ensure!(
            ((stop - start + step - step.signum()) / step).max(0) == i128::from(rows),
            "its pandas index `{}` was made for another number of rows than {rows}",
            self.name()
        );
        Ok((0..i128::from(rows)).map(move |row| start + row * step))
    }
}
