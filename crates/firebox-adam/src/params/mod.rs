//! A model as one table of parameters.
//!
//! The optimizer, and in `firebox-train` the accumulator, the recording and the checkpoint, all
//! read a model through [`Parameters`], so they agree on its names, its ties and what is trained.
//!
//! ```
//! # use burn::{nn::Linear, prelude::*};
//! # use firebox_adam::{AdamW, Error, params::OpenModel};
//! # fn step(adam: &mut AdamW, model: Linear, loss: Tensor<1>) -> Result<Linear, Error> {
//! let mut open = OpenModel::new(model, loss.backward())?;
//! for parameter in open.parameters().iter().filter(|parameter| parameter.gradient().is_some()) {
//!     println!("{} is about to be updated", parameter.path());
//! }
//! adam.update(1e-3, open.parameters())?;
//! Ok(open.close())
//! # }
//! ```

mod autodiff;
mod clones;
mod gradients;
mod model;
mod names;
mod parameter;
mod table;
mod ties;
mod walk;

pub(crate) use autodiff::{Tracking, detach};
pub use autodiff::{leaf_like, requires_grad, without_autodiff};
pub use clones::{check_clones, separate_clones, with_own_statistics};
pub use gradients::GradientSource;
pub use model::OpenModel;
pub(crate) use names::name;
pub use names::{names, paired_names};
pub(crate) use parameter::{FILLED, Place, Signature};
pub use parameter::{Key, Parameter, Role};
pub use table::Parameters;
