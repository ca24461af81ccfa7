//! What scripts compute with: values, the heap that holds them, and the meter that limits the work.
//! It knows nothing of source text or of operations.

pub(crate) mod heap;
pub(crate) mod json;
mod meter;
pub(crate) mod number;
mod value;
mod world;

pub(crate) use meter::Meter;
pub(crate) use value::{Fault, Outcome, Value, excerpt, fail, stop, throw};
pub(crate) use world::World;
