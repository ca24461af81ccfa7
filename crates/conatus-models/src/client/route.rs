//! Making one connection: TCP, then a proxy if there is one, then TLS.

use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use conatus_core::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use rustls::ClientConfig;
use tower_service::Service;

use super::is_secure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A model can be silent for minutes, and a router on the way forgets a silent connection.
const KEEPALIVE: Duration = Duration::from_secs(15);

type BoxError = Box<dyn Error + Send + Sync>;
type Dialer = HttpsConnector<HttpConnector>;

/// The pool clones this for every request.
#[derive(Clone)]
pub(super) struct Connector(Arc<Route>);

enum Route {
    Direct(Dialer),
    /// Plain requests are handed to the proxy at this address.
    Forwarded(Dialer, Uri),
    Tunnelled(HttpsConnector<Tunnel<Dialer>>),
}

impl Connector {
    pub(super) fn new(server: &Uri, proxy: Option<&Intercept>, tls: ClientConfig) -> Self {
        // Only the server is offered HTTP/2, since a proxy is spoken to in HTTP/1.1.
        let mut to_server = tls.clone();
        to_server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Self(Arc::new(match proxy {
            None => Route::Direct((tcp(), to_server).into()),
            Some(proxy) if is_secure(server) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), (tcp(), tls).into());
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                Route::Tunnelled((tunnel, to_server).into())
            }
            Some(proxy) => Route::Forwarded((tcp(), tls).into(), proxy.uri().clone()),
        }))
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // This one is shared out among a name's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
    tcp
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    /// The connectors inside are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        match &*self.0 {
            Route::Direct(dialer) => Stream::open(dialer.clone().call(server), false),
            Route::Forwarded(dialer, proxy) => {
                Stream::open(dialer.clone().call(proxy.clone()), true)
            }
            Route::Tunnelled(tunnel) => Stream::open(tunnel.clone().call(server), false),
        }
    }
}

/// A connection by any route.
pub(super) struct Stream {
    io: Box<dyn Io>,
    is_forwarded: bool,
}

trait Io: Read + Write + Connection + Send + Unpin + 'static {}

impl<T: Read + Write + Connection + Send + Unpin + 'static> Io for T {}

impl Stream {
    fn open<T: Io>(
        connecting: BoxFuture<'static, Result<T, BoxError>>,
        is_forwarded: bool,
    ) -> BoxFuture<'static, Result<Self, BoxError>> {
        Box::pin(async move {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
            let io = connected.map_err(|_| format!("timed out after {CONNECT_TIMEOUT:?}"))??;
            Ok(Self {
                io: Box::new(io),
                is_forwarded,
            })
        })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        // Made anew, because the socket's own would have its addresses copied into every response.
        let connected = Connected::new().proxy(self.is_forwarded);
        if self.io.connected().is_negotiated_h2() {
            connected.negotiated_h2()
        } else {
            connected
        }
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_read(cx, into)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_shutdown(cx)
    }
}
