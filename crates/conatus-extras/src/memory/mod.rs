//! An agent's memory: notes that it writes, and a search of those and of its past conversations.
//!
//! A private conversation recalls what is shared and what has its own
//! [audience](conatus_core::Records::audience). Nothing of it is recalled for anybody else.

mod excerpt;
mod notes;
mod past_turn;
mod recalling;
mod tools;

pub use notes::{Note, NoteError, Notes};
pub(crate) use tools::NAMES;
pub use tools::tools;
