//! Fitting a request to a window.

use conatus_core::model::{Message, Part, Request, Role, Settings, ToolCall};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

/// A question, then for each of `results` a call and a result of that many characters.
fn turn(number: usize, results: &[usize]) -> Vec<Message> {
    let mut messages = vec![Message::user(format!("question {number}"))];
    for (round, &length) in results.iter().enumerate() {
        let call = ToolCall {
            id: format!("{number}.{round}"),
            name: "read".into(),
            arguments: json!({}),
        };
        let asking = Message::new(Role::Assistant, vec![Part::ToolCall(call.clone())]);
        messages.extend([asking, Message::tool_result(&call, "é".repeat(length))]);
    }
    messages
}

fn in_window(messages: &[Message], window: usize) -> Vec<Message> {
    Request::new(messages)
        .settings(&Settings::new().window(window))
        .fit(None)
        .unwrap()
        .into_owned()
}

#[test]
fn a_window_keeps_whole_turns_and_the_system_message() {
    let system = || vec![Message::system("Be brief.")];
    let messages = [system(), turn(1, &[1]), turn(2, &[1]), turn(3, &[1])].concat();
    assert_eq!(in_window(&messages, 9), messages);
    assert_eq!(
        in_window(&messages, 8),
        [system(), turn(2, &[1]), turn(3, &[1])].concat()
    );
    assert_eq!(in_window(&messages, 6), in_window(&messages, 8));
    assert_eq!(in_window(&messages, 1), [system(), turn(3, &[1])].concat());
    assert!(
        Request::new(&messages)
            .settings(&Settings::new().window(0))
            .fit(None)
            .is_err()
    );
}

#[test]
fn a_follow_up_does_not_displace_the_question() {
    let current = vec![
        Message::user("A city?"),
        Message::assistant("Oslo"),
        Message::follow_up("As JSON."),
    ];
    assert_eq!(
        in_window(&[turn(1, &[]), current.clone()].concat(), 1),
        current
    );
}

#[test]
fn only_the_longest_results_are_shortened_and_they_say_so() {
    let messages = turn(1, &[300, 100_000]);
    let fitted = Request::new(&messages).fit(Some(2_000)).unwrap();
    assert_eq!(fitted[..4], messages[..4]);
    let content = &fitted[4].tool_results().next().unwrap().content;
    assert!(content.len() > 4_000, "{content}");
    assert!(
        content.ends_with("does not fit the context window.]"),
        "{content}"
    );
}

#[test]
fn a_question_that_cannot_fit_is_an_error() {
    let messages = [Message::user("x".repeat(9_000))];
    let error = Request::new(&messages).fit(Some(1_000)).unwrap_err();
    assert!(
        error
            .message
            .contains("do not fit the context window of 1000"),
        "{error}"
    );
    assert!(Request::new(&messages).shrink(10).is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_is_sent_fits_and_is_a_valid_conversation(
        turns in prop::collection::vec(prop::collection::vec(0..2_000_usize, 0..4), 1..8),
        context in 400..6_000_u32,
    ) {
        let system = Message::system("Be brief.");
        let old = turns.iter().enumerate().flat_map(|(number, results)| turn(number, results));
        let messages: Vec<_> = [system.clone()].into_iter().chain(old).collect();
        let mut sent = Some(Request::new(&messages).fit(Some(context)).unwrap().into_owned());
        let mut limit = u64::from(context) + 1;
        while let Some(messages) = sent {
            let request = Request::new(&messages);
            prop_assert!(request.estimated_tokens() <= limit);
            prop_assert!(messages[0] == system && messages[1].starts_turn());
            let question = Message::user(format!("question {}", turns.len() - 1));
            prop_assert!(messages.contains(&question));
            let calls = messages.iter().flat_map(Message::tool_calls).map(|call| &call.id);
            prop_assert!(calls.eq(messages.iter().flat_map(Message::tool_results).map(|result| &result.call_id)));
            limit = request.estimated_tokens();
            sent = request.shrink(limit * 2 / 3);
        }
    }
}
