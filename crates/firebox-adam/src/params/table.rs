use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
};

use burn::{
    backend::DispatchTensor,
    module::{Flag, Param},
};

use super::parameter::{Key, Parameter, Role};
use crate::error::Error;

/// Every use of a parameter in a model, and every running statistic, in the order of `Module::map`.
///
/// Uses are tied if they are trainable and have the same id and the same values. The id alone
/// proves nothing: a frozen clone keeps it, and so does an older copy.
#[derive(Debug, Default)]
pub struct Parameters {
    pub(crate) rows: Vec<Parameter>,
    /// Which layers are in training mode, by path.
    pub(super) flags: Vec<(String, Param<Flag>)>,
    /// Some id has several rows, so that only paths tell them apart.
    pub(super) shares_ids: bool,
    pub(crate) is_pinned: bool,
}

impl Parameters {
    pub(crate) fn from_rows(rows: Vec<Parameter>) -> Self {
        Self {
            rows,
            ..Self::default()
        }
    }

    /// Moves the gradients out, in the table's order.
    pub fn take_gradients(&mut self) -> Vec<(Key, DispatchTensor)> {
        let gradient = |row: &mut Parameter| row.grad.take().map(|grad| (row.key(), grad));
        self.rows.iter_mut().filter_map(gradient).collect()
    }

    /// Adds each tensor to the gradient of the use with its key, if the table has that use and it is trainable.
    ///
    /// # Errors
    ///
    /// A tensor does not fit the gradient that is there already.
    pub fn add_gradients(
        &mut self,
        grads: impl IntoIterator<Item = (Key, DispatchTensor)>,
    ) -> Result<(), Error> {
        let mut grads: HashMap<_, _> = grads.into_iter().collect();
        for index in 0..self.rows.len() {
            let row = &self.rows[index];
            if let Some(grad) = grads
                .remove(&row.key())
                .filter(|_| row.role == Role::Trainable)
            {
                let first = self.rows[index].tied_to.unwrap_or(index);
                self.rows[first].add_gradient(grad)?;
            }
        }
        Ok(())
    }

    /// Makes an update on a CubeCL device write over each weight's buffer, so that recorded
    /// dispatches find the new weights there. Every tensor that shares such a buffer changes with it.
    pub fn pin_buffers(&mut self) {
        self.is_pinned = true;
    }

    /// Gives each later use of a tied weight the first one's tensor, if that is new. Sharing the
    /// autodiff node makes the next backward pass add up the uses' gradients.
    pub(crate) fn follow_ties(&mut self) {
        for index in 0..self.rows.len() {
            if let Some(first) = (self.rows[index].tied_to).filter(|&first| self[first].changed) {
                self.rows[index].value = self.rows[first].value.clone();
                self.rows[index].changed = true;
            }
        }
    }
}

impl Deref for Parameters {
    type Target = [Parameter];

    fn deref(&self) -> &[Parameter] {
        &self.rows
    }
}

impl DerefMut for Parameters {
    fn deref_mut(&mut self) -> &mut [Parameter] {
        &mut self.rows
    }
}
