//! Where a worker takes Restate's calls, over HTTP/2.
//!
//! The SDK's own server would want a signature on `/health` too, which a balancer cannot give.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use conatus_core::Cancel;
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use restate_sdk::endpoint::Endpoint;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// How long the calls under way may take once the worker has drained. Restate repeats any that are
/// cut off.
const GRACE: Duration = Duration::from_secs(1);

/// Dropping it ends every connection.
pub(crate) struct Listener {
    closing: Cancel,
    task: JoinSet<()>,
}

impl Listener {
    pub(crate) async fn bind(address: SocketAddr, endpoint: Endpoint) -> std::io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        let closing = Cancel::new();
        let mut task = JoinSet::new();
        task.spawn(accept(socket, endpoint, closing.clone()));
        Ok(Self { closing, task })
    }

    pub(crate) async fn close(mut self) {
        self.closing.cancel();
        tokio::time::timeout(GRACE, self.task.join_next())
            .await
            .ok();
        self.task.shutdown().await;
    }
}

async fn accept(socket: TcpListener, endpoint: Endpoint, closing: Cancel) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => { connections.spawn(serve(stream, endpoint.clone(), closing.clone())); }
                Err(error) => {
                    tracing::warn!(%error, "a call from Restate was not accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            _ = closing.cancelled() => break,
        }
    }
    // New connections are refused while those that are open finish.
    drop(socket);
    while connections.join_next().await.is_some() {}
}

async fn serve(stream: TcpStream, endpoint: Endpoint, closing: Cancel) {
    stream.set_nodelay(true).ok();
    let respond = service_fn(move |request: Request<Incoming>| {
        // The SDK cannot take a path of fewer than two segments that it does not know.
        let path = request.uri().path();
        let mut empty = Response::new(Either::Left(Empty::new()));
        let response = if path.starts_with("/invoke/") || path == "/discover" {
            endpoint.handle(request).map(Either::Right)
        } else {
            *empty.status_mut() = if path == "/health" {
                hyper::StatusCode::OK
            } else {
                hyper::StatusCode::NOT_FOUND
            };
            empty
        };
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut connection = std::pin::pin!(
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), respond)
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}
