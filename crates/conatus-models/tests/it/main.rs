//! The providers, through their public API and servers on loopback.
#![cfg(all(feature = "anthropic", feature = "azure", feature = "gemini", feature = "ollama"))]

mod configuration;
mod live;
mod overflow;
mod replies;
mod requests;
mod retries;
mod secrets;
mod server;
mod wire;
