//! Reading a file in batches that fit in memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::LogicalType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::levels::most_values;
use super::thrift::Input;
use crate::store::formats::column::UUID;
use crate::store::formats::rows::rows_per_chunk;

/// A list takes two levels, so this is twice what a tensor of the highest rank needs.
const MAX_SCHEMA_DEPTH: usize = 256;
/// What a value and its levels may take while they are decoded, however well the file packs them.
const DECODED_BYTES: u64 = 32;

pub struct Reader {
    file: File,
    metadata: ArrowReaderMetadata,
}

impl Reader {
    pub fn new(mut file: File) -> Result<Self> {
        check_depth(&footer(&mut file)?)?;
        let stored = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
        check_row_counts(stored.metadata(), &file)?;
        let columns = stored.schema().fields().iter();
        let types = stored.parquet_schema().root_schema().get_fields();
        let columns = columns.zip(types).map(|(column, stored)| {
            let mut column = as_decoded(column);
            if stored.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid) {
                column.metadata_mut().insert("ARROW:extension:name", UUID);
            }
            column
        });
        let schema = Schema::new(Vec::from_iter(columns));
        let schema = Arc::new(schema.with_metadata(stored.schema().metadata().clone()));
        let options = ArrowReaderOptions::new().with_schema(schema);
        let metadata = ArrowReaderMetadata::try_new(stored.metadata().clone(), options)?;
        Ok(Self { file, metadata })
    }

    pub fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }

    fn mask(&self, columns: &[usize]) -> ProjectionMask {
        ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied())
    }

    /// The columns at these positions. No batch reaches across row groups.
    pub fn batches(self, columns: &[usize]) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let mask = self.mask(columns);
        let groups = 0..self.metadata.metadata().num_row_groups();
        let readers = groups.map(move |number| {
            let group = Group::new(self.metadata.metadata().row_group(number), &mask);
            let (file, metadata) = (self.file.try_clone()?, self.metadata.clone());
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
                .with_row_groups(vec![number])
                .with_batch_size(group.batch_rows() as usize)
                .with_projection(mask.clone());
            anyhow::Ok(reader.build()?)
        });
        readers.flat_map(|reader| {
            let (reader, error) = match reader {
                Ok(reader) => (Some(reader), None),
                Err(error) => (None, Some(Err(error))),
            };
            let batches = reader.into_iter().flatten();
            batches.map(|batch| Ok(batch?)).chain(error)
        })
    }

    /// The memory for a batch of these columns, if one takes more than this process can get.
    /// The decoder itself would abort.
    pub fn missing_memory(&self, columns: &[usize]) -> Result<Option<u64>> {
        let (mask, file) = (self.mask(columns), Arc::new(self.file.try_clone()?));
        for group in self.metadata.metadata().row_groups() {
            let group = Group::new(group, &mask);
            if can_allocate(group.bytes()) {
                continue;
            }
            let (rows, mut needed) = (group.batch_rows(), 0_u64);
            for leaf in &group.leaves {
                let mut bytes = (decoded_bytes(leaf) / group.rows).saturating_mul(rows);
                // A few rows may hold nearly all the values.
                let depth = leaf.column_descr().max_rep_level();
                if depth > 0 && can_allocate(bytes) {
                    let pages =
                        SerializedPageReader::new(file.clone(), leaf, group.rows as usize, None)?;
                    let values = most_values(pages, depth, rows)?;
                    bytes = bytes.max(values.saturating_mul(DECODED_BYTES));
                }
                needed = needed.saturating_add(bytes);
            }
            if !can_allocate(needed) {
                return Ok(Some(needed));
            }
        }
        Ok(None)
    }
}

fn can_allocate(bytes: u64) -> bool {
    let mut room = Vec::<u8>::new();
    let is_granted = usize::try_from(bytes).is_ok_and(|len| room.try_reserve_exact(len).is_ok());
    std::hint::black_box(room);
    is_granted
}

/// The chosen columns of a row group.
struct Group<'a> {
    rows: u64,
    leaves: Vec<&'a ColumnChunkMetaData>,
}

impl<'a> Group<'a> {
    fn new(group: &'a RowGroupMetaData, mask: &ProjectionMask) -> Self {
        let leaves = (0..group.num_columns()).filter(|&leaf| mask.leaf_included(leaf));
        Self {
            rows: group.num_rows().max(1) as u64,
            leaves: leaves.map(|leaf| group.column(leaf)).collect(),
        }
    }

