//! The language, its loader and its tools, through the public API.

mod additions;
mod conformance;
mod diagnostics;
mod differences;
mod host;
mod limits;
mod loading;
mod manual;
mod properties;
mod support;
#[cfg(feature = "tools")]
mod tools;
