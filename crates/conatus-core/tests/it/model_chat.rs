//! Steps by hand, typed output and fallback models.

use conatus_core::BoxFuture;
use conatus_core::model::{
    Chat, ChatError, Delta, Fallback, Finish, Image, Message, Model, ModelError, OnDelta, Output,
    OutputSchema, Reply, Request, Scripted, ToolSpec, Usage,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Debug, Deserialize, JsonSchema, PartialEq)]
struct City {
    name: String,
    people: u32,
}

#[tokio::test]
async fn the_caller_runs_the_tools_and_usage_adds_up() {
    let model = Scripted::new()
        .calls("add", json!({"a": 17, "b": 25}))
        .then(|all| Scripted::last_result(all).to_owned());
    let mut chat = Chat::new(model);
    chat.tools
        .push(ToolSpec::new("add", "Adds.", json!({"type": "object"})));
    let first = chat.send("Add 17 and 25.").await.unwrap();
    chat.messages.extend(
        first
            .message
            .tool_calls()
            .map(|call| Message::tool_result(call, "42")),
    );
    let second = chat.prompt().await.unwrap();
    assert_eq!(first.finish, Finish::ToolCalls);
    assert_eq!(&*second.message.text(), "42");
    assert_eq!(chat.messages.len(), 3);
    assert!(second.usage.input_tokens > first.usage.input_tokens);
    assert!(first.usage.output_tokens > 0);
    assert_eq!(
        chat.usage().total(),
        first.usage.total() + second.usage.total()
    );
}