    fn bytes(&self) -> u64 {
        let each = self.leaves.iter().map(|leaf| decoded_bytes(leaf));
        each.fold(0, u64::saturating_add)
    }

    fn batch_rows(&self) -> u64 {
        let row_bytes = usize::try_from(self.bytes() / self.rows).unwrap_or(usize::MAX);
        self.rows
            .min(rows_per_chunk(row_bytes, self.leaves.len()) as u64)
    }
}

fn decoded_bytes(leaf: &ColumnChunkMetaData) -> u64 {
    let width = DECODED_BYTES + leaf.column_descr().type_length().max(0) as u64;
    let strings = leaf.unencoded_byte_array_data_bytes().unwrap_or(0);
    let stored = leaf.uncompressed_size().max(strings).max(0) as u64;
    stored.max(width.saturating_mul(leaf.num_values().max(0) as u64))
}

/// Text and bytes become views, so that rows which share a value do not each get a copy. Other
/// dictionaries are undone, since the decoder cannot keep those of every type.
fn as_decoded(column: &Field) -> Field {
    let inner = |inner: &FieldRef| Arc::new(as_decoded(inner));
    let data_type = match column.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    column.clone().with_data_type(match data_type {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(inner(item), *len),
        other => other.clone(),
    })
}

fn footer(file: &mut File) -> Result<Vec<u8>> {
    let mut end = [[0; 4]; 2];
    let before = file.seek(SeekFrom::End(-8))?;
    file.read_exact(end.as_flattened_mut())?;
    let len = u64::from(u32::from_le_bytes(end[0]));
    let start = before.checked_sub(len).filter(|_| &end[1] == b"PAR1");
    file.seek(SeekFrom::Start(
        start.context("it does not end in a footer")?,
    ))?;
    let mut footer = Vec::new();
    file.take(len).read_to_end(&mut footer)?;
    Ok(footer)
}

/// The decoder recurses through the schema, and a deep one would overflow its stack.
fn check_depth(footer: &[u8]) -> Result<()> {
    const SCHEMA: i64 = 2;
    const CHILDREN: i64 = 5;
    let mut input = Input(footer);
    ensure!(input.find(SCHEMA)?, "its footer has no schema");
    // The elements come depth first. For each open group, its children that are still to come.
    let mut open: Vec<i64> = Vec::new();
    for _ in 0..input.list()?.0 {
        while open.pop_if(|left| *left <= 0).is_some() {}
        if let Some(left) = open.last_mut() {
            *left -= 1;
        }
        if input.find(CHILDREN)? {
            open.push(input.integer()?);
            input.finish()?;
        }
        ensure!(
            open.len() <= MAX_SCHEMA_DEPTH,
            "its schema is nested past the limit of {MAX_SCHEMA_DEPTH} levels"
        );
    }
    Ok(())
}

/// No checksum covers the footer, and the decoder believes its counts.
fn check_row_counts(metadata: &ParquetMetaData, file: &File) -> Result<()> {
    let mut rows = 0;
    for group in metadata.row_groups() {
        let fits = |leaf: &ColumnChunkMetaData| match leaf.column_descr().max_rep_level() {
            depth if depth > 0 && group.num_rows() > 0 => leaf.num_values() >= group.num_rows(),
            _ => leaf.num_values() == group.num_rows(),
        };
        ensure!(
            group.num_rows() >= 0 && group.columns().iter().all(fits),
            "a row group claims {} rows, and its columns have another number",
            group.num_rows()
        );
        // Other groups are counted as they are read.
        let unread = group.columns().iter().filter(|_| group.num_rows() == 0);
        for leaf in unread.filter(|leaf| leaf.compressed_size() > 0) {
            for page in SerializedPageReader::new(Arc::new(file.try_clone()?), leaf, 0, None)? {
                let page = page?;
                ensure!(
                    !page.is_data_page() || page.num_values() == 0,
                    "a row group claims no rows, and has some"
                );
            }
        }
        rows += i128::from(group.num_rows());
    }
    let claimed = metadata.file_metadata().num_rows();
    ensure!(
        rows == claimed.into(),
        "its footer claims {claimed} rows, and its row groups have {rows}"
    );
    Ok(())
}
