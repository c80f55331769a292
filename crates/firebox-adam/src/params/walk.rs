//! The walk that reads a Burn module into a table, and the walk that writes a table back.

use std::{any::Any, collections::VecDeque, ptr};

use burn::{
    module::{Flag, Module, ModuleMapper, Param, ParamId, ParamMapper},
    tensor::{Bool, Int, Tensor},
};

use super::{
    gradients::{GradientSource, sealed::WrongRank},
    parameter::{FILLED, Parameter},
    table::Parameters,
};
use crate::error::Error;

/// The dotted path of the field being walked.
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

/// What the reading walk is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Only floats get rows. Those that may be updated leave the module, because a buffer can be
    /// written in place only while the module does not refer to it.
    Update,
    List,
    /// A list, with the layers' types and modes and each float's [`Origin`].
    Inspect,
}

/// What only a row's `Param` knows.
pub(super) struct Origin {
    pub row: usize,
    /// Clones of a `Param` keep their tensor in one place.
    pub address: usize,
    /// This walk has drawn it.
    pub was_lazy: bool,
    /// Whether the `Param` is meant to be trained, whatever its tensor says. It also holds the
    /// `Param`, so that nothing else gets its address.
    pub is_meant_to_train: Box<dyn Fn() -> bool>,
}

pub(super) fn address<const D: usize>(param: &Param<Tensor<D>>) -> usize {
    ptr::from_ref::<Tensor<D>>(param).addr()
}

pub(super) struct Reader<G> {
    purpose: Purpose,
    grads: G,
    path: Path,
    layer: String,
    /// One `Param<Tensor<D>>` for each rank seen.
    stand_ins: Vec<Box<dyn Any>>,
    pub table: Parameters,
    pub origins: Vec<Origin>,
    /// A gradient that is unusable does not end the walk.
    pub outcome: Result<(), Error>,
}

impl<G> Reader<G> {
    pub fn new(purpose: Purpose, grads: G, rows: usize) -> Self {
        Self {
            purpose,
            grads,
            path: Path::default(),
            layer: String::new(),
            stand_ins: Vec::new(),
            table: Parameters::from_rows(Vec::with_capacity(rows)),
            origins: Vec::new(),
            outcome: Ok(()),
        }
    }

    /// A lazy parameter that is never initialised, so it holds no memory on any device.
    fn stand_in<const D: usize>(&mut self, id: ParamId, like: &Tensor<D>) -> Param<Tensor<D>> {
        let mut known = self.stand_ins.iter();
        if let Some(known) = known.find_map(|known| known.downcast_ref::<Param<Tensor<D>>>()) {
            let mut stand_in = known.clone();
            stand_in.id = id;
            return stand_in;
        }
        let zeros = |device: &_, _| Tensor::zeros([1; D], device);
        let stand_in = Param::uninitialized(id, zeros, like.device(), false, [1; D].into());
        self.stand_ins.push(Box::new(stand_in.clone()));
        stand_in
    }

    fn push(&mut self, id: ParamId, value: burn::backend::DispatchTensor) -> &mut Parameter {
        let row = Parameter::new(self.path.text.clone(), id, value);
        self.table.rows.push_mut(row)
    }
}

macro_rules! read_kinds {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<const D: usize>(
            &mut self,
            param: Param<Tensor<D, $kind>>,
        ) -> Param<Tensor<D, $kind>> {
            if self.purpose != Purpose::Update {
                self.push(param.id, param.base().into_dispatch());
            }
            param
        }
    )*};
}

