//! Routes to servers and proxies on loopback.

// Other systems do not take their certificates from `SSL_CERT_FILE`.
#![cfg(target_os = "linux")]

mod child;
mod routes;
mod servers;
