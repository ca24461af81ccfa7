//! ProtoScript: business rules in a small, statically checked language, run as tools.
//!
//! A project is a folder with an `agentkit.json` manifest and `.pts` scripts. [`Loader`] turns it
//! into a [`Project`], whose exports can be called or taken as tools, or publishes it in a registry
//! as [`Scripts`] that can be reloaded.
//!
//! ```
//! use conatus_protoscript::Project;
//! use serde_json::json;
//!
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let script = "function Shipping(int grams): int { return grams > 1000 ? 790 : 450; }";
//! let manifest = json!({
//!     "schemaVersion": 1,
//!     "projectFile": "Project.pts",
//!     "exports": [{ "name": "shipping", "method": "Shipping" }],
//! });
//! std::fs::write(folder.join("Project.pts"), script)?;
//! std::fs::write(folder.join("agentkit.json"), manifest.to_string())?;
//!
//! let project = Project::load(folder.join("agentkit.json"))?;
//! assert_eq!(project.call_blocking("shipping", &json!({ "grams": 4200 }))?, 790);
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! The default feature `tools` has everything async and everything about tools. Without it the
//! crate is the language alone, and depends on neither Tokio nor the rest of Conatus.
//!
//! Inside, `files` and `manifest` read the project, `syntax` parses it, `check` resolves its names
//! and types into the operations of `code`, and `machine` runs those on `values`, with the help of
//! `builtins`. `loader` takes a project through these steps.

// What the manifest says for tools is still read and checked.
#![cfg_attr(not(feature = "tools"), allow(dead_code))]

mod builtins;
mod check;
mod code;
mod diagnostic;
mod environment;
mod exports;
mod files;
mod graph;
mod host;
mod limits;
mod loader;
mod machine;
mod manifest;
mod project;
#[cfg(feature = "tools")]
mod scripts;
mod syntax;
#[cfg(feature = "tools")]
mod tool_options;
#[cfg(feature = "tools")]
mod tools;
mod types;
mod values;

pub use diagnostic::{Diagnostic, LoadError};
pub use host::{HostFunction, HostValue, Target};
pub use limits::{Limit, Limits};
pub use loader::Loader;
pub use project::{CallError, Project};
/// The type of a ProtoScript `decimal` in a host function.
pub use rust_decimal::Decimal;
#[cfg(feature = "tools")]
pub use scripts::Scripts;
