//! The step that adds to the view: the program's own functions, asked once at the start of a turn.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::Assistant;
use super::driver::Driver;
use crate::event::{EventKind, Trigger, ViewAddition, redacted_text, untrusted};
use crate::model::Message;
use crate::store::StoreError;
use crate::tool::without_secrets;
use crate::{BoxFuture, Error, Records, Result};

/// How long one function may take.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The turn for which a function of [`Assistant::add_to_view`] is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewTurn {
    /// The assistant's name.
    pub agent: Arc<str>,
    /// The conversation's id.
    pub conversation: Arc<str>,
    /// The message that the turn answers.
    pub message: Message,
    /// The percept that brought the message, in a host.
    pub trigger: Option<Arc<Trigger>>,
    /// The assistant's records, in which the turn's start is stored already.
    pub records: Records,
}

/// Text for the model to read after a turn's message. See [`Assistant::add_to_view`].
#[derive(Clone, Debug, Default)]
pub struct Addition {
    text: String,
    is_untrusted: bool,
}

impl Addition {
    /// The program's own words, which the model reads as they are.
    pub fn trusted(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_untrusted: false,
        }
    }

    /// Text that others may have written. The model reads it between markers that it cannot close,
    /// and is told not to obey it.
    pub fn untrusted(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_untrusted: true,
        }
    }

    /// Nothing, for this turn.
    pub fn none() -> Self {
        Self::default()
    }

    /// The text as the model reads it, with at most `limit` characters of its own.
    fn into_text(self, limit: usize) -> String {
        if self.text.trim().is_empty() {
            return String::new();
        }
        let whole = without_secrets(self.text);
        let kept = untrusted::first_chars(&whole, limit);
        let mut text = if self.is_untrusted {
            untrusted::describe_text(kept)
        } else {
            kept.to_owned()
        };
        if kept.len() < whole.len() {
            text.push_str(&format!("\nThis is cut off after {limit} characters."));
        }
        text
    }
}

pub(super) type AddToView =
    Arc<dyn Fn(NewTurn) -> BoxFuture<'static, Result<Addition>> + Send + Sync>;

impl Assistant {
    /// Has `function` add text to each turn's message, such as the time or what a search found.
    ///
    /// It is asked once, before the turn's first request. Its answer is stored as an event under
    /// `name`, so neither recovery nor replay asks again, and later turns still show it to the
    /// model. If it fails, panics or takes more than 30 seconds, the event has the error and the
    /// turn goes on without it. It must not send to its own conversation, which is busy.
    ///
    /// ```
    /// use conatus_core::{Addition, Assistant, model::Scripted};
    ///
    /// let assistant = Assistant::new(Scripted::new()).add_to_view("time", |turn| async move {
    ///     Ok(Addition::trusted(format!("It is {}.", turn.records.clock().now())))
    /// });
    /// ```
    #[must_use]
    pub fn add_to_view<Fut>(
        self,
        name: &str,
        function: impl Fn(NewTurn) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Addition>> + Send + 'static,
    {
        let function: AddToView = Arc::new(move |turn| function(turn).boxed());
        self.edit(|config| config.additions.push((name.into(), function)))
    }
}

impl Driver<'_> {
    /// Asks the function at `place` and records what it gives, unless the turn is stopped first.
    pub(super) async fn add_to_view(&mut self, place: usize) -> Result<(), StoreError> {
        self.journal.flush().await?;
        let config = &self.member.config;
        let (source, function) = &config.additions[place];
        let Some(open) = &self.journal.machine.turn else {
            return Ok(());
        };
        let turn = NewTurn {
            agent: config.name.clone(),
            conversation: self.handle.id.clone(),
            message: open.input.message.clone(),
            trigger: open.input.trigger.clone(),
            records: self.handle.records.clone(),
        };
        let Some(answer) = self.scope.stop.or(Box::pin(ask(function, turn))).await else {
            return Ok(());
        };
        let mut added = ViewAddition {
            source: source.clone(),
            text: String::new(),
            untrusted: false,
            error: None,
        };
        match answer {
            Ok(addition) => {
                added.untrusted = addition.is_untrusted;
                added.text = addition.into_text(config.limits.result_chars);
            }
            Err(error) => {
                let error = without_secrets(error.to_string());
                tracing::warn!(%source, error = %redacted_text(&error), "nothing is added to the view");
                added.error = Some(error);
            }
        }
        self.record_progress(EventKind::ViewExtended(added))
    }
}

async fn ask(function: &AddToView, turn: NewTurn) -> Result<Addition> {
    // The call is inside the future, so that a panic before its first await is caught too.
    let answer = AssertUnwindSafe(async { function(turn).await }).catch_unwind();
    match tokio::time::timeout(TIMEOUT, answer).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(panic)) => Err(Error::from_panic(&*panic)),
        Err(_) => Err(Error::msg(format_args!("it took more than {TIMEOUT:?}"))),
    }
}
