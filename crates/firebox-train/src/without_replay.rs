//! Stands in for the replay module in a build without a CubeCL backend.

use std::marker::PhantomData;

use firebox_adam::AdamW;

use crate::{error::Error, pass::Outcome, report::Reason, statistics::Statistics, work::Work};

pub(crate) struct Replayer<O>(PhantomData<O>);

impl<O> Replayer<O> {
    pub fn new<M>(_: &M) -> Self {
        Self(PhantomData)
    }

    pub fn reset<M>(&mut self, _: &M) {}

    pub fn set_max_recordings(&mut self, _: usize) {}

    pub fn set_audit_after(&mut self, _: u64) {}

    pub fn obstacle(&mut self, _: &AdamW) -> Option<Reason> {
        Some(Reason::Device)
    }

    pub fn pass<M, B>(&mut self, _: Work<'_, M, B, O>) -> Result<Outcome<O>, Error> {
        unreachable!("there is always an obstacle")
    }

    pub fn recordings(&self) -> usize {
        0
    }

    pub fn owns_weights(&mut self) -> bool {
        false
    }

    pub fn snapshot<M>(&self, _: &M, _: &Statistics) -> Option<M> {
        None
    }
}
