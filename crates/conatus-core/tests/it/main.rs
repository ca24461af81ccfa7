//! The core, through its public API.

mod model_chat;
mod model_fit;
mod model_scripts;
mod turns;
