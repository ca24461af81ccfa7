//! One HTTP exchange: posts a body, and feeds the response to a codec as it arrives.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Client, Method, Response, Url, redirect};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, timeout};

use crate::codec::{Codec, Draft};
use crate::endpoint;
use crate::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to wait for the body to end after the reply has, so that the connection can be used again.
const LINGER: Duration = Duration::from_millis(250);

const LARGEST_ERROR: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) idle: Duration,
    pub(crate) total: Duration,
    pub(crate) reply_bytes: usize,
}

pub(crate) struct Transport {
    pub(crate) client: Client,
    pub(crate) plain_url: Url,
    pub(crate) stream_url: Url,
    pub(crate) limits: Limits,
}

/// A client for one server. It follows no redirect, since credentials travel in headers that would go along.
pub(crate) fn client(url: &Url) -> reqwest::Result<Client> {
    // This fails only if the program has already chosen a provider, which then serves us too.
    #[allow(deprecated, reason = "ring builds with only a C compiler; a program can install another provider first")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    if url.scheme() == "http" {
        // Loading the system's certificates is slow, and a small container has none.
        client = client.tls_certs_only([]);
    }
    if endpoint::is_loopback(url) {
        client = client.no_proxy();
    }
    client.build()
}

impl Transport {
    pub(crate) async fn exchange(
        &self,
        headers: HeaderMap,
        body: Bytes,
        began: Instant,
        codec: &dyn Codec,
        draft: &mut Draft<'_, '_>,
    ) -> Result<(), Failure> {
        let url = if draft.is_streamed() { &self.stream_url } else { &self.plain_url };
        let mut request = reqwest::Request::new(Method::POST, url.clone());
        *request.headers_mut() = headers;
        *request.body_mut() = Some(body.into());
        let response = self.limits.wait(began, self.client.execute(request)).await?;
        let mut incoming = Incoming { response, limits: &self.limits, began, received: 0 };
        if !incoming.response.status().is_success() {
            return Err(incoming.refusal().await);
        }
        let content_type = incoming.response.headers().get(CONTENT_TYPE);
        let content_type = content_type.and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let is_no_stream = content_type.starts_with("application/json") || content_type.starts_with("text/html");
        match (draft.is_streamed(), codec.streams_lines()) {
            (true, true) => incoming.lines(codec, draft).await,
            (true, false) if !is_no_stream => incoming.events(codec, draft).await,
            _ => codec.read_whole(&incoming.whole(usize::MAX).await?, draft),
        }
    }
}

impl Limits {
    async fn wait<T>(&self, began: Instant, work: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
        let left = self.total.saturating_sub(began.elapsed());
        match timeout(self.idle.min(left), work).await {
            Ok(done) => Ok(done?),
            Err(_) if left <= self.idle => Err(Failure::passing(format!("timed out after {:?}", self.total))),
            Err(_) => Err(Failure::passing(format!("timed out: the server sent nothing for {:?}", self.idle))),
        }
    }
}

struct Incoming<'a> {
    response: Response,
    limits: &'a Limits,
    began: Instant,
    received: usize,
}

impl Incoming<'_> {
    async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let chunk = self.limits.wait(self.began, self.response.chunk()).await?;
        self.received += chunk.as_ref().map_or(0, Bytes::len);
        if self.received > self.limits.reply_bytes {
            return Err(self.too_large());
        }
        Ok(chunk)
    }

    fn too_large(&self) -> Failure {
        Failure::lasting(format!("the reply is larger than the limit of {} bytes", self.limits.reply_bytes))
    }

    /// The body, or as much of it as it takes to pass `enough` bytes.
    async fn whole(&mut self, enough: usize) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while body.len() < enough
            && let Some(chunk) = self.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    async fn refusal(&mut self) -> Failure {
        let status = self.response.status();
        let location = self.response.headers().get(LOCATION).filter(|_| status.is_redirection());
        if let Some(target) = location.and_then(|location| self.response.url().join(location.to_str().ok()?).ok()) {
            let (origin, path) = (target.origin().ascii_serialization(), target.path());
            return Failure::lasting(format!("redirected to {origin}{path}: if you trust it, change the base URL"));
        }
        let body = self.whole(LARGEST_ERROR).await.unwrap_or_default();
        Failure::refused(status, self.response.headers(), &body)
    }

    async fn events(&mut self, codec: &dyn Codec, draft: &mut Draft<'_, '_>) -> Result<(), Failure> {
        let mut decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        loop {
            let chunk = self.chunk().await?;
            let ended = chunk.is_none();
            // Some servers leave out the blank line after their last event.
            let mut chunk = chunk.unwrap_or(Bytes::from_static(b"\n\n"));
            while let Some(event) = decoder.next(&mut chunk) {
                let SseEvent::Message(event) = event.map_err(|_| self.too_large())? else { continue };
                match event.data.trim() {
                    "[DONE]" => draft.closed = true,
                    torn if "[DONE]".starts_with(torn) => {}
                    data => codec.read_event(data.as_bytes(), draft)?,
                }
                if draft.closed {
                    self.linger().await;
                    return Ok(());
                }
            }
            if ended {
                return Ok(());
            }
        }
    }

    async fn lines(&mut self, codec: &dyn Codec, draft: &mut Draft<'_, '_>) -> Result<(), Failure> {
        let mut line = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") && !line.trim_ascii().is_empty() {
                    codec.read_event(&line, draft)?;
                    line.clear();
                }
                if draft.closed {
                    self.linger().await;
                    return Ok(());
                }
            }
        }
        if line.trim_ascii().is_empty() { Ok(()) } else { codec.read_event(&line, draft) }
    }

    async fn linger(&mut self) {
        let _ = timeout(LINGER, async { while let Ok(Some(_)) = self.chunk().await {} }).await;
    }
}
