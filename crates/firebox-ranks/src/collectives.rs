use crate::launcher::Place;

/// What [`Ranks`](crate::Ranks) needs of a transport.
///
/// All ranks make the same calls with the same lengths, one at a time. A transport that loses a rank
/// ends the process.
pub trait Collectives: Send + Sync {
    /// This process's place among the ranks.
    fn place(&self) -> Place;

    /// Fills `all` with each rank's `own` bytes, in the order of the ranks. Only this call waits for
    /// ranks that are busy: the others follow it at once.
    fn all_gather(&self, own: &[u8], all: &mut [u8]);

    /// Gives every rank the bytes of `root`.
    fn broadcast(&self, root: usize, bytes: &mut [u8]);

    /// Gives every rank the sum of all, the same bit for bit.
    fn sum(&self, floats: Floats<'_>);
}

/// This rank's terms, and room for the sums.
#[derive(Debug)]
pub enum Floats<'a> {
    /// In single precision.
    F32(&'a [f32], &'a mut [f32]),
    /// In double precision.
    F64(&'a [f64], &'a mut [f64]),
}

impl<'a> From<(&'a [f32], &'a mut [f32])> for Floats<'a> {
    fn from((own, sums): (&'a [f32], &'a mut [f32])) -> Self {
        Self::F32(own, sums)
    }
}

impl<'a> From<(&'a [f64], &'a mut [f64])> for Floats<'a> {
    fn from((own, sums): (&'a [f64], &'a mut [f64])) -> Self {
        Self::F64(own, sums)
    }
}