#[tokio::test]
async fn a_reply_is_streamed_and_the_model_can_be_swapped() {
    let mut chat = Chat::new(Scripted::new().says("One by one."));
    let mut pieces = Vec::new();
    chat.send_streamed("Count.", |delta| pieces.push(format!("{delta:?}")))
        .await
        .unwrap();
    assert_eq!(
        pieces,
        [r#"Text("One ")"#, r#"Text("by ")"#, r#"Text("one.")"#]
    );
    chat.set_model(Scripted::new().says("unused").says("Two."));
    assert_eq!(chat.send("Again.").await.unwrap().message.text(), "Two.");
}

#[tokio::test]
async fn a_cut_reply_is_an_error_that_changes_nothing_but_the_usage() {
    for (finish, cause) in [
        (Finish::Length, "output cap"),
        (Finish::ContentFilter, "content filter"),
    ] {
        let usage = Usage::new(3, 4);
        let mut chat = Chat::new(Scripted::new().replies(Reply::new(
            Message::assistant("It is 10"),
            finish,
            usage,
        )));
        let error = chat.send("How much?").await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(matches!(error, ChatError::CutOff(reply) if reply.message.text() == "It is 10"));
        assert_eq!(chat.messages.len(), 0);
        assert_eq!(chat.usage(), usage);
        assert!(
            chat.prompt()
                .await
                .unwrap_err()
                .to_string()
                .contains("no messages")
        );
    }
}

#[tokio::test]
async fn a_type_is_asked_for_again_with_the_mistake() {
    let model = Scripted::new()
        .says("Oslo")
        .says(r#"{"name": "Oslo", "people": "many"}"#)
        .recording();
    let model = model.says("```json\n{\"name\": \"Oslo\", \"people\": 700000}\n```");
    let mut chat = Chat::new(model.clone());
    assert_eq!(
        chat.extract::<City>("A city?").await.unwrap(),
        City {
            name: "Oslo".into(),
            people: 700_000
        }
    );
    let last = model.requests().pop().unwrap();
    assert!(last.messages[2].text().contains("not JSON"));
    assert!(last.messages[4].text().contains("at /people"));
    assert_eq!(
        last.settings.output,
        Some(Output::Schema(OutputSchema::of::<City>().unwrap()))
    );
    assert_eq!(chat.messages.len(), 2);

    let mut chat = Chat::new(model);
    chat.re_asks = 1;
    assert!(matches!(
        chat.extract::<City>("A city?").await,
        Err(ChatError::Mismatch(_))
    ));
    assert!(chat.messages.is_empty());
}

#[test]
fn a_type_that_is_no_object_is_wrapped_even_if_it_contains_itself() {
    #[derive(Debug, Deserialize, JsonSchema, PartialEq)]
    enum Sum {
        Number(u8),
        Of(Vec<Sum>),
    }
    let schema = OutputSchema::of::<Sum>().unwrap();
    assert_eq!(schema.as_json()["type"], "object");
    assert_eq!(
        schema.parse(r#"{"value": {"Of": [{"Number": 1}]}}"#),
        Ok(Sum::Of(vec![Sum::Number(1)]))
    );
    assert!(
        schema
            .check(r#"{"value": {"Of": [{"value": {"Number": 1}}]}}"#)
            .is_err()
    );
}

struct Stumbling;

impl Model for Stumbling {
    fn name(&self) -> &str {
        "test:stumbling"
    }

    fn reply<'a>(
        &'a self,
        _: Request<'a>,
        on_delta: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        if let Some(on_delta) = on_delta {
            on_delta(Delta::Text("Wrong"));
        }
        Box::pin(async { Err(ModelError::retryable("dropped")) })
    }
}

#[tokio::test]
async fn a_fallback_takes_over_and_the_reader_is_told() {
    let spare = Scripted::new().recording();
    let mut chat = Chat::new(
        Fallback::new(Stumbling)
            .or(Scripted::new().says("Right"))
            .or(spare.clone()),
    );
    let mut pieces = Vec::new();
    chat.send_streamed("Hi", |delta| pieces.push(format!("{delta:?}")))
        .await
        .unwrap();
    assert_eq!(pieces, [r#"Text("Wrong")"#, "Discard", r#"Text("Right")"#]);
    assert!(spare.requests().is_empty());

    let Err(ChatError::Model(error)) = chat.send("More").await else {
        panic!("every model should fail")
    };
    assert!(error.retryable, "{error}");
    assert!(
        error
            .message
            .contains("dropped; then the script has run out"),
        "{error}"
    );
}

#[test]
fn messages_keep_their_stored_form() {
    let stored = json!([
        {"role": "user", "parts": [
            {"type": "image", "media_type": "image/png", "base64": "UE5H"},
            {"type": "image", "url": "https://example.com/a.png"},
            {"type": "text", "text": "Look"},
        ]},
        {"role": "user", "parts": [{"type": "text", "text": "Again"}], "follow_up": true},
        {"role": "assistant", "parts": [{"type": "reasoning", "provider": "p", "text": "Hm", "opaque": {"s": 1}}]},
    ]);
    let messages: Vec<Message> = serde_json::from_value(stored.clone()).unwrap();
    let images = [
        Image::from_bytes("image/png", b"PNG"),
        Image::Url {
            url: "https://example.com/a.png".into(),
        },
    ];
    assert_eq!(
        messages[..2],
        [
            Message::user_with_images("Look", images),
            Message::follow_up("Again")
        ]
    );
    assert_eq!(json!(messages), stored);
}

#[test]
fn a_small_message_is_encoded_once_for_one_format() {
    let encodings = |message: &Message, formats: [u64; 3]| {
        let mut count = 0;
        let mut body = Vec::new();
        for format in formats {
            let encode = |body: &mut Vec<u8>| {
                count += 1;
                serde_json::to_writer(body, &(format, message.text()))
            };
            message
                .clone()
                .encode_once(format, &mut body, encode)
                .unwrap();
        }
        assert_eq!(
            body,
            formats
                .map(|format| json!([format, message.text()]).to_string())
                .concat()
                .as_bytes()
        );
        count
    };
    assert_eq!(encodings(&Message::user("Hi"), [1, 1, 1]), 1);
    assert_eq!(encodings(&Message::user("Hi"), [1, 2, 1]), 2);
    assert_eq!(encodings(&Message::user("x".repeat(9_000)), [1, 1, 1]), 3);
}
