//! The store, through its public interface.

mod damage;
mod maintenance;
mod model;
mod opening;
mod processes;
mod records;
mod support;
