//! What the ranks tell one another before each collective. A transport would answer calls that do not
//! match with a hang or with wrong numbers.

use std::fmt;

use crate::{collectives::Collectives, error::Error};

/// A rank's note: its intent, a length, and the start of a message. Most messages fit.
const NOTE: usize = 128;
const HEAD: usize = 16;
pub(crate) const INLINE: usize = NOTE - HEAD;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Intent {
    Barrier,
    Gather,
    Broadcast,
    SumF32,
    SumF64,
    Fail,
    Leave,
}

const INTENTS: [Intent; 7] = [
    Intent::Barrier,
    Intent::Gather,
    Intent::Broadcast,
    Intent::SumF32,
    Intent::SumF64,
    Intent::Fail,
    Intent::Leave,
];

/// The notes of all ranks.
pub(crate) struct Meeting(Vec<[u8; NOTE]>);

#[derive(Clone, Copy)]
pub(crate) struct Note<'a>(&'a [u8; NOTE]);

impl Meeting {
    /// Waits for all ranks. `len` counts the numbers to sum, or else the bytes of `message`.
    pub fn hold(link: &dyn Collectives, intent: Intent, len: usize, message: &[u8]) -> Self {
        let mut note = [0; NOTE];
        note[0] = intent as u8;
        note[8..HEAD].copy_from_slice(&(len as u64).to_le_bytes());
        let start = &message[..message.len().min(INLINE)];
        note[HEAD..][..start.len()].copy_from_slice(start);
        let mut notes = vec![[0; NOTE]; link.place().size];
        link.all_gather(&note, notes.as_flattened_mut());
        Self(notes)
    }

    pub fn notes(&self) -> impl Iterator<Item = Note<'_>> {
        self.0.iter().map(Note)
    }

    pub fn note(&self, rank: usize) -> Note<'_> {
        Note(&self.0[rank])
    }

    pub fn first_to(&self, intent: Intent) -> Option<usize> {
        self.notes().position(|note| note.intent() == Some(intent))
    }

    /// Whether all are about to do the same. Every rank finds the same answer.
    pub fn check(&self) -> Result<(), Error> {
        let first = self.note(0);
        let is_sum = matches!(first.intent(), Some(Intent::SumF32 | Intent::SumF64));
        let differs =
            |it: Note<'_>| it.intent() != first.intent() || is_sum && it.len() != first.len();
        match (self.notes().position(differs), self.first_to(Intent::Leave)) {
            (None, _) => Ok(()),
            (Some(_), Some(rank)) => Err(Error::Left { rank }),
            (Some(rank), None) => Err(Error::OutOfStep {
                first: first.to_string(),
                rank,
                other: self.note(rank).to_string(),
            }),
        }
    }
}

impl<'a> Note<'a> {
    fn intent(self) -> Option<Intent> {
        INTENTS.get(usize::from(self.0[0])).copied()
    }

    pub fn len(self) -> usize {
        u64::from_le_bytes(std::array::from_fn(|at| self.0[8 + at])) as usize
    }

    /// The message, if all of it fits in the note.
    pub fn message(self) -> Option<&'a [u8]> {
        self.0[HEAD..].get(..self.len())
    }
}

impl fmt::Display for Note<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.intent() {
            Some(Intent::Barrier) => f.write_str("a barrier"),
            Some(Intent::Gather) => f.write_str("a gather"),
            Some(Intent::Broadcast) => f.write_str("a broadcast"),
            Some(Intent::SumF32 | Intent::SumF64) => write!(f, "a sum of {} numbers", self.len()),
            _ => f.write_str("something unknown"),
        }
    }
}
