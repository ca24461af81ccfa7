//! A pool of connections to one server, direct or through a proxy.
//!
//! This is hyper's client and not reqwest, whose layers for redirects and retries copy each request
//! and parse its address again even when they are turned off.

mod route;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::Scheme;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::{self, ResponseFuture};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use self::route::Connector;

/// It follows no redirect, since credentials travel in headers that would go along.
pub(crate) struct Client {
    pool: legacy::Client<Connector, Full<Bytes>>,
    /// The headers that its route needs on each request.
    pub(crate) headers: HeaderMap,
}

impl Client {
    /// A client that trusts the system's certificates and, unless the server `is_local`, the
    /// environment's proxy.
    pub(crate) fn new(server: &Uri, is_local: bool) -> Result<Self, rustls::Error> {
        let proxy = if is_local {
            None
        } else {
            Matcher::from_env().intercept(server)
        };
        let tls = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?;
        let tls = if is_secure(server) || proxy.as_ref().is_some_and(|proxy| is_secure(proxy.uri()))
        {
            tls.with_platform_verifier()?
        } else {
            // Loading the system's certificates is slow, and a small container has none.
            tls.with_root_certificates(RootCertStore::empty())
        };
        Ok(Self::with(
            server,
            proxy.as_ref(),
            tls.with_no_client_auth(),
        ))
    }

    fn with(server: &Uri, proxy: Option<&Intercept>, tls: ClientConfig) -> Self {
        let mut pool = legacy::Client::builder(TokioExecutor::new());
        pool.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
        let mut headers = HeaderMap::new();
        if !is_secure(server) {
            // The pool would write `Host` anew for each request. Over TLS it must, since HTTP/2 has
            // no such header.
            let host = server
                .authority()
                .and_then(|host| HeaderValue::from_str(host.as_str()).ok());
            headers.extend(host.map(|host| (HOST, host)));
            headers.extend(
                proxy
                    .and_then(Intercept::basic_auth)
                    .map(|basic| (PROXY_AUTHORIZATION, basic.clone())),
            );
        }
        Self {
            pool: pool.build(Connector::new(server, proxy, tls)),
            headers,
        }
    }

    pub(crate) fn post(&self, address: Uri, headers: HeaderMap, body: Bytes) -> ResponseFuture {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = address;
        *request.headers_mut() = headers;
        self.pool.request(request)
    }
}

/// The program's provider if it has installed one.
fn cryptography() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring builds with only a C compiler; a program can install another provider first"
    )]
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

fn is_secure(address: &Uri) -> bool {
    address.scheme() == Some(&Scheme::HTTPS)
}
