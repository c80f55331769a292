//! One test binary, because each one links all of Burn. It also tests `firebox-lora`, on a model
//! that transformers has too.

mod adapters;
mod fashion;
mod peft;
mod pretrained;
mod support;
