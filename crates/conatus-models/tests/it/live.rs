//! Real servers with a tiny real model. `scripts/test-live` starts them and runs these.

use conatus_core::model::{Chat, ChatError, Finish, Message, Request, Settings};
use conatus_models::{Builder, Provider};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::requests::add;
use crate::server::{ask, calls};

fn builder(provider: &str, variable: &str, path: &str) -> Builder {
    let url = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} should be set"));
    let settings = Settings::new().temperature(0.0).max_output_tokens(60);
    Provider::builder(&format!("{provider}:smollm2"))
        .variables(|_| None)
        .base_url(url + path)
        .settings(settings)
}

fn every_api() -> Vec<Provider> {
    let on_ollama = [
        ("ollama", ""),
        ("openai", "/v1"),
        ("openai-responses", "/v1"),
        ("anthropic", ""),
    ];
    let on_ollama = on_ollama.map(|(provider, path)| builder(provider, "LIVE_OLLAMA_URL", path));
    let on_llama = ["openai", "openai-responses", "anthropic"]
        .map(|provider| builder(provider, "LIVE_OPENAI_URL", ""));
    on_ollama
        .into_iter()
        .chain(on_llama)
        .map(|builder| builder.build().unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs the live servers"]
async fn live_tool_turns_plain_and_streamed() {
    let tools = [add()];
    for model in every_api() {
        for stream in [false, true] {
            let mut messages = vec![Message::user("What is 17 plus 25?")];
            let reply = ask(&model, Request::new(&messages).tools(&tools), stream)
                .await
                .unwrap();
            assert_eq!(
                calls(&reply),
                json!([["add", {"a": 17, "b": 25}]]),
                "{model:?}, streamed: {stream}"
            );
            let result = Message::tool_result(reply.message.tool_calls().next().unwrap(), "42");
            messages.extend([reply.message, result]);
            let reply = ask(&model, Request::new(&messages).tools(&tools), stream)
                .await
                .unwrap();
            assert!(reply.message.text().contains("42"), "{model:?}: {reply:?}");
            assert!(reply.finish == Finish::Stop, "{model:?}: {reply:?}");
            assert!(reply.usage.input_tokens > 0, "{model:?}: {reply:?}");
            assert!(reply.usage.output_tokens > 0, "{model:?}: {reply:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs the live servers"]
async fn live_reply_cut_by_the_cap_is_not_whole() {
    for model in every_api() {
        let mut chat = Chat::new(model.clone());
        chat.settings = Settings::new().max_output_tokens(4);
        let question = "Write a long story about a dog.";
        for outcome in [
            chat.send(question).await,
            chat.send_streamed(question, |_| {}).await,
        ] {
            assert!(
                matches!(outcome, Err(ChatError::CutOff(_))),
                "{model:?}: {outcome:?}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs the live servers"]
async fn live_json_mode_and_typed_output() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(
        dead_code,
        reason = "the model is too small to be right, so only the form is checked"
    )]
    struct Pet {
        barks: bool,
    }
    // The other endpoints ignore a schema, and this model does not follow one unaided.
    let enforces_a_schema = [true, true, true, false, true, false, false];
    for (model, enforced) in every_api().into_iter().zip(enforces_a_schema) {
        let mut chat = Chat::new(model.clone());
        chat.settings = Settings::new().json();
        let reply = chat
            .send(r#"Repeat this JSON: {"city": "Paris"}"#)
            .await
            .unwrap();
        assert!(
            serde_json::from_str::<Value>(&reply.message.text())
                .unwrap()
                .is_object(),
            "{model:?}: {reply:?}"
        );
        if enforced {
            let pet = Chat::new(model.clone())
                .extract::<Pet>("Does a dog bark?")
                .await;
            assert!(pet.is_ok(), "{model:?}: {pet:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs the live servers"]
async fn live_overflow_is_refitted_or_reported() {
    let too_long = "1 2 3 4 5 6 7 8 9 ".repeat(1_000);
    let messages = [
        Message::user(&too_long),
        Message::assistant("Noted."),
        Message::user("What is 17 plus 25?"),
    ];
    for builder in [
        builder("ollama", "LIVE_OLLAMA_URL", ""),
        builder("openai", "LIVE_OPENAI_URL", ""),
    ] {
        let model = builder.build().unwrap();
        let mut chat = Chat::new(model.clone());
        chat.messages = messages.to_vec();
        chat.tools.push(add());
        let reply = chat.prompt_streamed(|_| {}).await.unwrap();
        assert_eq!(
            calls(&reply),
            json!([["add", {"a": 17, "b": 25}]]),
            "{model:?}"
        );
        let error = ask(&model, Request::new(&messages[..1]), true)
            .await
            .unwrap_err();
        assert!(error.message.contains("context"), "{error}");
    }
}
