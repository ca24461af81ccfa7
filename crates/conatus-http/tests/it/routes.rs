//! TLS, proxies and redirects. The name `server.test` stands for a server that is not on loopback.

use crate::child::expect;
use crate::servers::{echo, tunnel};

const USER_AND_PASSWORD: &str = "Basic dXNlcjpwYXNz";
const NO_CERTIFICATES: (&str, &str) = ("SSL_CERT_FILE", "/dev/null");

#[tokio::test]
async fn a_secure_server_is_offered_http2_unless_that_is_turned_off() {
    let url = format!("https://127.0.0.1:{}/chat", echo("https").await);
    expect(&url, &[], "HTTP/2.0 200").await;

    let url = format!("https://127.0.0.1:{}/chat", echo("https").await);
    expect(&url, &[("VARIATION", "no http2")], "HTTP/1.1 200").await;
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let url = format!("https://localhost:{}/chat", echo("https").await);
    expect(&url, &[], "not valid for name").await;
}

#[tokio::test]
async fn a_certificate_that_the_system_does_not_trust_is_refused() {
    let url = format!("https://127.0.0.1:{}/chat", echo("https").await);
    let another = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/another.pem");
    let variables = [("SSL_CERT_FILE", another)];
    expect(&url, &variables, "failed: invalid peer certificate").await;
}

#[tokio::test]
async fn only_tls_needs_the_system_to_have_certificates() {
    let url = format!("http://server.test:{}/chat", echo("http").await);
    expect(&url, &[NO_CERTIFICATES], "200 /chat").await;

    let url = format!("https://server.test:{}/chat", echo("https").await);
    expect(&url, &[NO_CERTIFICATES], "no client").await;
}

#[tokio::test]
async fn the_provider_that_the_program_installs_is_used() {
    let url = format!("https://127.0.0.1:{}/chat", echo("https").await);
    let variables = [("VARIATION", "own provider")];
    expect(&url, &variables, "no usable cipher suites").await;
}

#[tokio::test]
async fn a_plain_request_is_handed_to_the_proxy_with_its_whole_address() {
    for scheme in ["http", "https"] {
        let url = format!("http://server.test:{}/chat", echo("http").await);
        let proxy = format!("{scheme}://user:pass@127.0.0.1:{}", echo(scheme).await);
        let expected = format!("200 {url} {USER_AND_PASSWORD}");
        expect(&url, &[("HTTP_PROXY", &proxy)], &expected).await;
    }
}

#[tokio::test]
async fn a_secure_request_is_tunnelled_and_only_the_proxy_gets_its_credentials() {
    for scheme in ["http", "https"] {
        let port = echo("https").await;
        let (proxy_port, head) = tunnel(scheme, port).await;
        let url = format!("https://server.test:{port}/chat");
        let proxy = format!("{scheme}://user:pass@127.0.0.1:{proxy_port}");
        let expected = format!("HTTP/2.0 200 {url} none");
        expect(&url, &[("HTTPS_PROXY", &proxy)], &expected).await;

        let head = head.await.unwrap();
        let connect = format!("CONNECT server.test:{port} ");
        assert!(head.starts_with(&connect), "{head}");
        assert!(head.contains(USER_AND_PASSWORD), "{head}");
    }
}

#[tokio::test]
async fn loopback_and_excepted_servers_are_reached_directly() {
    for (host, exception) in [
        ("127.0.0.1", ("NO_PROXY", "")),
        ("localhost", ("NO_PROXY", "")),
        ("server.test", ("NO_PROXY", "server.test")),
        ("server.test", ("VARIATION", "no proxy")),
    ] {
        let url = format!("http://{host}:{}/chat", echo("http").await);
        let proxy = format!("http://user:pass@127.0.0.1:{}", echo("http").await);
        expect(&url, &[("ALL_PROXY", &proxy), exception], "200 /chat none").await;
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let url = format!("http://127.0.0.1:{}/moved", echo("http").await);
    expect(&url, &[], "307 /moved").await;
}

#[tokio::test]
async fn a_cause_shows_only_the_origin_of_the_url() {
    let origin = format!("http://127.0.0.1:{}", echo("http").await);
    let url = format!("{origin}/refused?key=secret");
    expect(&url, &[], &format!("(403 Forbidden) for url ({origin})")).await;
}
