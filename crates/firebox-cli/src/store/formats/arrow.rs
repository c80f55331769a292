//! Arrow files and streams: the checks and the checksum that arrow-rs leaves out.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatch;
use arrow_ipc::reader::read_footer_length;
use arrow_ipc::writer::FileWriter;
use arrow_ipc::{Endianness, root_as_footer, root_as_message};
use arrow_schema::Schema;
use flate2::CrcWriter;
use serde::{Deserialize, Serialize};

use super::mapping::{FORMAT, METADATA_KEY, parse_metadata};

/// An export's entry in its footer, which no library carries over into a file that it rewrites.
#[derive(Serialize, Deserialize)]
struct Checksum {
    format: u32,
    /// How much of the file it covers: all up to the end of the last batch.
    bytes: u64,
    crc32: u32,
}

fn read(mut file: &File, offset: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(len).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 == len, "it is cut short");
    Ok(bytes)
}

/// The verifier's messages go on with a trace of several lines.
fn unreadable(error: impl Display) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

fn check_byte_order(schema: Option<arrow_ipc::Schema>) -> Result<()> {
    ensure!(
        schema.is_none_or(|schema| schema.endianness() == Endianness::Little),
        "it is big-endian; read and save it again with pyarrow on a little-endian machine"
    );
    Ok(())
}

/// Moves `offset` past a message and returns its rows, or `None` for the mark that ends a stream.
fn pass_message(file: &File, offset: &mut u64) -> Result<Option<u64>> {
    let mut word = || {
        let bytes = read(file, *offset, 4)?;
        *offset += 4;
        anyhow::Ok(u32::from_le_bytes(bytes[..].try_into()?))
    };
    let len = match word()? {
        u32::MAX => word()?,
        len => len,
    };
    if len == 0 {
        return Ok(None);
    }
    let bytes = read(file, *offset, len.into())?;
    let message = root_as_message(&bytes).map_err(unreadable)?;
    check_byte_order(message.header_as_schema())?;
    *offset = (*offset + u64::from(len)).saturating_add(message.bodyLength().try_into()?);
    let batch = message.header_as_record_batch();
    Ok(Some(batch.map_or(0, |batch| batch.length()).try_into()?))
}

/// Checks that a stream is whole and alone in its file, and counts its rows.
pub fn check_stream(file: &File) -> Result<u64> {
    let (len, mut offset, mut rows) = (file.metadata()?.len(), 0, 0_u64);
    while let Some(more) = pass_message(file, &mut offset)? {
        rows = rows.saturating_add(more);
        // A writer may leave the mark out, but then nothing tells its stream from a part of one.
        ensure!(
            offset != len,
            r"it lacks the end mark of a stream, so rows may be missing; if none are, add the mark with `printf '\377\377\377\377\0\0\0\0' >> FILE`"
        );
    }
    ensure!(
        offset == len,
        "{} bytes follow the end of its stream; import joined streams as files of their own",
        len - offset
    );
    Ok(rows)
}

/// Checks a file's byte order and any checksum, and counts its rows.
pub fn check_file(mut file: &File) -> Result<u64> {
    let end = file.metadata()?.len().saturating_sub(10);
    let len = read_footer_length(read(file, end, 10)?[..].try_into()?)? as u64;
    let start = end.checked_sub(len).context("its footer is too long")?;
    let footer = read(file, start, len)?;
    let footer = root_as_footer(&footer).map_err(unreadable)?;
    check_byte_order(footer.schema())?;

    let mut entries = footer.custom_metadata().into_iter().flatten();
    if let Some(entry) = entries.find(|entry| entry.key() == Some(METADATA_KEY)) {
        let expected: Checksum = parse_metadata(entry.value().unwrap_or_default())?;
        let mut found = CrcWriter::new(io::sink());
        file.rewind()?;
        io::copy(&mut file.take(expected.bytes), &mut found)?;
        ensure!(
            found.crc().sum() == expected.crc32,
            "its checksum does not match"
        );
    }
    let mut rows = 0_u64;
    for block in footer.recordBatches().into_iter().flatten() {
        let more = pass_message(file, &mut block.offset().try_into()?)?;
        rows = rows.saturating_add(more.context("a batch is missing")?);
    }
    Ok(rows)
}

/// Writes a file with a checksum.
pub struct Writer<'a>(FileWriter<CrcWriter<BufWriter<&'a File>>>);

impl<'a> Writer<'a> {
    pub fn new(file: &'a File, schema: &Schema) -> Result<Self> {
        let file = CrcWriter::new(BufWriter::new(file));
        Ok(Self(FileWriter::try_new(file, schema)?))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(self.0.write(batch)?)
    }

    pub fn finish(mut self) -> Result<()> {
        let checksum = Checksum {
            format: FORMAT,
            bytes: self.0.get_mut().get_mut().stream_position()?,
            crc32: self.0.get_ref().crc().sum(),
        };
        let checksum = serde_json::to_string(&checksum)?;
        self.0.write_metadata(METADATA_KEY, checksum);
        Ok(self.0.finish()?)
    }
}
