//! Moves the parameters out of a Burn module and back. A buffer can be updated in place only while
//! the module does not refer to it, and a mapper sees one parameter at a time: hence two walks.

use std::{any::Any, vec};

use burn::{
    module::{Module, ModuleMapper, Param, ParamId, ParamMapper},
    tensor::Tensor,
};

use super::{
    gradients::{GradientSource, sealed::WrongRank},
    slot::Slot,
};
use crate::{
    error::Error,
    state_dict::{Listed, Signature},
};

/// The dotted path of the field being visited, as Burn's groups and records spell it.
#[derive(Default)]
struct Path {
    text: String,
    parents: Vec<usize>,
}

impl Path {
    fn enter(&mut self, name: &str) {
        self.parents.push(self.text.len());
        if !self.text.is_empty() {
            self.text.push('.');
        }
        self.text.push_str(name);
    }

    fn exit(&mut self) {
        self.text.truncate(self.parents.pop().unwrap_or(0));
    }
}

/// A slot's `ParamMapper<Tensor<D>>`, or none if its parameter stayed in the module.
type Mapper = Option<Box<dyn Any>>;

/// A module with stand-ins for the parameters that have a gradient.
pub(super) struct Shell<M> {
    module: M,
    mappers: Vec<Mapper>,
}

/// Makes a slot of every float parameter, even if a gradient is unusable.
pub(super) fn take<M: Module>(
    module: M,
    grads: impl GradientSource,
    expected: usize,
) -> (Shell<M>, Vec<Slot>, Result<(), Error>) {
    let mut taker = Taker {
        grads,
        path: Path::default(),
        slots: Vec::with_capacity(expected),
        mappers: Vec::with_capacity(expected),
        stand_ins: Vec::new(),
        outcome: Ok(()),
    };
    let module = module.map(&mut taker);
    (
        Shell {
            module,
            mappers: taker.mappers,
        },
        taker.slots,
        taker.outcome,
    )
}

struct Taker<G> {
    grads: G,
    path: Path,
    slots: Vec<Slot>,
    mappers: Vec<Mapper>,
    /// One `Param<Tensor<D>>` for each rank seen.
    stand_ins: Vec<Box<dyn Any>>,
    outcome: Result<(), Error>,
}

impl<G> Taker<G> {
    /// A lazy parameter that is never initialised, so it holds no memory on any device.
    fn stand_in<const D: usize>(&mut self, id: ParamId, like: &Tensor<D>) -> Param<Tensor<D>> {
        if let Some(known) = self
            .stand_ins
            .iter()
            .find_map(|known| known.downcast_ref::<Param<Tensor<D>>>())
        {
            let mut stand_in = known.clone();
            stand_in.id = id;
            return stand_in;
        }
        let stand_in = Param::uninitialized(
            id,
            |device, _| Tensor::zeros([1; D], device),
            like.device(),
            false,
            [1; D].into(),
        );
        self.stand_ins.push(Box::new(stand_in.clone()));
        stand_in
    }
}

impl<G: GradientSource> ModuleMapper for Taker<G> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.enter(name);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.exit();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let path = self.path.text.clone();
        let grad = self
            .grads
            .take::<D>(param.id, &param)
            .unwrap_or_else(|WrongRank| {
                let (expected, found) = (format!("rank {D}"), "another rank".to_owned());
                self.outcome = Err(Error::Gradient {
                    parameter: path.clone(),
                    expected,
                    found,
                });
                None
            });
        let Some(grad) = grad else {
            // This may be a running statistic, whose value every clone of the model shares: it must
            // never be a stand-in.
            self.slots.push(Slot::new(
                path,
                param.id,
                param.base().into_dispatch(),
                None,
            ));
            self.mappers.push(None);
            return param;
        };
        let (id, tensor, mapper) = param.consume();
        let stand_in = self.stand_in(id, &tensor);
        self.slots.push(Slot::new(
            path,
            id,
            tensor.into_dispatch(),
            Some(grad.into_dispatch()),
        ));
        self.mappers.push(Some(Box::new(mapper)));
        stand_in
    }
}

impl<M: Module> Shell<M> {
    pub fn fill(self, slots: Vec<Slot>) -> M {
        self.module.map(&mut Filler {
            slots: slots.into_iter(),
            mappers: self.mappers.into_iter(),
        })
    }
}

struct Filler {
    slots: vec::IntoIter<Slot>,
    mappers: vec::IntoIter<Mapper>,
}

impl ModuleMapper for Filler {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        // A hand-written `map` may walk in another order the second time, over a hash map for one.
        let position = self
            .slots
            .as_slice()
            .iter()
            .position(|slot| slot.id == param.id);
        let position = position.expect("a module maps the same parameters each time");
        if position > 0 {
            self.slots.as_mut_slice().swap(0, position);
            self.mappers.as_mut_slice().swap(0, position);
        }
        let (mut slot, mapper) = self
            .slots
            .next()
            .zip(self.mappers.next())
            .expect("one was just found");
        let mapper: ParamMapper<Tensor<D>> = match mapper {
            Some(mapper) => *mapper.downcast().expect("a parameter keeps its rank"),
            None if slot.updated => param.consume().2,
            None => return param,
        };
        Param::from_mapped_value(slot.id, Tensor::from_dispatch(slot.take_value()), mapper)
    }
}

/// Every float parameter, in the order of a step's walk: a hand-written `visit` may have another.
pub(super) fn listed(module: &impl Module) -> Vec<Listed> {
    struct Lister(Path, Vec<Listed>);

    impl ModuleMapper for Lister {
        fn enter_module(&mut self, name: &str, _: &str) {
            self.0.enter(name);
        }

        fn exit_module(&mut self, _: &str, _: &str) {
            self.0.exit();
        }

        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            self.1.push(Listed {
                path: self.0.text.clone(),
                id: param.id,
                signature: Signature {
                    shape: param.shape(),
                    dtype: param.dtype(),
                },
                value: param.base().into_dispatch(),
            });
            param
        }
    }

    let mut lister = Lister(Path::default(), Vec::new());
    module.clone().map(&mut lister);
    lister.1
}
