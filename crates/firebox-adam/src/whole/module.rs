//! Moves the parameters out of a Burn module and back. A buffer can be updated in place only while
//! the module does not refer to it, and a mapper sees one parameter at a time: hence two walks.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    vec,
};

use burn::{
    module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId, ParamMapper},
    optim::GradientsParams,
    tensor::{Gradients, Tensor},
};

use super::{Signature, step::Slot};
use crate::Error;

/// Where a step finds its gradients: the result of `backward()`, a `GradientsParams`, or a
/// mutable reference to either, from which the model's gradients are removed.
pub trait GradientSource: sealed::Sealed {}

impl<T: sealed::Sealed> GradientSource for T {}

mod sealed {
    use super::{ParamId, Tensor};

    pub struct WrongRank;

    pub trait Sealed {
        fn take<const D: usize>(
            &mut self,
            id: ParamId,
            param: &Tensor<D>,
        ) -> Result<Option<Tensor<D>>, WrongRank>;
    }
}

use sealed::{Sealed, WrongRank};

impl Sealed for Gradients {
    fn take<const D: usize>(
        &mut self,
        _: ParamId,
        param: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        Ok(param.grad_remove(self))
    }
}

impl Sealed for GradientsParams {
    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        param: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        let frozen = !param.is_require_grad() && param.is_autodiff();
        if frozen {
            return Ok(None);
        }
        // Burn panics on a gradient of another rank and has no way to ask first. That must not cost
        // the caller the model.
        catch_unwind(AssertUnwindSafe(|| self.remove(id))).map_err(|_| WrongRank)
    }
}

impl<T: Sealed> Sealed for &mut T {
    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        param: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        T::take(self, id, param)
    }
}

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

/// The path and signature of every float parameter.
pub(super) fn signatures(module: &impl Module) -> Vec<(String, Signature)> {
    struct Lister(Path, Vec<(String, Signature)>);

    impl ModuleVisitor for Lister {
        fn enter_module(&mut self, name: &str, _: &str) {
            self.0.enter(name);
        }

        fn exit_module(&mut self, _: &str, _: &str) {
            self.0.exit();
        }

        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.1.push((
                self.0.text.clone(),
                Signature {
                    shape: param.shape(),
                    dtype: param.dtype(),
                },
            ));
        }
    }

    let mut lister = Lister(Path::default(), Vec::new());
    module.visit(&mut lister);
    lister.1
}
