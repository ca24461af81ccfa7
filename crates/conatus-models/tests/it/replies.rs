//! Replies that no recording shows.

use std::collections::HashSet;

use conatus_core::model::{Delta, Finish, Message, Model, Reply, Request, Settings};
use serde_json::{Value, json};

use crate::server::{APIS, Answer, Server, ask, calls, hello};

async fn reply(name: &str, answer: Answer, stream: bool) -> Reply {
    hello(&Server::giving([answer]).await.model(name), stream)
        .await
        .unwrap()
}

fn piece(
    index: impl Into<Value>,
    id: impl Into<Value>,
    name: impl Into<Value>,
    arguments: &str,
) -> Value {
    let index = index.into();
    let id = id.into();
    let name = name.into();
    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

fn whole_call(arguments: &str, finish: &str) -> Answer {
    Answer::json(
        json!({"choices": [{"message": piece((), "c", "add", arguments), "finish_reason": finish}]}),
    )
}

#[tokio::test]
async fn streamed_calls_are_joined_however_they_are_numbered() {
    let a = "{\"a\":";
    let b = "{\"b\":";
    let end = "1}";
    let streams = [
        (
            "no index",
            [
                piece((), "x", "f", a),
                piece((), (), (), end),
                piece((), "y", "f", b),
                piece((), (), (), end),
            ],
        ),
        (
            "all 0",
            [
                piece(0, "x", "f", a),
                piece(0, (), (), end),
                piece(0, "y", "f", b),
                piece(0, (), (), end),
            ],
        ),
        (
            "from 3",
            [
                piece(3, "x", "f", a),
                piece(3, (), (), end),
                piece(7, "y", "f", b),
                piece(7, (), (), end),
            ],
        ),
        (
            "interleaved",
            [
                piece(0, "x", "f", a),
                piece(1, "y", "f", b),
                piece(0, (), (), end),
                piece(1, (), (), end),
            ],
        ),
        (
            "no id",
            [
                piece(0, (), "f", a),
                piece(0, "", "", end),
                piece(1, (), "f", b),
                piece(1, (), (), end),
            ],
        ),
        (
            "neither",
            [
                piece((), (), "f", a),
                piece((), (), (), end),
                piece((), (), "f", b),
                piece((), (), (), end),
            ],
        ),
        (
            "repeated",
            [
                piece(0, "x", "f", a),
                piece(0, "x", "f", end),
                piece(1, "y", "f", b),
                piece(1, "y", "f", end),
            ],
        ),
        (
            "one id",
            [
                piece(0, "x", "f", a),
                piece(0, (), (), end),
                piece(1, "x", "f", b),
                piece(1, (), (), end),
            ],
        ),
        (
            "new ids",
            [
                piece(0, "w", "f", a),
                piece(0, "x", (), end),
                piece(1, "y", "f", b),
                piece(1, "z", (), end),
            ],
        ),
    ];
    for (case, deltas) in streams {
        let reply = reply("openai:m", Answer::deltas(deltas, Some("stop")), true).await;
        assert_eq!(
            calls(&reply),
            json!([["f", {"a": 1}], ["f", {"b": 1}]]),
            "{case}"
        );
        let ids: HashSet<_> = reply
            .message
            .tool_calls()
            .map(|call| &*call.id)
            .filter(|id| !id.is_empty())
            .collect();
        assert_eq!(ids.len(), 2, "{case}");
        assert_eq!(reply.finish, Finish::ToolCalls, "{case}");
    }
}

#[tokio::test]
async fn an_id_that_the_conversation_already_has_is_replaced() {
    let model = Server::giving([whole_call("{}", "tool_calls")])
        .await
        .model("openai:m");
    let first = hello(&model, false).await.unwrap().message;
    let call = first.tool_calls().next().unwrap();
    let messages = [
        "Hello".into(),
        first.clone(),
        Message::tool_result(call, "3"),
    ];
    let second = ask(&model, Request::new(&messages), false)
        .await
        .unwrap()
        .message;
    assert_eq!(call.id, "c");
    assert_ne!(second.tool_calls().next().unwrap().id, "c");
}

#[tokio::test]
async fn arguments_that_are_no_object_are_kept_as_written() {
    for written in [
        r#"{"a":100,"b":oops}"#,
        r#"{"a":100,"b":12"#,
        "[1]",
        "7",
        r#""{}""#,
    ] {
        let streamed = Answer::deltas([piece(0, "c", "add", written)], Some("tool_calls"));
        for (answer, stream) in [(whole_call(written, "tool_calls"), false), (streamed, true)] {
            assert_eq!(
                calls(&reply("openai:m", answer, stream).await),
                json!([["add", written]])
            );
        }
    }
}

#[tokio::test]
async fn a_call_to_an_unknown_tool_is_passed_on() {
    let answer = Answer::deltas([piece(0, "c", "subtract", "{\"a\":1}")], Some("tool_calls"));
    assert_eq!(
        calls(&reply("openai:m", answer, true).await),
        json!([["subtract", {"a": 1}]])
    );
}

#[tokio::test]
async fn a_call_cut_by_the_output_cap_is_left_out() {
    let cut = r#"{"a":100,"b":12"#;
    let disguised = json!({"delta": piece(0, "c", "add", cut), "finish_reason": "tool_calls", "native_finish_reason": "MAX_TOKENS"});
    let block = json!({"type": "tool_use", "id": "c", "name": "add", "input": {}});
    let cases = [
        ("openai:m", whole_call(cut, "length"), false),
        (
            "openai:m",
            Answer::deltas([piece(0, "c", "add", cut)], Some("length")),
            true,
        ),
        (
            "openrouter:m",
            Answer::events([json!({"choices": [disguised]})]),
            true,
        ),
        (
            "anthropic:m",
            Answer::json(
                json!({"content": [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 100}}], "stop_reason": "max_tokens"}),
            ),
            false,
        ),
        (
            "anthropic:m",
            Answer::events([
                json!({"index": 0, "content_block": block}),
                json!({"index": 0, "delta": {"partial_json": cut}}),
                json!({"delta": {"stop_reason": "max_tokens"}}),
            ]),
            true,
        ),
    ];
    for (name, answer, stream) in cases {
        let reply = reply(name, answer, stream).await;
        assert_eq!(calls(&reply), json!([]), "{name}");
        assert_eq!(reply.finish, Finish::Length, "{name}");
        assert!(reply.cut_call, "{name}");
    }
    let answer = Answer::deltas(
        [piece(0, "x", "now", ""), piece(1, "y", "add", cut)],
        Some("length"),
    );
    assert_eq!(
        calls(&reply("openai:m", answer, true).await),
        json!([["now", {}]])
    );
}

