//! What takes more than one crate. One test binary, because each one links all of Burn.

mod by_length;
mod checkpoint;
mod packed;
mod python;
mod readme;
mod resident;
mod structs;
