//! Sequences of varying length in one tensor.

use burn::tensor::kind::{Autodiff, Basic};
use burn::tensor::{Bool, Device, Float, Tensor, TensorData};

use super::input::{digest_rows, pick};
use super::output::storable;
use super::transfer::place;
use super::{Column, Form, Input, Layout, Output, Reader, Side, Writer};
use crate::{Digests, Error, Result};

macro_rules! padded {
    ($(#[$documentation:meta])* $name:ident, $side:expr) => {
        $(#[$documentation])*
        #[derive(Clone, Debug)]
        pub struct $name<const D: usize, K: Basic = Float> {
            /// The sequences, along dimension 1.
            pub values: Tensor<D, K>,
            /// The length of each.
            pub lengths: Vec<usize>,
        }

        impl<const D: usize, K: Basic> $name<D, K> {
            /// Pairs a padded tensor with the true length of each row.
            pub fn new(values: Tensor<D, K>, lengths: Vec<usize>) -> Self {
                Self { values, lengths }
            }

            /// The values, and a mask of `[rows, steps]` that is true at the padding, as Burn's
            /// attention takes it. The mask is uploaded.
            pub fn into_masked(self) -> (Tensor<D, K>, Tensor<2, Bool>) {
                let mask = mask(&self.lengths, steps(&self.values), $side);
                let mask = Tensor::from_data(mask, &self.values.device());
                (self.values, mask)
            }
        }

        impl<const D: usize, K: Autodiff + 'static> Input for $name<D, K> {
            fn device(&self) -> Option<Device> {
                Some(self.values.device())
            }

            fn check_rows(&self, expected: usize) -> Result<()> {
                self.values.check_rows(expected)?;
                Error::check_rows("the lengths of a padded batch", expected, self.lengths.len())
            }

            fn select_rows(self, rows: &[usize]) -> Self {
                Self::new(self.values.select_rows(rows), pick(&self.lengths, rows))
            }

            fn place(self, device: &Device) -> Self {
                Self::new(place(self.values, device), self.lengths)
            }

            fn digest(&mut self, digests: &mut Digests) -> Result<()> {
                let steps = steps(&self.values);
                check_lengths(&self.lengths, steps)?;
                let kept = self.lengths.iter().map(|&length| $side.steps(length, steps));
                digest_rows(&mut self.values, Some(&Vec::from_iter(kept)), digests)
            }
        }

        impl<const D: usize, K: Autodiff + 'static> Output for $name<D, K> {
            fn describe(layout: &mut Layout) {
                const { assert!(D >= 2, "a padded tensor has rows and steps") };
                layout.tensor(K::KIND, D - 1, Form::Padded($side));
            }

            fn write(self, writer: &mut Writer) -> Result<()> {
                check_lengths(&self.lengths, steps(&self.values))?;
                writer.push(Column::Padded(storable(self.values)?, self.lengths, $side));
                Ok(())
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self> {
                let (values, lengths) = reader.batch()?;
                Ok(Self { values, lengths })
            }
        }
    };
}

padded! {
    /// Sequences of varying length in one tensor, `[rows, longest, ..]`, padded at their ends.
    ///
    /// Only the first `lengths[row]` steps of a row are stored. A batch that comes out of a cache is
    /// as long as its longest row, and padded with zeros.
    Padded, Side::Right
}

padded! {
    /// Like [`Padded`], with the padding before each sequence, as decoders have it.
    ///
    /// Only the last `lengths[row]` steps of a row are stored. Either type reads the other's records.
    LeftPadded, Side::Left
}

fn steps<const D: usize, K: Basic>(values: &Tensor<D, K>) -> usize {
    const { assert!(D >= 2, "a padded tensor has rows and steps") };
    values.dims()[1]
}

fn mask(lengths: &[usize], steps: usize, side: Side) -> TensorData {
    let row = |&length: &usize| {
        let kept = side.steps(length, steps);
        (0..steps).map(move |step| !kept.contains(&step))
    };
    TensorData::new(
        lengths.iter().flat_map(row).collect(),
        [lengths.len(), steps],
    )
}

fn check_lengths(lengths: &[usize], steps: usize) -> Result<()> {
    let too_long = lengths.iter().find(|&&length| length > steps);
    too_long.map_or(Ok(()), |length| {
        let reason = format!("a row has the length {length}, in a tensor of {steps} steps");
        Err(Error::invalid("padded batch", reason))
    })
}