#[tokio::test]
async fn a_reply_that_spent_the_whole_cap_is_cut_whatever_a_local_server_says() {
    let output = json!([{"type": "message", "content": [{"text": "Once upon a time"}]}]);
    let answer = Answer::json(
        json!({"status": "completed", "output": output, "usage": {"output_tokens": 4}}),
    );
    let model = Server::giving([answer]).await.model("openai-responses:m");
    for (cap, finish) in [(4, Finish::Length), (5, Finish::Stop)] {
        let messages = ["Hello".into()];
        let settings = Settings::new().max_output_tokens(cap);
        assert_eq!(
            ask(&model, Request::new(&messages).settings(&settings), false)
                .await
                .unwrap()
                .finish,
            finish
        );
    }
}

#[tokio::test]
async fn usage_is_estimated_when_the_server_gives_none() {
    for name in APIS {
        let usage = reply(name, Answer::saying(&"word ".repeat(60)), false)
            .await
            .usage;
        assert!((1..20).contains(&usage.input_tokens), "{name}: {usage:?}");
        assert!(
            (60..120).contains(&usage.output_tokens),
            "{name}: {usage:?}"
        );
    }
}

#[tokio::test]
async fn azure_filters_are_reported() {
    let answer = Answer::events([
        json!({"choices": [], "prompt_filter_results": [{}]}),
        json!({"choices": [{"index": 0, "delta": {"content": "Well"}}]}),
        json!({"choices": [{"index": 0, "finish_reason": "content_filter", "content_filter_results": {}}]}),
    ]);
    assert_eq!(
        reply("azure:m", answer, true).await.finish,
        Finish::ContentFilter
    );

    let blocked = json!({"error": {"code": "content_filter", "status": 400, "message": "The prompt was filtered."}});
    let server = Server::giving([Answer::raw(400, blocked.to_string())]).await;
    let error = hello(&server.model("azure:m"), true).await.unwrap_err();
    assert!(error.message.contains("The prompt was filtered."));
    assert!(!error.retryable);
    assert!(server.received().len() == 1);
}

#[tokio::test]
async fn a_prompt_that_gemini_blocks_is_a_filtered_reply() {
    let answer = Answer::json(json!({"promptFeedback": {"blockReason": "SAFETY"}}));
    assert_eq!(
        reply("gemini:m", answer, false).await.finish,
        Finish::ContentFilter
    );
}

