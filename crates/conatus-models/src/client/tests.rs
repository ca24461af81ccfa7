//! Each route, to servers and proxies on loopback. The public API never sends loopback through a
//! proxy.

use std::convert::Infallible;

use http::{Response, Version};
use http_body_util::BodyExt;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::failure::{Failure, Kind};

const PEM: &[u8] = include_bytes!("../../tests/loopback.pem");
const USER_AND_PASSWORD: &str = "Basic dXNlcjpwYXNz";

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Listens for one connection, and hands it over with whether it has agreed on HTTP/2.
async fn listen<F: Future<Output: Send> + Send>(
    scheme: &'static str,
    serve: impl FnOnce(Box<dyn Socket>, bool) -> F + Send + 'static,
) -> (Uri, JoinHandle<F::Output>)
where
    F::Output: 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("{scheme}://{}/chat", listener.local_addr().unwrap())
        .parse()
        .unwrap();
    let serving = tokio::spawn(async move {
        let (socket, _) = listener.accept().await.unwrap();
        if scheme == "http" {
            return serve(Box::new(socket), false).await;
        }
        let certificate = CertificateDer::from_pem_slice(PEM);
        let key = PrivateKeyDer::from_pem_slice(PEM);
        let tls = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut tls = tls
            .with_no_client_auth()
            .with_single_cert(vec![certificate.unwrap()], key.unwrap())
            .unwrap();
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let Ok(socket) = TlsAcceptor::from(Arc::new(tls)).accept(socket).await else {
            return std::future::pending().await;
        };
        let is_h2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
        serve(Box::new(socket), is_h2).await
    });
    (address, serving)
}

/// Answers each request with its address and with the credentials that it has for a proxy.
async fn echo(socket: Box<dyn Socket>, is_h2: bool) {
    let service = service_fn(|request: Request<_>| async move {
        let credentials = request
            .headers()
            .get(PROXY_AUTHORIZATION)
            .map_or("none", |value| value.to_str().unwrap());
        Ok::<_, Infallible>(Response::new(format!("{} {credentials}", request.uri())))
    });
    match is_h2 {
        true => http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(socket), service)
            .await
            .ok(),
        false => http1::Builder::new()
            .serve_connection(TokioIo::new(socket), service)
            .await
            .ok(),
    };
}

/// Opens the tunnel that it is asked for, and gives the head of that request.
async fn tunnel(socket: Box<dyn Socket>, is_h2: bool) -> String {
    assert!(!is_h2);
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
    }
    let mut server = TcpStream::connect(head.split(' ').nth(1).unwrap())
        .await
        .unwrap();
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    tokio::spawn(async move { copy_bidirectional(&mut socket, &mut server).await });
    head
}

fn client(server: &Uri, proxy: Option<&Uri>) -> Client {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(PEM).unwrap())
        .unwrap();
    let tls = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .unwrap();
    let proxy = proxy.map(|proxy| {
        let with_credentials = proxy.to_string().replace("://", "://user:pass@");
        Matcher::builder()
            .all(with_credentials)
            .build_strict()
            .unwrap()
            .intercept(server)
            .unwrap()
    });
    Client::with(
        server,
        proxy.as_ref(),
        tls.with_root_certificates(roots).with_no_client_auth(),
    )
}

async fn post(client: &Client, server: &Uri) -> Result<(Version, String), Failure> {
    let (head, body) = client
        .post(server.clone(), client.headers.clone(), "{}".into())
        .await?
        .into_parts();
    Ok((
        head.version,
        String::from_utf8(body.collect().await?.to_bytes().into()).unwrap(),
    ))
}

#[tokio::test]
async fn a_secure_server_is_spoken_to_in_http2_on_one_connection() {
    let (server, _) = listen("https", echo).await;
    let client = client(&server, None);
    for _ in 0..3 {
        assert_eq!(
            post(&client, &server).await.unwrap(),
            (Version::HTTP_2, format!("{server} none"))
        );
    }
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let (server, _) = listen("https", echo).await;
    let server = server
        .to_string()
        .replace("127.0.0.1", "localhost")
        .parse()
        .unwrap();
    let failure = post(&client(&server, None), &server).await.unwrap_err();
    assert!(failure.kind == Kind::Unreachable, "{failure:?}");
    assert!(
        failure.message.contains("not valid for name"),
        "{failure:?}"
    );
}

#[tokio::test]
async fn a_certificate_that_the_system_does_not_trust_is_refused() {
    let (server, _) = listen("https", echo).await;
    let failure = post(&Client::new(&server, true).unwrap(), &server)
        .await
        .unwrap_err();
    assert!(failure.kind == Kind::Unreachable, "{failure:?}");
    assert!(failure.message.contains("certificate"), "{failure:?}");
}

#[tokio::test]
async fn a_plain_request_is_handed_to_the_proxy_with_its_whole_address() {
    for scheme in ["http", "https"] {
        let (server, _) = listen("http", echo).await;
        let (proxy, _) = listen(scheme, echo).await;
        let answer = post(&client(&server, Some(&proxy)), &server).await.unwrap();
        assert_eq!(
            answer,
            (Version::HTTP_11, format!("{server} {USER_AND_PASSWORD}"))
        );
    }
}

#[tokio::test]
async fn a_secure_request_is_tunnelled_and_only_the_proxy_gets_its_credentials() {
    for scheme in ["http", "https"] {
        let (server, _) = listen("https", echo).await;
        let (proxy, asked) = listen(scheme, tunnel).await;
        let answer = post(&client(&server, Some(&proxy)), &server).await.unwrap();
        assert_eq!(answer, (Version::HTTP_2, format!("{server} none")));
        let head = asked.await.unwrap();
        assert!(
            head.starts_with(&format!("CONNECT {} ", server.authority().unwrap())),
            "{head}"
        );
        assert!(head.contains(USER_AND_PASSWORD), "{head}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_never_ends_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("https://{}", listener.local_addr().unwrap())
        .parse()
        .unwrap();
    let began = tokio::time::Instant::now();
    let failure = post(&client(&server, None), &server).await.unwrap_err();
    assert_eq!(failure.kind, Kind::Unreachable);
    assert_eq!(began.elapsed().as_secs(), 10);
}
