//! The core of Conatus: agents and their kernel, tools, the model turn and its record.
//!
//! This crate knows no HTTP, SQL or vendor. Programs depend on `conatus`, which re-exports it with the adapters.

pub mod event;
pub mod model;
pub mod tool;
pub mod store;

mod cancel;
mod clock;
mod percept;
mod record;

pub use cancel::{Cancel, CancelReason};
pub use clock::Clock;
pub use futures_util::future::BoxFuture;
pub use jiff::Timestamp;
pub use percept::{Address, Kind, Percept, ValueError};
pub use record::{Approval, DecideError, Decision, Page, Records, Refusal, Verdict};
