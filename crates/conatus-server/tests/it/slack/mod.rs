//! The Slack app, against a mock of Slack.

mod answering;
mod approving;
mod socket;
mod upgrading;
mod workspace;
