//! Inputs and outputs that are made of other inputs and outputs.
//!
//! The inner rules take `[]` to use each field as it is. The `firebox` crate's `impl_tensors!` puts
//! the path of a macro there, which names an adapter for each field.

/// Makes a struct an [`Input`](crate::Input). List all of its fields, each itself an input:
/// `impl_input!(Tokens { ids, mask });`.
#[macro_export]
macro_rules! impl_input {
    ($type:ident { $($field:ident),+ $(,)? }) => {
        impl $crate::Input for $type {
            $crate::impl_input!(@methods [] $($field)+);
        }
    };
    (@methods $via:tt $($field:ident)+) => {
        $crate::impl_input!(@reading via $via $($field)+);

        fn select_rows(self, rows: &[usize]) -> Self {
            $(let $field = $crate::impl_input!(@adapt $via $field.by_value(self.$field));)+
            $(let $field = $crate::Input::select_rows($field, rows);)+
            Self { $($field: $crate::impl_input!(@adapt $via $field.back($field))),+ }
        }

        fn place(self, device: &$crate::__private::Device) -> Self {
            $(let $field = $crate::impl_input!(@adapt $via $field.by_value(self.$field));)+
            $(let $field = $crate::Input::place($field, device);)+
            Self { $($field: $crate::impl_input!(@adapt $via $field.back($field))),+ }
        }
    };
    (@reading via $via:tt $($field:tt)+) => {
        fn device(&self) -> ::core::option::Option<$crate::__private::Device> {
            ::core::option::Option::None
                $(.or_else(|| $crate::Input::device($crate::impl_input!(@adapt $via $field.by_ref(&self.$field)))))+
        }

        fn check_rows(&self, expected: usize) -> $crate::Result<()> {
            $($crate::Input::check_rows($crate::impl_input!(@adapt $via $field.by_ref(&self.$field)), expected)?;)+
            ::core::result::Result::Ok(())
        }

        fn digest(&mut self, digests: &mut $crate::Digests) -> $crate::Result<()> {
            $($crate::Input::digest($crate::impl_input!(@adapt $via $field.by_mut(&mut self.$field)), digests)?;)+
            ::core::result::Result::Ok(())
        }
    };
    (@reading $($field:tt)+) => { $crate::impl_input!(@reading via [] $($field)+); };
    (@adapt [] $field:tt.$way:ident($value:expr)) => { $value };
    (@adapt [$($adapter:tt)+] $field:tt.$way:ident($value:expr)) => { $($adapter)+!($field).$way($value) };
}

/// Makes a struct an [`Output`](crate::Output), and so an input too. List all of its fields, each
/// itself an output: `impl_output!(Encoded { pooled, states });`. Records keep the fields' names.
#[macro_export]
macro_rules! impl_output {
    ($type:ident { $($field:ident),+ $(,)? }) => {
        $crate::impl_input!($type { $($field),+ });

        impl $crate::Output for $type {
            $crate::impl_output!(@methods [] $($field)+);
        }
    };
    (@methods $via:tt $($field:ident)+) => {
        $crate::impl_output!(@writing via $via $($field)+);

        fn read(reader: &mut $crate::Reader<'_>) -> $crate::Result<Self> {
            ::core::result::Result::Ok(Self {
                $($field: $crate::impl_input!(@adapt $via $field.back($crate::Output::read(reader)?))),+
            })
        }
    };
    (@writing via $via:tt $($field:tt)+) => {
        fn describe(layout: &mut $crate::Layout) {
            $(layout.part(::core::stringify!($field), |whole: &Self| {
                $crate::impl_input!(@adapt $via $field.by_ref(&whole.$field))
            });)+
        }

        fn write(self, writer: &mut $crate::Writer) -> $crate::Result<()> {
            $($crate::Output::write($crate::impl_input!(@adapt $via $field.by_value(self.$field)), writer)?;)+
            ::core::result::Result::Ok(())
        }
    };
    (@writing $($field:tt)+) => { $crate::impl_output!(@writing via [] $($field)+); };
}

macro_rules! tuple {
    ($($type:ident $index:tt),+) => {
        impl<$($type: crate::Input),+> crate::Input for ($($type,)+) {
            impl_input!(@reading $($index)+);

            fn select_rows(self, rows: &[usize]) -> Self {
                ($(self.$index.select_rows(rows),)+)
            }

            fn place(self, device: &burn::tensor::Device) -> Self {
                ($(self.$index.place(device),)+)
            }
        }

        impl<$($type: crate::Output),+> crate::Output for ($($type,)+) {
            impl_output!(@writing $($index)+);

            fn read(reader: &mut crate::Reader<'_>) -> crate::Result<Self> {
                Ok(($($type::read(reader)?,)+))
            }
        }
    };
}
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
