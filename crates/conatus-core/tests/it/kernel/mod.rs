//! The kernel, its engines and its host, in simulated time.

mod agents;
mod engines;
mod hosts;
mod mailboxes;
mod outcomes;
mod puppet;
mod random;
mod scheduling;
mod sends;
mod snapshots;
