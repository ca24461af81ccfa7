//! The server as its clients see it, over real connections on loopback.

mod access;
mod approvals;
mod completions;
mod conversations;
mod limits;
mod metrics;
mod operating;
mod site;
mod streams;
