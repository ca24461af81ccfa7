//! The evaluator: a register machine that runs checked code. It knows nothing of source text,
//! threads or tools.
//!
//! Script calls are frames in a vector and never native calls, so no script can overflow the native
//! stack.

pub(crate) mod heap;
pub(crate) mod json;
mod machine;
mod meter;
pub(crate) mod number;
mod value;
mod world;

pub(crate) use machine::{Failure, Machine};
pub(crate) use meter::Meter;
pub(crate) use value::{Fault, Outcome, Value, excerpt, fail, stop, throw};
pub(crate) use world::World;
