//! [`impl_tensors!`](crate::impl_tensors), and what its expansion names. No part of the API.
//!
//! The macro knows the names of a struct's fields but not their types, and a trait must be implemented
//! only if every field has it. So it asks method resolution: [`Field`] has a method only for a type
//! with the trait, and otherwise the call falls through `Deref` to one that answers [`Lacks`]. The
//! answers decide the impl's `where` clause, and let its body compile either way.

use std::marker::PhantomData;
use std::ops::Deref;

use burn::tensor::Tensor;
use firebox_cache::{Input, LeftPadded, Output, Padded};
use firebox_train::{Tensors, Walker};

/// Lets a struct be the input or output of a cached module, and the batch or output of a step. Name
/// every field.
///
/// ```
/// use firebox::prelude::*;
///
/// #[derive(Clone)]
/// struct Encoded { pooled: Tensor<2>, states: Padded<3> }
/// impl_tensors!(Encoded { pooled, states });
/// ```
///
/// The struct serves wherever all of its fields do. With a `Vec<String>` it is only a cache's input,
/// and with a number only a step's batch. Any other use does not compile:
///
/// ```compile_fail,E0277
/// use firebox::prelude::*;
///
/// #[derive(Clone)]
/// struct Weighted { x: Tensor<2>, weight: f32 }
/// impl_tensors!(Weighted { x, weight });
///
/// fn cached(_: impl firebox::cache::Input) {}
/// let _ = |batch: Weighted| cached(batch);
/// ```
#[macro_export]
macro_rules! impl_tensors {
    ($type:ty { $($field:ident),+ $(,)? }) => {
        const _: () = {
            macro_rules! input {
                ($name:tt) => { $crate::fields::Field::of(|whole: &$type| &whole.$name).input() };
            }
            macro_rules! output {
                ($name:tt) => { $crate::fields::Field::of(|whole: &$type| &whole.$name).output() };
            }
            macro_rules! tensors {
                ($name:tt) => { $crate::fields::Field::of(|whole: &$type| &whole.$name).tensors() };
            }
            const INPUTS: bool = $($crate::fields::has(|| input!($field)))&+;
            const OUTPUTS: bool = $($crate::fields::has(|| output!($field)))&+;
            const TENSORS: bool = $($crate::fields::has(|| tensors!($field)))&+;

            // Without a lifetime in it, a bound that does not hold would be an error here.
            impl $crate::cache::Input for $type
            where
                for<'a> $crate::fields::All<'a, INPUTS>: $crate::fields::AreInputs,
                for<'a> Self: Send,
            {
                $crate::cache::impl_input!(@methods [input] $($field)+);
            }

            impl $crate::cache::Output for $type
            where
                for<'a> $crate::fields::All<'a, OUTPUTS>: $crate::fields::AreOutputs,
                for<'a> Self: $crate::cache::Input,
            {
                $crate::cache::impl_output!(@methods [output] $($field)+);
            }

            impl $crate::train::Tensors for $type
            where
                for<'a> $crate::fields::All<'a, TENSORS>: $crate::fields::AreTensors,
                for<'a> Self: Clone,
            {
                fn walk(self, walker: &mut $crate::train::Walker<'_>) -> Self {
                    Self { $($field: tensors!($field).walk(self.$field, walker)),+ }
                }
            }
        };
    };
}

/// Whether all fields of a struct have a trait.
pub struct All<'a, const HAVE: bool>(PhantomData<&'a ()>);

#[diagnostic::on_unimplemented(message = "a field of this struct cannot be a cache's `Input`")]
pub trait AreInputs {}
impl AreInputs for All<'_, true> {}

#[diagnostic::on_unimplemented(message = "a field of this struct cannot be a cache's `Output`")]
pub trait AreOutputs {}
impl AreOutputs for All<'_, true> {}

#[diagnostic::on_unimplemented(message = "a field of this struct cannot be a step's `Tensors`")]
pub trait AreTensors {}
impl AreTensors for All<'_, true> {}

/// A field of type `T`.
pub struct Field<T>(OtherField<T>);

impl<T> Field<T> {
    pub fn of<S>(_getter: fn(&S) -> &T) -> Self {
        Self(OtherField(PhantomData))
    }
}

impl<T: Input> Field<T> {
    pub fn input(&self) -> Has<T> {
        Has(PhantomData)
    }
}

impl<T: Output> Field<T> {
    pub fn output(&self) -> Has<T> {
        Has(PhantomData)
    }
}

impl<T: Tensors> Field<T> {
    pub fn tensors(&self) -> Has<T> {
        Has(PhantomData)
    }
}

impl<T> Deref for Field<T> {
    type Target = OtherField<T>;

    fn deref(&self) -> &OtherField<T> {
        &self.0
    }
}

/// A field of a type that lacks the trait asked for.
pub struct OtherField<T>(PhantomData<T>);

impl<T: Sequences> OtherField<T> {
    pub fn tensors(&self) -> IsPadded {
        IsPadded
    }
}

impl<T> Deref for OtherField<T> {
    type Target = Lacks;

    fn deref(&self) -> &Lacks {
        &Lacks
    }
}

pub trait Answer {
    const HAS: bool = true;
}
impl<T> Answer for Has<T> {}
impl Answer for IsPadded {}
impl Answer for Lacks {
    const HAS: bool = false;
}

pub const fn has<A: Answer>(_question: fn() -> A) -> bool {
    A::HAS
}

/// Passes a field on as it is.
pub struct Has<T>(PhantomData<T>);

impl<T> Has<T> {
    pub fn by_ref(self, field: &T) -> &T {
        field
    }

    pub fn by_mut(self, field: &mut T) -> &mut T {
        field
    }

    pub fn by_value(self, field: T) -> T {
        field
    }

    pub fn back(self, field: T) -> T {
        field
    }

    pub fn walk(self, field: T, walker: &mut Walker<'_>) -> T
    where
        T: Tensors,
    {
        field.walk(walker)
    }
}

/// The cache's padded types, for which the step's crate cannot implement its trait.
pub trait Sequences {
    #[must_use]
    fn walk(self, walker: &mut Walker<'_>) -> Self;
}

macro_rules! sequences {
    ($($type:ident),+) => {$(
        impl<const D: usize, K: burn::tensor::kind::Basic> Sequences for $type<D, K>
        where
            Tensor<D, K>: Tensors,
        {
            fn walk(self, walker: &mut Walker<'_>) -> Self {
                Self::new(self.values.walk(walker), self.lengths.walk(walker))
            }
        }
    )+};
}
sequences!(Padded, LeftPadded);

pub struct IsPadded;

impl IsPadded {
    pub fn walk<T: Sequences>(self, field: T, walker: &mut Walker<'_>) -> T {
        field.walk(walker)
    }
}

/// Stands a tensor in for a field, in an impl whose `where` clause keeps it from being called.
#[derive(Clone, Copy)]
pub struct Lacks;

impl Lacks {
    pub fn input(&self) -> Self {
        Self
    }

    pub fn output(&self) -> Self {
        Self
    }

    pub fn tensors(&self) -> Self {
        Self
    }

    pub fn by_ref<T>(self, _: &T) -> &Tensor<1> {
        unreachable!()
    }

    pub fn by_mut<T>(self, _: &mut T) -> &mut Tensor<1> {
        unreachable!()
    }

    pub fn by_value<T>(self, _: T) -> Tensor<1> {
        unreachable!()
    }

    pub fn back<T>(self, _: Tensor<1>) -> T {
        unreachable!()
    }

    pub fn walk<T>(self, _: T, _: &mut Walker<'_>) -> T {
        unreachable!()
    }
}
