//! The providers, through their public API and servers on loopback.

mod configuration;
mod live;
mod overflow;
mod replies;
mod requests;
mod retries;
mod secrets;
mod server;
mod wire;
