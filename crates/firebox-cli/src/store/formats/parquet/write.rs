//! Writing a file whose pages have checksums.
//!
//! arrow-rs verifies page checksums and writes none. So it writes each row group to memory, and the
//! pages get theirs on the way from there to the file.

use std::fs::File;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use flate2::Crc;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::thrift::{I32, Input, STRUCT, push_integer};

/// A row group is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 32 << 20;

pub struct Writer<'a> {
    file: SerializedFileWriter<&'a File>,
    schema: SchemaRef,
    group: ArrowWriter<Vec<u8>>,
}

fn start<W: std::io::Write + Send>(out: W, schema: &SchemaRef) -> Result<ArrowWriter<W>> {
    // Dictionaries and indexes of pages cost time and memory, and tensors gain nothing.
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(None)
        .build();
    Ok(ArrowWriter::try_new(out, schema.clone(), Some(properties))?)
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a File, schema: SchemaRef) -> Result<Self> {
        Ok(Self {
            file: start(file, &schema)?.into_serialized_writer()?.0,
            group: start(Vec::new(), &schema)?,
            schema,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.group.write(batch)?;
        if self.group.in_progress_size() >= ROW_GROUP_BYTES {
            self.end_group()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_group()?;
        Ok(self.file.close().map(drop)?)
    }

    fn end_group(&mut self) -> Result<()> {
        let mut draft = std::mem::replace(&mut self.group, start(Vec::new(), &self.schema)?);
        for group in draft.finish()?.row_groups() {
            let mut target = self.file.next_row_group()?;
            for column in group.columns() {
                let (offset, len) = column.byte_range();
                let pages = with_checksums(&draft.inner()[offset as usize..][..len as usize])?;
                let added = pages.len() as i64 - len as i64;
                let metadata = (column.clone().into_builder())
                    .set_data_page_offset(0)
                    .set_total_compressed_size(column.compressed_size() + added)
                    .set_total_uncompressed_size(column.uncompressed_size() + added);
                let closed = ColumnCloseResult {
                    bytes_written: pages.len() as u64,
                    rows_written: group.num_rows() as u64,
                    metadata: metadata.build()?,
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                target.append_column(&Bytes::from(pages), closed)?;
            }
            target.close()?;
        }
        Ok(())
    }
}

/// The data pages, each with the CRC-32 of its stored bytes as field 4 of its header.
fn with_checksums(pages: &[u8]) -> Result<Vec<u8>> {
    const STORED_SIZE: i64 = 3;
    /// A field starts with the step from the last field's number, and its type.
    const fn field(step: u8, kind: u8) -> u8 {
        step << 4 | kind
    }
    let mut input = Input(pages);
    let mut output = Vec::with_capacity(pages.len() + pages.len() / 1024);
    while !input.0.is_empty() {
        let header = input.0;
        ensure!(input.find(STORED_SIZE)?, "a page has no size");
        let len = input.integer()?;
        let (before, after) = header.split_at(header.len() - input.0.len());
        ensure!(
            after.starts_with(&[field(2, STRUCT)]),
            "a page's header has no place for a checksum"
        );
        input.finish()?;
        let mut crc = Crc::new();
        crc.update(input.take(len as u64)?);

        output.extend_from_slice(before);
        output.push(field(1, I32));
        push_integer(&mut output, crc.sum() as i32);
        output.push(field(1, STRUCT));
        output.extend_from_slice(&after[1..after.len() - input.0.len()]);
    }
    Ok(output)
}
