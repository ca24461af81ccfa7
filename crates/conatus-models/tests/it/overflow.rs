//! Requests that are longer than the model's window.

use conatus_core::model::{Finish, Message, Part, Request, Role, ToolCall};
use serde_json::json;

use crate::server::{APIS, Answer, Server, ask};

/// Refuses a body of more than 6,000 bytes in the given words.
async fn small_window(status: u16, words: &'static str) -> Server {
    Server::start(move |_, request| match request.body.to_string().len() {
        ..6_000 => Answer::saying("Hi."),
        _ => Answer::error(status, words),
    })
    .await
}

fn long_conversation() -> Vec<Message> {
    let turn = |n| {
        [
            Message::user(format!("question {n} {}", "x".repeat(500))),
            Message::assistant("y".repeat(500)),
        ]
    };
    (0..100)
        .flat_map(turn)
        .chain([Message::user("the question")])
        .collect()
}

#[tokio::test]
async fn a_known_window_is_fitted_before_sending() {
    let server = small_window(400, "").await;
    let messages = long_conversation();
    for name in APIS {
        let model = server.builder(name).context_tokens(1_500).build().unwrap();
        ask(
            &model,
            Request::new(&messages).instructions("the rules"),
            false,
        )
        .await
        .unwrap();
        let sent = server.last().body.to_string();
        assert!(
            ["the rules", "question 99", "the question"]
                .iter()
                .all(|part| sent.contains(part)),
            "{name}: {sent}"
        );
    }
    assert_eq!(server.received().len(), APIS.len());
}

#[tokio::test]
async fn an_overflow_that_the_server_reports_is_refitted() {
    for (status, words) in [
        (400, "This model's maximum context length is 8192 tokens."),
        (400, "Your input exceeds the context window of this model."),
        (400, "prompt is too long: 213462 tokens > 200000 maximum"),
        (
            400,
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        ),
        (400, "the input length exceeds the context length"),
        (
            400,
            "request (2009 tokens) exceeds the available context size (512 tokens)",
        ),
        (413, "Request too large"),
    ] {
        let server = small_window(status, words).await;
        let messages = long_conversation();
        let model = server.builder("openai:m").retries(0).build().unwrap();
        ask(&model, Request::new(&messages), false).await.unwrap();
        assert!(server.last().body.to_string().contains("question 99"));
        let first_time = server.received().len();
        ask(&model, Request::new(&messages), false).await.unwrap();
        assert_eq!(
            server.received().len() - first_time,
            2,
            "the size that fitted is remembered"
        );
    }
}

#[tokio::test]
async fn a_huge_result_breaks_neither_its_turn_nor_the_next() {
    let server = small_window(400, "prompt is too long").await;
    let model = server.model("anthropic:m");
    let call = ToolCall {
        id: "c".into(),
        name: "logs".into(),
        arguments: json!({}),
    };
    let asking = Message::new(Role::Assistant, vec![Part::ToolCall(call.clone())]);
    let mut messages = vec![
        "Read the logs".into(),
        asking,
        Message::tool_result(&call, "é".repeat(100_000)),
    ];
    let reply = ask(&model, Request::new(&messages), false).await.unwrap();
    assert!(
        server
            .last()
            .body
            .to_string()
            .contains("é\\n[The rest of this result is left out")
    );
    messages.extend([reply.message, "Thanks".into()]);
    ask(&model, Request::new(&messages), false).await.unwrap();
}

#[tokio::test]
async fn a_question_that_cannot_fit_is_an_error() {
    let server = small_window(400, "the input length exceeds the context length").await;
    let messages = [
        "Hi".into(),
        Message::assistant("Hi."),
        Message::user("x".repeat(9_000)),
    ];
    let error = ask(&server.model("ollama:m"), Request::new(&messages), false)
        .await
        .unwrap_err();
    assert!(error.message.contains("raise `context_tokens`"), "{error}");
    assert!(!error.retryable, "{error}");
    assert_eq!(server.received().len(), 2);
}

#[tokio::test]
async fn a_reply_that_ran_out_of_window_is_asked_for_with_more_room() {
    let cut = |input: u64| {
        let counts = json!({"done": true, "done_reason": "length", "prompt_eval_count": input, "eval_count": 7});
        Answer::lines([json!({"message": {"content": "Once"}}), counts])
    };
    let messages = long_conversation();
    let server = Server::giving([cut(4_090), Answer::saying("Hi.")]).await;
    let reply = ask(&server.model("ollama:m"), Request::new(&messages), true)
        .await
        .unwrap();
    assert_eq!(reply.finish, Finish::Stop);
    assert_eq!(
        reply.usage.output_tokens,
        7 + reply.message.estimated_tokens()
    );

    let server = Server::giving([cut(3_000), Answer::saying("Hi.")]).await;
    assert_eq!(
        ask(&server.model("ollama:m"), Request::new(&messages), true)
            .await
            .unwrap()
            .finish,
        Finish::Length
    );
}
