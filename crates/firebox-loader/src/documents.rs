//! Tokenized documents, and the rows that they are packed into.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use crate::error::BoxError;
use crate::order::{Packing, Segment};

/// Tokenized documents, any part of which can be read, from several threads.
///
/// A `Vec<Vec<T>>` is one. Implement it for tokens that lie in a file.
pub trait Documents: Send + Sync + 'static {
    /// One token. The default pads the last row.
    type Token: Clone + Default;

    /// The number of documents.
    fn count(&self) -> usize;

    /// The number of tokens in a document. A loader asks once, when it is built.
    fn length(&self, document: usize) -> usize;

    /// Reads a run of a document's tokens, which ends within its [`length`](Self::length).
    fn read(&self, document: usize, tokens: Range<usize>) -> Result<Vec<Self::Token>, BoxError>;
}

impl<T: Clone + Default + Send + Sync + 'static> Documents for Vec<Vec<T>> {
    type Token = T;

    fn count(&self) -> usize {
        self.len()
    }

    fn length(&self, document: usize) -> usize {
        self[document].len()
    }

    fn read(&self, document: usize, tokens: Range<usize>) -> Result<Vec<T>, BoxError> {
        Ok(self[document][tokens].to_vec())
    }
}

impl<D: Documents + ?Sized> Documents for Arc<D> {
    type Token = D::Token;

    fn count(&self) -> usize {
        D::count(self)
    }

    fn length(&self, document: usize) -> usize {
        D::length(self, document)
    }

    fn read(&self, document: usize, tokens: Range<usize>) -> Result<Vec<D::Token>, BoxError> {
        D::read(self, document, tokens)
    }
}

/// An item of [`Loader::packed`](crate::Loader::packed): documents end to end, in a row of fixed length.
///
/// [`tokens`](Self::tokens), [`targets`](Self::targets), [`positions`](Self::positions) and
/// [`segment_ids`](Self::segment_ids) all have that length. One row of each epoch ends in padding,
/// unless the tokens come out even.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedRow<T> {
    tokens: Vec<T>,
    segments: Vec<Segment>,
    /// The token behind the row's end, where that cuts a document.
    following: Option<T>,
}

impl<T: Clone + Default> PackedRow<T> {
    pub(crate) fn read(
        documents: &impl Documents<Token = T>,
        packing: &Packing,
        segments: Vec<Segment>,
    ) -> Result<Self, BoxError> {
        let mut tokens = Vec::new();
        for Segment {
            document,
            tokens: run,
        } in &segments
        {
            let with_following = run.start..packing.length(*document).min(run.end + 1);
            let asked = with_following.len();
            let read = documents
                .read(*document, with_following)
                .map_err(|source| InDocument(*document, source))?;
            if read.len() != asked {
                let problem = format!("asked for {asked} tokens and got {}", read.len());
                return Err(InDocument(*document, problem.into()).into());
            }
            tokens.extend(read);
        }
        let following = tokens.get(packing.row_len).cloned();
        tokens.resize(packing.row_len, T::default());
        Ok(Self {
            tokens,
            segments,
            following,
        })
    }

    /// The row's tokens. Padding is `T::default()`.
    pub fn tokens(&self) -> &[T] {
        &self.tokens
    }

    /// For each token, the next of its document, even if that lies in another row. `None` at a
    /// document's end and in the padding.
    pub fn targets(&self) -> Vec<Option<T>> {
        let next = self.tokens[1..].iter().cloned().map(Some);
        let mut targets = Vec::from_iter(next.chain([None]));
        let boundaries = self.boundaries();
        for &end in &boundaries[1..] {
            targets[end - 1] = None;
        }
        let filled = boundaries[boundaries.len() - 1];
        targets[filled..].fill(None);
        targets[filled - 1].clone_from(&self.following);
        targets
    }

    /// The parts of documents that the row holds, from its start on.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// 0, and where each segment ends in the row. Padding begins at the last.
    pub fn boundaries(&self) -> Vec<usize> {
        let mut end = 0;
        let ends = self.segments.iter().map(|segment| {
            end += segment.tokens.len();
            end
        });
        iter::once(0).chain(ends).collect()
    }

    /// Each token's position in its segment, from 0. The padding counts as one more segment.
    pub fn positions(&self) -> Vec<usize> {
        self.lengths().flat_map(|length| 0..length).collect()
    }

    /// Each token's segment in the row, from 0: a token should attend only to those with its id. The
    /// padding counts as one more segment.
    pub fn segment_ids(&self) -> Vec<usize> {
        let ids = self.lengths().enumerate();
        ids.flat_map(|(id, length)| iter::repeat_n(id, length))
            .collect()
    }

    /// Of each segment, and of the padding.
    fn lengths(&self) -> impl Iterator<Item = usize> {
        let lengths = self.segments.iter().map(|segment| segment.tokens.len());
        let padding = self.tokens.len() - lengths.clone().sum::<usize>();
        lengths.chain([padding])
    }
}

/// The loader's error names the row, which is in no file of the user's.
#[derive(Debug, thiserror::Error)]
#[error("document {0}: {1}")]
struct InDocument(usize, #[source] BoxError);
