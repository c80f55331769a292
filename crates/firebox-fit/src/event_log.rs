//! An event file for TensorBoard: checksummed records, each with one of TensorFlow's `Event` messages.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{history::LogEntry, protobuf::Message};

const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".firebox";

/// The fields that scalars need, by their numbers in `event.proto` and `summary.proto`.
const EVENT_WALL_TIME: u8 = 1;
const EVENT_STEP: u8 = 2;
const EVENT_FILE_VERSION: u8 = 3;
const EVENT_SUMMARY: u8 = 5;
const EVENT_SESSION_LOG: u8 = 7;
const SUMMARY_VALUE: u8 = 1;
const VALUE_TAG: u8 = 1;
const VALUE_SIMPLE: u8 = 2;
const SESSION_STATUS: u8 = 1;
const STATUS_START: u64 = 1;

pub(crate) struct EventLog(File);

/// Those that this crate has written.
pub(crate) fn event_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries: Vec<_> = fs::read_dir(folder)?.collect::<io::Result<_>>()?;
    entries.retain(|entry| {
        (entry.file_name().to_str())
            .is_some_and(|it| it.starts_with(PREFIX) && it.ends_with(SUFFIX))
    });
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

impl EventLog {
    /// Replaces the earlier files by one with `history`. It gets a later name, because a TensorBoard
    /// that is running never reads a file again from its start.
    pub fn create(folder: &Path, history: &[LogEntry]) -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!(
            "{PREFIX}{:010}.{:09}{SUFFIX}",
            now.as_secs(),
            now.subsec_nanos()
        );
        let (earlier, path) = (event_files(folder)?, folder.join(name));
        let mut file = File::create(&path)?;
        (earlier.iter().filter(|old| **old != path)).try_for_each(fs::remove_file)?;

        let wall_time = (history.first()).map_or(now.as_secs_f64(), |first| first.unix_time);
        let version = event(wall_time, 0).bytes(EVENT_FILE_VERSION, "brain.Event:2");
        // At step 0, this makes a running TensorBoard forget what it has read.
        let status = Message::default().integer(SESSION_STATUS, STATUS_START);
        let start = event(wall_time, 0).bytes(EVENT_SESSION_LOG, status);
        let events = [version, start]
            .into_iter()
            .chain(history.iter().map(scalars));
        file.write_all(&Vec::from_iter(events.flat_map(record)))?;
        Ok(Self(file))
    }

    pub fn append(&mut self, entry: &LogEntry) -> io::Result<()> {
        self.0.write_all(&record(scalars(entry)))
    }
}

fn event(wall_time: f64, step: u64) -> Message {
    let event = Message::default().double(EVENT_WALL_TIME, wall_time);
    event.integer(EVENT_STEP, step)
}

fn scalars(entry: &LogEntry) -> Message {
    let values = entry.metrics().chain([("rate".to_owned(), entry.rate)]);
    let summary = values.fold(Message::default(), |summary, (tag, number)| {
        let value = Message::default().bytes(VALUE_TAG, tag);
        summary.bytes(SUMMARY_VALUE, value.float(VALUE_SIMPLE, number as f32))
    });
    event(entry.unix_time, entry.step).bytes(EVENT_SUMMARY, summary)
}

/// The length and the message, each followed by its masked CRC-32C.
fn record(event: Message) -> Vec<u8> {
    let checksum = |bytes: &[u8]| {
        let masked = crc_fast::crc32_iscsi(bytes).rotate_right(15);
        masked.wrapping_add(0xa282_ead8).to_le_bytes()
    };
    let message = event.as_ref();
    let length = (message.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), message, &checksum(message)].concat()
}
