#![doc = include_str!("../README.md")]

pub mod fashion;
pub mod hub;
pub mod llama;