impl<G: GradientSource> ModuleMapper for Reader<G> {
    fn enter_module(&mut self, name: &str, container_type: &str) {
        self.path.enter(name);
        if self.purpose == Purpose::Inspect {
            container_type.clone_into(&mut self.layer);
        }
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.exit();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let was_lazy = !param.is_initialized();
        let taken = self.grads.take::<D>(param.id, &param);
        let may_change = matches!(taken, Ok(Some(_))) || param.is_require_grad();
        // A running statistic, whose value every clone of the model shares, never gets a stand-in.
        let (row, left) = if self.purpose == Purpose::Update && may_change {
            let (id, tensor, mapper) = param.consume();
            let stand_in = self.stand_in(id, &tensor);
            let row = self.push(id, tensor.into_dispatch());
            row.mapper = Some(Box::new(mapper));
            (row, stand_in)
        } else {
            let layer = self.layer.clone();
            if self.purpose == Purpose::Inspect {
                let held = param.clone();
                self.origins.push(Origin {
                    row: self.table.len(),
                    address: address(&param),
                    was_lazy,
                    is_meant_to_train: Box::new(move || held.valid().train().is_require_grad()),
                });
            }
            let row = self.push(param.id, param.base().into_dispatch());
            row.layer = layer;
            (row, param)
        };
        let outcome = match taken {
            Ok(grad) => grad.map_or(Ok(()), |grad| row.add_gradient(grad.into_dispatch())),
            Err(WrongRank) => Err(row.unfit_gradient(format!("rank {D}"), "another rank".into())),
        };
        if outcome.is_err() {
            self.outcome = outcome;
        }
        left
    }

    read_kinds!(map_int: Int, map_bool: Bool);

    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        if self.purpose == Purpose::Inspect {
            (self.table.flags).push((self.path.text.clone(), flag.clone()));
        }
        flag
    }
}

/// Puts a table's changed values, and all that were moved out, into the module that it was read from.
pub(super) fn write<M: Module>(mut table: Parameters, module: M, floats_only: bool) -> M {
    if table.shares_ids {
        table.follow_ties();
    }
    module.map(&mut Writer {
        path: (table.shares_ids || !table.flags.is_empty()).then(Path::default),
        rows: table.rows,
        next: 0,
        flags: table.flags.into(),
        floats_only,
    })
}

struct Writer {
    /// Kept only where ids are not enough.
    path: Option<Path>,
    /// Those before `next` have been written.
    rows: Vec<Parameter>,
    next: usize,
    flags: VecDeque<(String, Param<Flag>)>,
    floats_only: bool,
}

impl Writer {
    fn is_here(&self, path: &str) -> bool {
        self.path.as_ref().is_none_or(|here| here.text == path)
    }

    fn row(&mut self, id: ParamId) -> Option<&mut Parameter> {
        // A hand-written `map` may walk in another order the second time, over a hash map for one.
        let rest = &self.rows[self.next..];
        let position = (rest.iter()).position(|row| row.id == id && self.is_here(&row.path))?;
        if position > 0 {
            self.rows.swap(self.next, self.next + position);
        }
        self.next += 1;
        Some(&mut self.rows[self.next - 1])
    }
}

macro_rules! write_kinds {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<const D: usize>(
            &mut self,
            param: Param<Tensor<D, $kind>>,
        ) -> Param<Tensor<D, $kind>> {
            if self.floats_only {
                return param;
            }
            match self.row(param.id).filter(|row| row.changed) {
                Some(row) => param.map(|_| Tensor::from_dispatch(row.value.take().expect(FILLED))),
                None => param,
            }
        }
    )*};
}

impl ModuleMapper for Writer {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.iter_mut().for_each(|path| path.enter(name));
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.iter_mut().for_each(Path::exit);
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(row) = self.row(param.id) else {
            return param;
        };
        let mapper: ParamMapper<Tensor<D>> = match row.mapper.take() {
            Some(mapper) => *mapper.downcast().expect("a parameter keeps its rank"),
            None if row.changed => param.consume().2,
            None => return param,
        };
        let value = Tensor::from_dispatch(row.value.take().expect(FILLED));
        Param::from_mapped_value(row.id, value, mapper)
    }

    write_kinds!(map_int: Int, map_bool: Bool);

    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        let mut flags = self.flags.iter();
        let position = flags.position(|(path, known)| known.id == flag.id && self.is_here(path));
        let known = position.and_then(|position| self.flags.remove(position));
        known.map_or(flag, |(_, known)| known)
    }
}
