//! Scripted models.

use conatus_core::model::{Finish, Message, Model, ModelError, Reply, Request, Scripted, Usage};
use serde_json::json;

async fn say(model: &impl Model, messages: &[Message]) -> String {
    model
        .reply(Request::new(messages), None)
        .await
        .map_or_else(|error| error.message, |reply| reply.message.text())
}

#[tokio::test]
async fn the_transcript_picks_the_step() {
    let model = Scripted::new().says("one").says("two");
    let later = ["a".into(), Message::assistant("one"), "b".into()];
    assert_eq!(say(&model, &later).await, "two");
    assert_eq!(say(&model, &later[..1]).await, "one");
    assert_eq!(say(&model, &later).await, "two");
    assert!(
        say(&model, &[&later[..], &later[1..]].concat())
            .await
            .contains("has no reply 3")
    );
}

#[tokio::test]
async fn a_step_that_leaves_no_message_is_played_once_in_each_conversation() {
    let cut = Reply::new(Message::assistant("cu"), Finish::Length, Usage::default());
    let model = Scripted::new()
        .replies(ModelError::retryable("busy"))
        .replies(cut)
        .says("whole");
    let a = ["a".into(), Message::follow_up("Shorter.")];
    let b = ["b".into()];
    let mut said = Vec::new();
    for messages in [&a[..1], &b, &a[..1], &a, &b, &b, &a[..1]] {
        said.push(say(&model, messages).await);
    }
    assert_eq!(said, ["busy", "busy", "cu", "whole", "cu", "whole", "busy"]);
}

#[tokio::test]
async fn a_tool_that_was_not_offered_is_called_only_on_purpose() {
    let messages = ["a".into()];
    assert!(
        say(&Scripted::new().calls("add", json!({})), &messages)
            .await
            .contains("`add`, which was not offered")
    );
    let reply = Scripted::new()
        .calls_unchecked("add", json!("{oops"))
        .reply(Request::new(&messages), None)
        .await;
    assert_eq!(
        reply
            .unwrap()
            .message
            .tool_calls()
            .next()
            .unwrap()
            .arguments,
        "{oops"
    );
}

#[tokio::test]
async fn the_record_of_requests_is_bounded() {
    let model = Scripted::new().says("one").recording();
    for number in 0..1_005 {
        say(&model, &[number.to_string().into()]).await;
    }
    assert_eq!(model.requests().len(), 1_000);
    assert_eq!(&*model.requests()[0].messages[0].text(), "5");
}
