//! A turn as it is read back from its events.

use conatus_core::model::{Finish, Scripted};
use conatus_core::{Assistant, Decision, Turn, Verdict};
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_stored_turn_gives_the_result_that_its_caller_got() {
    let world = World::default();
    let read = reply("Looking.", &[("read", json!({}))], Finish::ToolCalls);
    for model in [
        Scripted::new().replies(read.clone()).says("Fine."),
        Scripted::new().replies(read.clone()).replies(read.clone()),
        Scripted::new().replies(reply("Cut o", &[], Finish::Length)),
        Scripted::new().replies(reply("", &[("pay", json!({}))], Finish::ToolCalls)),
        Scripted::new(),
    ] {
        let assistant = Assistant::new(model).tools(world.tools()).max_rounds(2);
        let chat = assistant.conversation();
        let result = chat.send("Go").await.unwrap();
        let records = assistant.records();
        let turn = records.turn(chat.id(), 1).await.unwrap().unwrap();
        assert_eq!(turn.result(), result);
        assert_eq!(records.turn(chat.id(), 0).await.unwrap(), None);
        assert_eq!(records.turn(chat.id(), 2).await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn each_call_keeps_its_own_times_approvals_and_result() {
    let together = [("read", json!({"seconds": 3})), ("read", json!({}))];
    let model = Scripted::new()
        .replies(reply("", &together, Finish::ToolCalls))
        .replies(reply("", &[("pay", json!({}))], Finish::ToolCalls))
        .says("Not paid.");
    let records = conatus_core::Records::with_clock(super::store(), clock());
    let assistant = Assistant::new(model)
        .tools(World::default().tools())
        .with_records(records.clone());
    let chat = assistant.conversation();
    let approval = chat.send("Go").await.unwrap().approvals.remove(0);
    let denial = Decision::deny("ada");
    assistant.decide(&approval.id, denial).await.unwrap();

    let turn = records.turn(chat.id(), 1).await.unwrap().unwrap();
    let [slow, quick, pay] = &turn.calls[..] else {
        panic!("{turn:?}");
    };
    let seconds = |call: &conatus_core::TurnCall| {
        let taken = call.ended_at?.duration_since(call.started_at?);
        Some(taken.as_secs())
    };
    assert_eq!(seconds(slow), Some(3));
    assert_eq!(seconds(quick), Some(0));
    assert_eq!(seconds(pay), None);
    assert_eq!(pay.id, slow.id, "the model used one id twice");
    assert_eq!(pay.round, 2);
    assert!(pay.denied);
    let decision = pay.approvals[0].decision.as_ref().unwrap();
    assert_eq!(decision.verdict, Verdict::Denied);

    // A reader may join at any event, and may get an event twice.
    let events = events(&chat).await;
    for skipped in 0..events.len() {
        let mut joined = Turn::at(&events[skipped]);
        for event in events[skipped..].iter().flat_map(|event| [event, event]) {
            joined.apply(event);
        }
        assert_eq!(joined.stop_reason, turn.stop_reason);
        assert_eq!(joined == turn, skipped == 0);
    }
}
