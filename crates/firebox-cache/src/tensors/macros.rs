//! Inputs and outputs that are made of other inputs and outputs.

/// Makes a struct an [`Input`](crate::Input). List all of its fields, each itself an input:
/// `impl_input!(Tokens { ids, mask });`.
#[macro_export]
macro_rules! impl_input {
    ($type:ident { $($field:ident),+ $(,)? }) => {
        impl $crate::Input for $type {
            $crate::impl_input!(@reading $($field)+);

            fn select_rows(self, rows: &[usize]) -> Self {
                Self { $($field: $crate::Input::select_rows(self.$field, rows)),+ }
            }

            fn place(self, device: &$crate::__private::Device) -> Self {
                Self { $($field: $crate::Input::place(self.$field, device)),+ }
            }
        }
    };
    (@reading $($field:tt)+) => {
        fn device(&self) -> ::core::option::Option<$crate::__private::Device> {
            ::core::option::Option::None$(.or_else(|| $crate::Input::device(&self.$field)))+
        }

        fn check_rows(&self, expected: usize) -> $crate::Result<()> {
            $($crate::Input::check_rows(&self.$field, expected)?;)+
            ::core::result::Result::Ok(())
        }

        fn digest(&mut self, digests: &mut $crate::Digests) -> $crate::Result<()> {
            $($crate::Input::digest(&mut self.$field, digests)?;)+
            ::core::result::Result::Ok(())
        }
    };
}

/// Makes a struct an [`Output`](crate::Output), and so an input too. List all of its fields, each
/// itself an output: `impl_output!(Encoded { pooled, states });`. Records keep the fields' names.
#[macro_export]
macro_rules! impl_output {
    ($type:ident { $($field:ident),+ $(,)? }) => {
        $crate::impl_input!($type { $($field),+ });

        impl $crate::Output for $type {
            $crate::impl_output!(@writing $($field)+);

            fn read(reader: &mut $crate::Reader<'_>) -> $crate::Result<Self> {
                ::core::result::Result::Ok(Self { $($field: $crate::Output::read(reader)?),+ })
            }
        }
    };
    (@writing $($field:tt)+) => {
        fn describe(layout: &mut $crate::Layout) {
            $(layout.part(::core::stringify!($field), |whole: &Self| &whole.$field);)+
        }

        fn write(self, writer: &mut $crate::Writer) -> $crate::Result<()> {
            $($crate::Output::write(self.$field, writer)?;)+
            ::core::result::Result::Ok(())
        }
    };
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
