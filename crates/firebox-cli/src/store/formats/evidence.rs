//! What a field's rows have shown of its layout. An empty list shows neither the type nor the
//! length of what it would hold, so it takes both from the other rows.

use super::rows::{Dim, Layout};

/// The lengths of all the lists at one depth.
#[derive(Clone, Copy, PartialEq)]
pub enum Lengths {
    Unseen,
    All(usize),
    Various,
}

impl Lengths {
    fn add(&mut self, other: Self) {
        *self = match (*self, other) {
            (Self::Unseen, only) | (only, Self::Unseen) => only,
            (ours, theirs) if ours == theirs => ours,
            _ => Self::Various,
        };
    }
}

#[derive(Clone)]
pub struct Evidence {
    pub layout: Layout,
    /// If not, all lists are empty: the dtype is a default, and the rank may be higher.
    pub is_typed: bool,
    /// For each dimension.
    pub lengths: Vec<Lengths>,
}

impl Evidence {
    pub fn new(layout: Layout) -> Self {
        let lengths = layout.dims.iter().map(|dim| match *dim {
            Dim::Fixed(len) => Lengths::All(len),
            Dim::Varying => Lengths::Unseen,
        });
        Self {
            lengths: lengths.collect(),
            is_typed: true,
            layout,
        }
    }

    /// Takes note of a row, whose lists have these lengths down to the first that is empty.
    pub fn see(&mut self, lens: &[usize]) {
        let dims = self.layout.dims.iter().zip(&mut self.lengths);
        for ((dim, lengths), &len) in dims.zip(lens) {
            if *dim == Dim::Varying {
                lengths.add(Lengths::All(len));
            }
        }
    }

    /// The shape of such a row.
    pub fn shape(&self, lens: &[usize]) -> impl Iterator<Item = usize> {
        let dims = self.layout.dims.iter().zip(&self.lengths).enumerate();
        dims.map(|(depth, known)| match (known, lens.get(depth)) {
            ((&Dim::Fixed(len), _), _) | (_, Some(&len)) | ((_, &Lengths::All(len)), _) => len,
            _ => 0,
        })
    }

    pub fn is_complete(&self) -> bool {
        self.is_typed && !self.lengths.contains(&Lengths::Unseen)
    }

    /// Whether rows of the two can be parts of one column.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.layout, &other.layout);
        let mut dims = ours.dims.iter().zip(&theirs.dims);
        let types_agree = match (self.is_typed, other.is_typed) {
            (true, true) => (ours.dtype, ours.dims.len()) == (theirs.dtype, theirs.dims.len()),
            (true, false) => ours.dims.len() >= theirs.dims.len(),
            (false, true) => ours.dims.len() <= theirs.dims.len(),
            (false, false) => true,
        };
        ours.name == theirs.name
            && types_agree
            && dims.all(|(a, b)| a == b || [*a, *b].contains(&Dim::Varying))
    }

    /// Adds what is known of the one among `others` that agrees with it, if any does.
    pub fn learn_from(&mut self, others: &[Self]) {
        let Some(other) = others.iter().find(|other| self.agrees_with(other)) else {
            return;
        };
        if !self.is_typed {
            let rank = self.lengths.len().max(other.lengths.len());
            (self.is_typed, self.layout.dtype) = (other.is_typed, other.layout.dtype);
            self.layout.dims.resize(rank, Dim::Varying);
            self.lengths.resize(rank, Lengths::Unseen);
        }
        for (ours, theirs) in self.lengths.iter_mut().zip(&other.lengths) {
            ours.add(*theirs);
        }
    }
}
