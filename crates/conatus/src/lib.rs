//! Conatus is a runtime for agents that keep going.

#[cfg(doctest)]
mod manual;

pub use conatus_core::*;
#[cfg(feature = "mcp")]
pub use conatus_mcp as mcp;
#[cfg(feature = "models")]
pub use conatus_models as models;
#[cfg(feature = "protoscript")]
pub use conatus_protoscript as protoscript;
#[cfg(feature = "server")]
pub use conatus_server as server;
#[cfg(feature = "sqlite")]
pub use conatus_sqlite as sqlite;
