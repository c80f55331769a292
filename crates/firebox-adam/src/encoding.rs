//! Which buffers make up a parameter's state, and what their values mean.

use std::convert::Infallible;

use burn::tensor::{DType, TensorData};
use half::bf16;

use crate::precision::Precision;

/// How the two moments are encoded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Moments<T> {
    /// Each in a plane of the type that updates are computed in.
    Wide { first: T, second: T },
    /// Both as bf16 in one 32-bit word, the first in its low half. The words travel as the bits of
    /// an f32, which every backend can hold; no float operation ever touches them.
    PackedBf16(T),
}

/// Pairs of moments as the words of [`Moments::PackedBf16`].
pub(crate) fn pack(moments: impl Iterator<Item = (f64, f64)>) -> TensorData {
    let bits = |value: f64| u32::from(bf16::from_f64(value).to_bits());
    let word = |(first, second)| f32::from_bits(bits(first) | bits(second) << 16);
    let words: Vec<_> = moments.map(word).collect();
    let len = words.len();
    TensorData::new(words, [len])
}

pub(crate) fn unpack(words: &TensorData) -> impl Iterator<Item = (f64, f64)> {
    let value = |bytes| bf16::from_le_bytes(bytes).to_f64();
    let words = words.as_bytes().as_chunks::<4>().0.iter();
    words.map(move |&[a, b, c, d]| (value([a, b]), value([c, d])))
}

/// The buffers of one parameter's state, each with one value per weight.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Planes<T> {
    pub moments: Moments<T>,
    /// AMSGrad's largest second moment.
    pub max_second: Option<T>,
    /// The f32 weights of an f16 or bf16 parameter.
    pub master: Option<T>,
    /// The moving average of the weights.
    pub average: Option<T>,
}

impl<T> Planes<T> {
    pub fn try_map<U, E>(self, mut convert: impl FnMut(T) -> Result<U, E>) -> Result<Planes<U>, E> {
        Ok(Planes {
            moments: match self.moments {
                Moments::Wide { first, second } => Moments::Wide {
                    first: convert(first)?,
                    second: convert(second)?,
                },
                Moments::PackedBf16(words) => Moments::PackedBf16(convert(words)?),
            },
            max_second: self.max_second.map(&mut convert).transpose()?,
            master: self.master.map(&mut convert).transpose()?,
            average: self.average.map(&mut convert).transpose()?,
        })
    }

    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Planes<U> {
        let Ok(planes) = self.try_map(|plane| Ok::<_, Infallible>(convert(plane)));
        planes
    }

    pub fn as_ref(&self) -> Planes<&T> {
        Planes {
            moments: match &self.moments {
                Moments::Wide { first, second } => Moments::Wide { first, second },
                Moments::PackedBf16(words) => Moments::PackedBf16(words),
            },
            max_second: self.max_second.as_ref(),
            master: self.master.as_ref(),
            average: self.average.as_ref(),
        }
    }

    pub fn as_mut(&mut self) -> Planes<&mut T> {
        Planes {
            moments: match &mut self.moments {
                Moments::Wide { first, second } => Moments::Wide { first, second },
                Moments::PackedBf16(words) => Moments::PackedBf16(words),
            },
            max_second: self.max_second.as_mut(),
            master: self.master.as_mut(),
            average: self.average.as_mut(),
        }
    }

    /// The planes that are present, in the order of the fields, which `map` follows too.
    pub fn present(self) -> impl Iterator<Item = T> {
        let (first, second) = match self.moments {
            Moments::Wide { first, second } => (first, Some(second)),
            Moments::PackedBf16(words) => (words, None),
        };
        [
            Some(first),
            second,
            self.max_second,
            self.master,
            self.average,
        ]
        .into_iter()
        .flatten()
    }
}

/// The settings that decide which planes a state has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Variant {
    pub amsgrad: bool,
    pub bf16_moments: bool,
    pub average: bool,
}

impl Variant {
    /// The dtype of each plane.
    pub fn planes(self, precision: Precision) -> Planes<DType> {
        let wide = precision.computed_in();
        Planes {
            moments: if self.bf16_moments {
                Moments::PackedBf16(DType::F32)
            } else {
                Moments::Wide {
                    first: wide,
                    second: wide,
                }
            },
            max_second: self.amsgrad.then_some(wide),
            master: matches!(precision, Precision::F16 | Precision::Bf16).then_some(DType::F32),
            average: self.average.then_some(wide),
        }
    }
}
