//! The library as its users see it.

mod behaviour;
mod examples;
