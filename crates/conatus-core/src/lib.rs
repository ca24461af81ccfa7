//! The core of Conatus: agents and their kernel, tools, the model turn and its record.
//!
//! This crate knows no HTTP, SQL or vendor. Programs depend on `conatus`, which re-exports it with the adapters.

pub mod model;

mod clock;

pub use clock::Clock;
pub use futures_util::future::BoxFuture;
pub use jiff::Timestamp;
