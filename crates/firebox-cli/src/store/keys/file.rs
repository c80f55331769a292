//! Key files: one key a line, as any editor or shell saves them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{DecoderResult, UTF_8};
use firebox_store::{MAX_KEY_LEN, Store, display_key};

const MARK: char = '\u{feff}';

/// Where an export by rows puts the keys of `rows`.
pub fn beside(rows: &Path) -> PathBuf {
    rows.with_extension("keys.txt")
}

/// The key as a line, unless [`read`] would give back something else.
pub fn as_line(key: &[u8]) -> Option<&str> {
    let line = str::from_utf8(key).ok()?;
    let is_lost = line.is_empty()
        || line.trim() != line
        || line.starts_with(MARK)
        || line.contains(['\n', '\r', '\0']);
    (!is_lost).then_some(line)
}

/// Visits each key, and its whole line if that has space around the key. The file is read once, so
/// it may be a pipe.
pub fn read(path: &Path, mut visit: impl FnMut(&str, Option<&str>) -> Result<()>) -> Result<()> {
    let mut first_blank = None;
    let read = for_each_line(path, |line, number| {
        // Files that were joined with `cat` have a mark at the start of each part.
        let line = line.trim_start_matches(MARK);
        let key = line.trim();
        if key.is_empty() {
            first_blank.get_or_insert(number);
            return Ok(());
        }
        if let Some(blank) = first_blank {
            bail!("line {blank} is blank");
        }
        ensure!(
            !key.contains('\0'),
            "line {number} holds a zero byte; save the file as UTF-8"
        );
        visit(key, (key != line).then_some(line)).with_context(|| format!("line {number}"))
    });
    read.with_context(|| format!("cannot take keys from {}", path.display()))
}

/// Refuses lines with space around their keys that `store` has as keys, space and all.
pub fn check_unambiguous(store: &Store, lines: &[impl AsRef<[u8]>], advice: &str) -> Result<()> {
    for (line, is_key) in lines.iter().zip(store.contains_many(lines)?) {
        ensure!(
            !is_key,
            "space around a line is no part of its key, but the store has a record `{}` with that \
             space, so the line could mean either; {advice}",
            display_key(line.as_ref())
        );
    }
    Ok(())
}

/// Reads UTF-8, or UTF-16 with a byte order mark, which is what Windows PowerShell writes.
fn for_each_line(path: &Path, mut visit: impl FnMut(&str, u64) -> Result<()>) -> Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let mut decoder = UTF_8.new_decoder();
    let mut text = String::with_capacity(1 << 15);
    let (mut line, mut number, mut follows_return) = (String::new(), 1, false);
    loop {
        let bytes = file.fill_buf()?;
        let is_last = bytes.is_empty();
        let (result, used) =
            decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        file.consume(used);
        for c in text.drain(..) {
            match c {
                '\n' if follows_return => {}
                '\n' | '\r' => {
                    visit(&line, number)?;
                    line.clear();
                    number += 1;
                }
                c => line.push(c),
            }
            follows_return = c == '\r';
        }
        if let DecoderResult::Malformed(..) = result {
            let encoding = decoder.encoding().name();
            bail!("line {number} is not {encoding}; save the file as UTF-8");
        }
        ensure!(
            line.trim_start_matches(MARK).len() <= MAX_KEY_LEN,
            "line {number} is past the limit of {MAX_KEY_LEN} bytes for a key"
        );
        if is_last {
            return visit(&line, number);
        }
    }
}
