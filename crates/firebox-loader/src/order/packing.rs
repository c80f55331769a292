//! Lays documents end to end, and cuts them into rows of one length.

use std::ops::Range;

use super::permutation::Permutation;
use crate::error::{Error, at_least_one};
use crate::random::fingerprint;

/// Even the last row is padded to its full length, and an allocation that fails ends the process.
const MAX_ROW_LEN: usize = 1 << 28;

/// The part of a document that lies in one row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The document's index.
    pub document: usize,
    /// Which of the document's tokens these are.
    pub tokens: Range<usize>,
}

pub(crate) struct Packing {
    pub row_len: usize,
    /// Where each document ends when they stand in order.
    ends: Vec<usize>,
    /// Of all documents, because a state may be taken at every step.
    fingerprint: u64,
}

impl Packing {
    pub fn new(row_len: usize, lengths: impl Iterator<Item = usize>) -> Result<Self, Error> {
        at_least_one("packed: row_len", row_len)?;
        if row_len > MAX_ROW_LEN {
            let reason = format!("expected at most {MAX_ROW_LEN}, found {row_len}");
            return Err(Error::invalid("packed: row_len", reason));
        }
        let ends = running_totals(lengths);
        if ends.last() == Some(&usize::MAX) {
            return Err(Error::invalid("packed", "the documents' lengths overflow"));
        }
        Ok(Self {
            row_len,
            fingerprint: fingerprint(&ends),
            ends,
        })
    }

    /// How many rows the first `documents` fill, in any order.
    pub fn rows(&self, documents: usize) -> usize {
        start_of(&self.ends, documents).div_ceil(self.row_len)
    }

    pub fn length(&self, document: usize) -> usize {
        self.ends[document] - start_of(&self.ends, document)
    }

    /// Names the rows of the first `documents` in a saved state, so this is part of its format.
    pub fn name(&self, documents: usize, order: &str) -> String {
        let fingerprint = if documents == self.ends.len() {
            self.fingerprint
        } else {
            fingerprint(&self.ends[..documents])
        };
        let row_len = self.row_len;
        format!("packed({row_len} tokens, {order}, {fingerprint:016x})")
    }

    /// The first `documents`, in the order that `key` selects.
    pub fn shuffled(&self, key: u64, documents: usize) -> Shuffled {
        let documents = Permutation::new(key, documents).all();
        Shuffled {
            ends: running_totals(documents.iter().map(|&document| self.length(document))),
            documents,
        }
    }

    /// What `row` holds, of the first `documents` as they are `shuffled` or else in order.
    pub fn segments(
        &self,
        documents: usize,
        shuffled: Option<&Shuffled>,
        row: usize,
    ) -> Vec<Segment> {
        let ends = shuffled.map_or(&self.ends[..documents], |shuffled| &shuffled.ends);
        let row_start = row * self.row_len;
        let row_end = row_start.saturating_add(self.row_len);
        (ends.partition_point(|&end| end <= row_start)..ends.len())
            .map(|place| (place, start_of(ends, place), ends[place]))
            .take_while(|&(_, start, _)| start < row_end)
            .filter(|&(_, start, end)| start < end)
            .map(|(place, start, end)| Segment {
                document: shuffled.map_or(place, |shuffled| shuffled.documents[place]),
                tokens: row_start.saturating_sub(start)..end.min(row_end) - start,
            })
            .collect()
    }
}

/// One epoch's order of documents, and where each ends.
pub(crate) struct Shuffled {
    documents: Vec<usize>,
    ends: Vec<usize>,
}

fn running_totals(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut total = 0usize;
    let add = |length| {
        total = total.saturating_add(length);
        total
    };
    lengths.map(add).collect()
}

fn start_of(ends: &[usize], place: usize) -> usize {
    place.checked_sub(1).map_or(0, |before| ends[before])
}
