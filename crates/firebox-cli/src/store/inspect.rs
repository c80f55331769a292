//! `info`, `ls` and `verify`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use firebox_store::{Record, Store, display_key};
use indicatif::BinaryBytes;

use super::damage::DamageLog;
use crate::terminal::{counted, print_line, show_progress};

fn describe(record: &Record) -> String {
    let fields = record.fields().map(|field| {
        let name = display_key(field.name().as_bytes());
        format!("{name}: {} {:?}", field.dtype(), field.shape())
    });
    Vec::from_iter(fields).join(", ")
}

pub fn info(store: &Store, damage: &DamageLog) -> Result<()> {
    let info = store.info()?;
    let size = |bytes, files: usize| {
        format!(
            "{} in {}",
            BinaryBytes(bytes),
            counted(files as u64, "file")
        )
    };
    let mut lines = vec![
        ("store", store.path().display().to_string()),
        ("format", info.format.to_string()),
        ("records", info.records.to_string()),
        ("data", size(info.data_bytes, info.segments)),
        ("index", size(info.index_bytes, info.runs)),
    ];
    if let Some(first) = damage.sound(store.records()?.next().transpose())?.flatten() {
        lines.push((
            "first",
            format!("{} ({})", display_key(first.key()), describe(&first)),
        ));
    }
    for (name, value) in lines {
        print_line(&format!("{name:8} {value}"))?;
    }
    Ok(())
}

pub fn list(store: &Store, long: bool, damage: &DamageLog) -> Result<()> {
    let lines: Box<dyn Iterator<Item = firebox_store::Result<String>>> = if long {
        let line = |record: Record| format!("{}\t{}", display_key(record.key()), describe(&record));
        Box::new(store.records()?.map(move |record| record.map(line)))
    } else {
        Box::new(store.keys()?.map(|key| Ok(display_key(&key?).to_string())))
    };
    let mut output = BufWriter::new(io::stdout().lock());
    let mut written = Ok(());
    for line in lines {
        if let Some(line) = damage.sound(line)? {
            written = writeln!(output, "{line}");
        }
        if written.is_err() {
            break;
        }
    }
    match written.and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

pub fn verify(store: &Store, damage: &DamageLog) -> Result<()> {
    let verified = store.verify(show_progress("verifying"))?;
    verified.damage.iter().for_each(|found| damage.note(found));
    let checked = format!(
        "{} in {}",
        counted(verified.records, "sound record"),
        BinaryBytes(verified.bytes)
    );
    let mut text = match verified.damage.len() as u64 {
        0 => format!("ok: {checked}\n"),
        places => format!(
            "damaged in {}; {checked}\nput back any file that is missing; then `firebox store repair` keeps every sound record and says what is lost\n",
            counted(places, "place")
        ),
    };
    if verified.torn_bytes > 0 {
        let torn = BinaryBytes(verified.torn_bytes);
        text += &format!("{torn} belong to writes that did not finish, and are ignored\n");
    }
    Ok(crate::print(&text)?)
}