#[tokio::test]
async fn vllm_streams_reasoning_apart_and_words_its_own_errors() {
    let deltas = [
        json!({"reasoning": "Hm.", "reasoning_content": "Hm.", "tool_calls": []}),
        json!({"content": "Hi."}),
    ];
    let refusal =
        json!({"object": "error", "message": "The model `m` does not exist.", "code": 404});
    let server = Server::giving([
        Answer::deltas(deltas, Some("stop")),
        Answer::raw(404, refusal.to_string()),
    ])
    .await;
    let model = server.model("vllm:m");
    let mut seen = Vec::new();
    let mut read = |delta: Delta<'_>| seen.push(format!("{delta:?}"));
    model
        .reply(Request::new(&["Hello".into()]), Some(&mut read))
        .await
        .unwrap();
    assert_eq!(seen, [r#"Reasoning("Hm.")"#, r#"Text("Hi.")"#]);
    assert!(
        hello(&model, true)
            .await
            .unwrap_err()
            .message
            .contains("status 404: The model `m` does not exist.")
    );
}

#[tokio::test]
async fn errors_with_status_200_are_errors() {
    let failed = json!({"status": "failed", "error": {"code": "server_error", "message": "boom"}});
    let cases = [
        (
            "anthropic:m",
            Answer::events([
                json!({"type": "error", "error": {"type": "overloaded_error", "message": "boom"}}),
            ]),
            true,
        ),
        (
            "anthropic:m",
            Answer::events([
                json!({"type": "error", "error": {"type": "invalid_request_error", "message": "boom"}}),
            ]),
            false,
        ),
        (
            "openai-responses:m",
            Answer::events([json!({"type": "response.failed", "response": failed})]),
            true,
        ),
        (
            "openai-responses:m",
            Answer::events([json!({"type": "error", "code": "invalid_prompt", "message": "boom"})]),
            false,
        ),
        (
            "gemini:m",
            Answer::events([json!({"error": {"code": 503, "message": "boom"}})]),
            true,
        ),
        (
            "gemini:m",
            Answer::events([
                json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "boom"}]}),
            ]),
            true,
        ),
        (
            "ollama:m",
            Answer::lines([
                json!({"message": {"content": "Hi"}}),
                json!({"error": "boom"}),
            ]),
            true,
        ),
        (
            "openai:m",
            Answer::json(json!({"error": {"code": 402, "message": "boom"}})),
            false,
        ),
    ];
    for (name, answer, retryable) in cases {
        let model = Server::giving([answer])
            .await
            .builder(name)
            .retries(0)
            .build()
            .unwrap();
        let error = hello(&model, true).await.unwrap_err();
        assert!(error.message.contains("boom"), "{name}: {error:?}");
        assert!(error.retryable == retryable, "{name}: {error:?}");
    }
}

#[tokio::test]
async fn a_body_in_another_format_is_never_an_answer() {
    for name in APIS {
        for body in ["<html>Sign in</html>", "", "{}", "[]", "null"] {
            let model = Server::giving([Answer::raw(200, body)])
                .await
                .builder(name)
                .retries(0)
                .build()
                .unwrap();
            for stream in [false, true] {
                assert!(hello(&model, stream).await.is_err(), "{name} read {body:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_reply_past_the_size_limit_is_refused_once() {
    let server = Server::giving([Answer::deltas(
        vec![json!({"content": "more"}); 100],
        Some("stop"),
    )])
    .await;
    let model = server
        .builder("openai:m")
        .max_reply_bytes(1_000)
        .build()
        .unwrap();
    let error = hello(&model, true).await.unwrap_err();
    assert!(
        error
            .message
            .contains("larger than the limit of 1000 bytes"),
        "{error}"
    );
    assert!(server.received().len() == 1, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_used_again_after_a_stream() {
    let mut answer = Answer::deltas([json!({"content": "Hi."})], Some("stop"));
    answer.pieces.push("data: [DONE]\n\n".into());
    let server = Server::giving([answer]).await;
    let model = server.model("openai:m");
    for _ in 0..3 {
        hello(&model, true).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    assert_eq!(server.last().connection, 0);
}

#[tokio::test]
async fn cached_tokens_are_counted_as_each_provider_reports_them() {
    let chat = |usage| json!({"choices": [{"finish_reason": "stop", "message": {"content": "Hi"}}], "usage": usage});
    let details = json!({"cached_tokens": 60});
    let anthropic = json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30});
    let gemini = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60});
    for (name, answer, written) in [
        (
            "openai:m",
            chat(json!({"prompt_tokens": 100, "prompt_tokens_details": details})),
            0,
        ),
        (
            "deepseek:m",
            chat(json!({"prompt_tokens": 100, "prompt_cache_hit_tokens": 60})),
            0,
        ),
        (
            "openai-responses:m",
            json!({"status": "completed", "usage": {"input_tokens": 100, "input_tokens_details": details}}),
            0,
        ),
        (
            "anthropic:m",
            json!({"stop_reason": "end_turn", "content": [], "usage": anthropic}),
            30,
        ),
        (
            "gemini:m",
            json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": gemini}),
            0,
        ),
    ] {
        let usage = reply(name, Answer::json(answer), false).await.usage;
        assert_eq!(
            [
                usage.input_tokens,
                usage.cached_input_tokens,
                usage.cache_write_tokens
            ],
            [100, 60, written],
            "{name}"
        );
    }
}
