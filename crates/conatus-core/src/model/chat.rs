//! Steps by hand: the caller owns the messages and runs the tools.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::direct::Asker;
use super::{
    AnswerForm, Delta, Finish, Message, Mismatch, Model, ModelError, OnDelta, Reply, Request,
    Settings, ToolSpec, Usage,
};

/// A list of messages, some declared tools and a model. It runs no tool.
///
/// A reply that was cut off is an error. A method that fails, or whose future is dropped, leaves
/// the messages as they were.
///
/// ```
/// use conatus_core::model::{Chat, Message, Scripted, ToolSpec};
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut chat = Chat::new(Scripted::new().calls("time", json!({})).says("It is noon."));
/// chat.tools.push(ToolSpec::new("time", "Tells the time.", json!({"type": "object"})));
///
/// let reply = chat.send("What time is it?").await?;
/// for call in reply.message.tool_calls() {
///     chat.messages.push(Message::tool_result(call, "12:00"));
/// }
/// assert_eq!(chat.prompt().await?.message.text(), "It is noon.");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Chat {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// The tools that the model may ask for.
    pub tools: Vec<ToolSpec>,
    /// How the model should answer.
    pub settings: Settings,
    /// How often [`extract`](Self::extract) asks again after a reply of the wrong form. It starts
    /// at 2.
    pub re_asks: u32,
    link: Link,
}

/// The model, and what its replies so far have taken and shown.
#[derive(Clone)]
struct Link {
    model: Arc<dyn Model>,
    asker: Asker,
    usage: Usage,
}

/// A step gave no whole reply.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChatError {
    /// The model gave no reply.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The reply was cut off. This is what there was of it.
    #[error("the reply was cut off by {}", cutter(.0))]
    CutOff(Reply),
    /// The model did not give the type that was asked for, even when asked again.
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

fn cutter(reply: &Reply) -> &'static str {
    if reply.finish == Finish::Length {
        "the output cap"
    } else {
        "the provider's content filter"
    }
}

impl Chat {
    /// A chat with no messages yet.
    pub fn new(model: impl Model) -> Self {
        Self {
            messages: Vec::new(),
            tools: Vec::new(),
            settings: Settings::new(),
            re_asks: 2,
            link: Link {
                model: Arc::new(model),
                asker: Asker::default(),
                usage: Usage::default(),
            },
        }
    }

    /// Carries on with another model, of any provider.
    pub fn set_model(&mut self, model: impl Model) {
        self.link.model = Arc::new(model);
        self.link.asker = Asker::default();
    }

    /// The tokens of every reply so far, including those that were cut off or asked for again.
    pub fn usage(&self) -> Usage {
        self.link.usage
    }

    /// Asks for a reply to the messages as they stand. It adds nothing to them.
    pub async fn prompt(&mut self) -> Result<Reply, ChatError> {
        self.step(None, None).await
    }

    /// Like [`prompt`](Self::prompt), and passes each piece to `on_delta` as it is written.
    pub async fn prompt_streamed(
        &mut self,
        mut on_delta: impl FnMut(Delta<'_>) + Send,
    ) -> Result<Reply, ChatError> {
        self.step(None, Some(&mut on_delta)).await
    }

    /// Asks for a reply to `message`, and adds both to the messages.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<Reply, ChatError> {
        self.step(Some(message.into()), None).await
    }

    /// Like [`send`](Self::send), and passes each piece to `on_delta` as it is written.
    pub async fn send_streamed(
        &mut self,
        message: impl Into<Message>,
        mut on_delta: impl FnMut(Delta<'_>) + Send,
    ) -> Result<Reply, ChatError> {
        self.step(Some(message.into()), Some(&mut on_delta)).await
    }

    /// Asks for a `T` in reply to `message`, offering no tools. It adds the message and the valid
    /// reply.
    pub async fn extract<T: DeserializeOwned + JsonSchema>(
        &mut self,
        message: impl Into<Message>,
    ) -> Result<T, ChatError> {
        let form = AnswerForm::of_type::<T>()?;
        let settings = Settings {
            tool_choice: None,
            ..self.settings.clone().schema(form.schema.clone())
        };
        let question = message.into();
        let mut messages = self.messages_with(&question);
        let mut re_asks = self.re_asks;
        loop {
            let request = Request::new(&messages).settings(&settings);
            let reply = self.link.whole_reply(request, None).await?;
            match form.check(&reply.message) {
                Ok(()) => {
                    let value = form.schema.parse(&reply.message.text())?;
                    self.messages.extend([question, reply.message]);
                    return Ok(value);
                }
                Err(mismatch) if re_asks == 0 => return Err(mismatch.into()),
                Err(mismatch) => {
                    messages.extend([Message::assistant(reply.message.text()), mismatch.re_ask()])
                }
            }
            re_asks -= 1;
        }
    }

    async fn step(
        &mut self,
        question: Option<Message>,
        on_delta: Option<OnDelta<'_>>,
    ) -> Result<Reply, ChatError> {
        let extended = question
            .as_ref()
            .map(|question| self.messages_with(question));
        let messages = extended.as_ref().unwrap_or(&self.messages);
        let request = Request::new(messages)
            .tools(&self.tools)
            .settings(&self.settings);
        let reply = self.link.whole_reply(request, on_delta).await?;
        if let Some(question) = question {
            self.messages.extend([question, reply.message.clone()]);
        }
        Ok(reply)
    }

    fn messages_with(&self, question: &Message) -> Vec<Message> {
        self.messages.iter().chain([question]).cloned().collect()
    }
}

impl Link {
    async fn whole_reply(
        &mut self,
        request: Request<'_>,
        mut on_delta: Option<OnDelta<'_>>,
    ) -> Result<Reply, ChatError> {
        if request.messages.is_empty() {
            return Err(ModelError::new("there are no messages to reply to").into());
        }
        let reply = self.asker.ask(&*self.model, request, &mut on_delta).await?;
        self.usage += reply.usage;
        match reply.finish {
            Finish::Stop | Finish::ToolCalls => Ok(reply),
            Finish::Length | Finish::ContentFilter => Err(ChatError::CutOff(reply)),
        }
    }
}

impl fmt::Debug for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chat")
            .field("model", &self.link.model.name())
            .field("messages", &self.messages)
            .finish_non_exhaustive()
    }
}
