//! The configurations of TLS that clients are given.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ConfigBuilder, Error, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;

#[allow(
    deprecated,
    reason = "ring builds quickly with only a C compiler, and a program can install another provider"
)]
static RING: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// Clones share the certificates, so they are loaded once however many clients there are.
static TRUSTING_THE_SYSTEM: Mutex<Option<ClientConfig>> = Mutex::new(None);

pub(crate) fn trusting_the_system() -> Result<ClientConfig, Error> {
    let mut kept = TRUSTING_THE_SYSTEM.lock();
    // The program may have installed its provider since the last client was made.
    if let Some(config) = &*kept
        && Arc::ptr_eq(config.crypto_provider(), provider())
    {
        return Ok(config.clone());
    }
    let config = builder()?.with_platform_verifier()?.with_no_client_auth();
    *kept = Some(config.clone());
    Ok(config)
}

/// For plain HTTP. Without a configuration, reqwest would demand an installed provider.
pub(crate) fn trusting_nobody() -> Result<ClientConfig, Error> {
    Ok(builder()?
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth())
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(provider().clone()).with_safe_default_protocol_versions()
}

fn provider() -> &'static Arc<CryptoProvider> {
    CryptoProvider::get_default().unwrap_or_else(|| &RING)
}
