//! The providers, against servers on loopback.
