//! Servers and proxies on loopback, each for one connection.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::header::{LOCATION, PROXY_AUTHORIZATION};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

const PEM: &[u8] = include_bytes!("../loopback.pem");

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[allow(deprecated, reason = "it is the provider that the crate builds")]
pub(crate) fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The port of a server that answers with a request's target and its credentials for a proxy.
///
/// It redirects the path `/moved`, and refuses `/refused`.
pub(crate) async fn echo(scheme: &'static str) -> u16 {
    let (listener, port) = listen().await;
    tokio::spawn(async move {
        let (socket, is_http2) = accept(scheme, listener).await?;
        let socket = TokioIo::new(socket);
        let service = service_fn(answer);
        if is_http2 {
            let server = http2::Builder::new(TokioExecutor::new());
            server.serve_connection(socket, service).await.ok()
        } else {
            let server = http1::Builder::new();
            server.serve_connection(socket, service).await.ok()
        }
    });
    port
}

async fn answer<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    let credentials = match request.headers().get(PROXY_AUTHORIZATION) {
        Some(value) => value.to_str().unwrap(),
        None => "none",
    };
    let response = match request.uri().path() {
        "/moved" => Response::builder().status(307).header(LOCATION, "/chat"),
        "/refused" => Response::builder().status(403),
        _ => Response::builder(),
    };
    let body = format!("{} {credentials}", request.uri());
    Ok(response.body(body).unwrap())
}

/// The port of a proxy that opens a tunnel to `server_port`, and the head of the request for it.
pub(crate) async fn tunnel(scheme: &'static str, server_port: u16) -> (u16, JoinHandle<String>) {
    let (listener, port) = listen().await;
    let head = tokio::spawn(async move {
        let (socket, is_http2) = accept(scheme, listener).await.unwrap();
        assert!(!is_http2);
        let mut socket = BufReader::new(socket);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
        }
        let mut server = TcpStream::connect(("127.0.0.1", server_port))
            .await
            .unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut socket, &mut server).await });
        head
    });
    (port, head)
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// One connection, and whether it has agreed on HTTP/2. There is none if the handshake fails.
async fn accept(scheme: &str, listener: TcpListener) -> Option<(Box<dyn Socket>, bool)> {
    let (socket, _) = listener.accept().await.unwrap();
    if scheme == "http" {
        return Some((Box::new(socket), false));
    }
    let certificate = CertificateDer::from_pem_slice(PEM).unwrap();
    let key = PrivateKeyDer::from_pem_slice(PEM).unwrap();
    let mut tls = ServerConfig::builder_with_provider(Arc::new(ring()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let socket = TlsAcceptor::from(Arc::new(tls)).accept(socket).await.ok()?;
    let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
    Some((Box::new(socket), is_http2))
}
