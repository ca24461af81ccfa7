//! Proxies, certificates and the TLS provider belong to a whole process, so each request is made
//! in a process of its own.

use std::net::{Ipv4Addr, SocketAddr};

use conatus_http::{Route, root_cause};
use rustls::crypto::CryptoProvider;
use tokio::process::Command;
use url::Url;

const CERTIFICATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/loopback.pem");

/// Asserts that a request for `url`, made with `variables`, ends in a way that contains `expected`.
///
/// The system's only certificate is that of the tests, unless `SSL_CERT_FILE` is among them.
pub(crate) async fn expect(url: &str, variables: &[(&str, &str)], expected: &str) {
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "child::requests"])
        .env_clear()
        .env("SSL_CERT_FILE", CERTIFICATE)
        .env("URL", url)
        .env("EXPECTED", expected)
        .envs(variables.iter().copied())
        .output()
        .await
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(report.contains("1 passed"), "{report}");
}

#[tokio::test]
#[ignore = "the other tests run it, as a child process"]
async fn requests() {
    let url = std::env::var("URL").unwrap().parse().unwrap();
    let expected = std::env::var("EXPECTED").unwrap();
    let variation = std::env::var("VARIATION").unwrap_or_default();

    let mut route = Route::to(&url);
    match variation.as_str() {
        "no proxy" => route = route.without_proxy(),
        "no http2" => route = route.without_http2(),
        "own provider" => {
            // An earlier client must not fix the provider of later ones.
            assert!(route.client().is_ok());
            let mut provider = crate::servers::ring();
            provider.cipher_suites.clear();
            provider.install_default().unwrap();
        }
        _ => {}
    }
    let outcome = outcome(route, &url).await;
    assert!(outcome.contains(&expected), "{outcome}");
    assert_eq!(
        CryptoProvider::get_default().is_some(),
        variation == "own provider"
    );
}

async fn outcome(route: Route<'_>, url: &Url) -> String {
    let builder = match route.client() {
        Ok(builder) => builder,
        Err(error) => return format!("no client: {error}"),
    };
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let client = builder.resolve("server.test", loopback).build().unwrap();
    let response = client.get(url.clone()).send().await;
    match response.and_then(reqwest::Response::error_for_status) {
        Ok(response) => {
            let head = format!("{:?} {}", response.version(), response.status().as_u16());
            format!("{head} {}", response.text().await.unwrap())
        }
        Err(error) => format!("failed: {}", root_cause(&error)),
    }
}
