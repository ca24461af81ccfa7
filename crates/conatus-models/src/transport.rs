//! One HTTP exchange: posts a body, and feeds the response to a codec as it arrives.

use std::error::Error;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, Response, Uri};
use http_body_util::BodyExt;
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use crate::client::Client;
use crate::codec::{Codec, Draft};
use crate::failure::{Failure, Kind};
use crate::url::Url;

/// Stands for a limit that is too long to add to the time.
const FOREVER: Duration = Duration::from_hours(24 * 365 * 30);

/// How long to wait for the body to end after the reply has, so that the connection can be used
/// again.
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
    pub(crate) origin: String,
    plain_address: Uri,
    stream_address: Uri,
    pub(crate) limits: Limits,
}

impl Transport {
    /// Both addresses are on one server.
    pub(crate) fn new(url: Url, stream_url: Url, limits: Limits) -> Result<Self, Box<dyn Error>> {
        let plain_address = url.to_uri()?;
        let stream_address = stream_url.to_uri()?;
        let client = Client::new(&plain_address, url.is_loopback())?;
        Ok(Self {
            client,
            origin: url.origin(),
            plain_address,
            stream_address,
            limits,
        })
    }

    pub(crate) async fn exchange(
        &self,
        headers: HeaderMap,
        body: Bytes,
        began: Instant,
        codec: &dyn Codec,
        draft: &mut Draft<'_, '_>,
    ) -> Result<(), Failure> {
        let address = if draft.is_streamed() {
            &self.stream_address
        } else {
            &self.plain_address
        };
        let timer = pin!(sleep_until(began));
        let mut watch = Watch {
            limits: &self.limits,
            began,
            timer,
        };
        let response = watch
            .wait(self.client.post(address.clone(), headers, body))
            .await??;
        let mut incoming = Incoming {
            response,
            watch,
            received: 0,
        };
        if !incoming.response.status().is_success() {
            return Err(incoming.refusal(&self.origin).await);
        }
        let content_type = incoming.response.headers().get(CONTENT_TYPE);
        let content_type = content_type
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        let is_no_stream =
            content_type.starts_with("application/json") || content_type.starts_with("text/html");
        match (draft.is_streamed(), codec.streams_lines()) {
            (true, true) => incoming.lines(codec, draft).await,
            (true, false) if !is_no_stream => incoming.events(codec, draft).await,
            _ => codec.read_whole(&incoming.whole(usize::MAX).await?, draft),
        }
    }
}

/// Holds an exchange to its time limits. Moving one timer costs less than setting one for each
/// piece of a stream.
struct Watch<'a> {
    limits: &'a Limits,
    began: Instant,
    timer: Pin<&'a mut Sleep>,
}

impl Watch<'_> {
    fn wait<T>(
        &mut self,
        mut work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Result<T, Failure>> {
        let Limits { idle, total, .. } = *self.limits;
        let mut time_left = None;
        poll_fn(move |cx| {
            if let Poll::Ready(done) = Pin::new(&mut work).poll(cx) {
                return Poll::Ready(Ok(done));
            }
            let left = *time_left.get_or_insert_with(|| {
                let now = Instant::now();
                let left = total.saturating_sub(now - self.began);
                self.timer.as_mut().reset(now + idle.min(left).min(FOREVER));
                left
            });
            self.timer.as_mut().poll(cx).map(|()| match left <= idle {
                true => Err(Failure::passing(format!("timed out after {total:?}"))),
                false => Err(Failure::passing(format!(
                    "timed out: the server sent nothing for {idle:?}"
                ))),
            })
        })
    }
}

struct Incoming<'a> {
    response: Response<hyper::body::Incoming>,
    watch: Watch<'a>,
    received: usize,
}

impl Incoming<'_> {
    async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        // A frame that is not data holds the trailers, which come last.
        let frame = self
            .watch
            .wait(self.response.body_mut().frame())
            .await?
            .transpose()?;
        let chunk = frame.and_then(|frame| frame.into_data().ok());
        self.received += chunk.as_ref().map_or(0, Bytes::len);
        if self.received > self.watch.limits.reply_bytes {
            return Err(self.too_large());
        }
        Ok(chunk)
    }

    fn too_large(&self) -> Failure {
        Failure::lasting(format!(
            "the reply is larger than the limit of {} bytes",
            self.watch.limits.reply_bytes
        ))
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

    async fn refusal(&mut self, origin: &str) -> Failure {
        let status = self.response.status();
        let location = self
            .response
            .headers()
            .get(LOCATION)
            .filter(|_| status.is_redirection());
        let resolve = |location: &str| {
            Url::parse(&if location.starts_with('/') {
                format!("{origin}{location}")
            } else {
                location.into()
            })
        };
        if let Some(target) = location.and_then(|location| resolve(location.to_str().ok()?)) {
            let origin = target.origin();
            let path = target.path;
            let message =
                format!("redirected to {origin}{path}: if you trust it, change the base URL");
            return Failure::new(Kind::Unusable, message);
        }
        let body = self.whole(LARGEST_ERROR).await.unwrap_or_default();
        Failure::refused(status, self.response.headers(), &body)
    }

    async fn events(
        &mut self,
        codec: &dyn Codec,
        draft: &mut Draft<'_, '_>,
    ) -> Result<(), Failure> {
        let mut decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
        loop {
            let chunk = self.chunk().await?;
            let ended = chunk.is_none();
            // Some servers leave out the blank line after their last event.
            let mut chunk = chunk.unwrap_or(Bytes::from_static(b"\n\n"));
            while let Some(event) = decoder.next(&mut chunk) {
                let SseEvent::Message(event) = event.map_err(|_| self.too_large())? else {
                    continue;
                };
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
        if line.trim_ascii().is_empty() {
            Ok(())
        } else {
            codec.read_event(&line, draft)
        }
    }

    async fn linger(&mut self) {
        let _ = timeout(LINGER, async {
            while let Ok(Some(_)) = self.chunk().await {}
        })
        .await;
    }
}
