//! The CPU kernels. They work on slices, and know nothing of Burn.

mod squares;
mod task;
mod threads;
mod update;
mod vectors;

pub(crate) use squares::sum_squares;
pub(crate) use task::{Task, Weights};
pub(crate) use threads::run;
pub(crate) use vectors::Vectors;

/// The element type of a parameter and its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    F64,
    F32,
    F16,
    Bf16,
}

impl Precision {
    pub fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// The buffers of one parameter's state, each with one value per weight.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Planes<T> {
    /// The first moment. Without `second`, each 32-bit word holds both moments as bf16, the first
    /// in its low half: backends without a bf16 type can store that too.
    pub first: T,
    pub second: Option<T>,
    /// AMSGrad's largest second moment.
    pub max_second: Option<T>,
    /// The f32 weights of an f16 or bf16 parameter.
    pub master: Option<T>,
}

impl<T> Planes<T> {
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Planes<U> {
        Planes {
            first: convert(self.first),
            second: self.second.map(&mut convert),
            max_second: self.max_second.map(&mut convert),
            master: self.master.map(&mut convert),
        }
    }

    pub fn try_map<U, E>(self, mut convert: impl FnMut(T) -> Result<U, E>) -> Result<Planes<U>, E> {
        Ok(Planes {
            first: convert(self.first)?,
            second: self.second.map(&mut convert).transpose()?,
            max_second: self.max_second.map(&mut convert).transpose()?,
            master: self.master.map(&mut convert).transpose()?,
        })
    }

    pub fn as_ref(&self) -> Planes<&T> {
        Planes {
            first: &self.first,
            second: self.second.as_ref(),
            max_second: self.max_second.as_ref(),
            master: self.master.as_ref(),
        }
    }

    pub fn as_mut(&mut self) -> Planes<&mut T> {
        Planes {
            first: &mut self.first,
            second: self.second.as_mut(),
            max_second: self.max_second.as_mut(),
            master: self.master.as_mut(),
        }
    }

    /// The planes that are present, in the order of the fields, which `map` follows too.
    pub fn present(self) -> impl Iterator<Item = T> {
        [Some(self.first), self.second, self.max_second, self.master]
            .into_iter()
            .flatten()
    }
}
