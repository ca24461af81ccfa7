//! The on-call example does its job.
