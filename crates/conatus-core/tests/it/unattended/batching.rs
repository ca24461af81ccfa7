//! Fewer, better turns: conditions, keys, batches, and events that merge by themselves.

use conatus_core::engine::On;
use conatus_core::model::{Message, ModelError, Role};
use conatus_core::{
    Assistant, Delivery, Error, EventState, Host, Percept, StopReason, WaitingFor, testing,
};
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{host, host_on};
use crate::behaviour::provider::Provider;
use crate::behaviour::support::{DAY, SECOND};
use crate::behaviour::waiting::{MINUTE, alert, entry, states};

fn batched() -> On {
    On::topic("alerts/*").batch(30 * SECOND, 5 * MINUTE)
}

/// What each turn of a conversation was given.
async fn turns(host: &Host, conversation: &str) -> Vec<String> {
    let messages = host.records().messages(conversation).await.unwrap();
    messages
        .iter()
        .filter(|message| message.role() == Role::User)
        .map(Message::text)
        .collect()
}

async fn sizes(host: &Host, conversation: &str) -> Vec<usize> {
    turns(host, conversation)
        .await
        .iter()
        .map(|text| text.matches("{\"topic\":").count())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_when_it_is_quiet_or_at_its_longest_time() {
    let host = host_on(batched(), Assistant::new(Provider::answering())).await;
    for id in 0..20 {
        host.deliver(alert(id).with_key("k")).await.unwrap();
        sleep(21 * SECOND).await;
    }
    assert_eq!(sizes(&host, "ops.k").await, [15]);
    assert_eq!(entry(&host, 19).await.waiting_for, Some(WaitingFor::Batch));
    sleep(11 * SECOND).await;
    assert_eq!(sizes(&host, "ops.k").await, [15, 5]);
    let totals = host.status().await.agents.remove("ops").unwrap().totals;
    assert_eq!(totals.merged, 18);
    assert_eq!(totals.answered, 2);
    let turn = host.records().turn("ops.k", 2).await.unwrap().unwrap();
    assert_eq!(turn.inputs.len(), 5);
    assert_eq!(turn.dequeued.len(), 5);
    assert_eq!(turn.trigger().unwrap().event_id(), "19");
}

#[tokio::test(start_paused = true)]
async fn events_without_a_key_are_batched_with_each_other_and_a_person_does_not_wait_for_them() {
    let host = host_on(batched(), Assistant::new(Provider::answering())).await;
    for id in 0..3 {
        host.deliver(alert(id)).await.unwrap();
    }
    sleep(SECOND).await;
    let conversation = entry(&host, 0).await.conversation.unwrap();
    assert_eq!(
        host.run_turn(&conversation, "How is it?")
            .await
            .unwrap()
            .stop_reason,
        StopReason::FinalAnswer
    );
    assert_eq!(states(&host, 0..3).await, [EventState::Waiting; 3]);
    sleep(MINUTE).await;
    assert_eq!(sizes(&host, &conversation).await, [0, 3]);

    let export = host.records().export(&conversation).await.unwrap().unwrap();
    assert_eq!(host.assistant("ops").unwrap().replay(&export).unwrap(), 2);
    host.run_turn(&conversation, "And now?").await.unwrap();
    sleep(DAY).await;
    host.run_turn(&conversation, "And today?").await.unwrap();
    let cutoff = host.records().clock().now().checked_sub(MINUTE).unwrap();
    assert_eq!(host.records().prune(cutoff).await.unwrap().turns, 3);
    assert_eq!(turns(&host, &conversation).await, ["And today?"]);
    assert_eq!(host.records().account("0").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn each_event_of_a_batch_that_fails_is_a_dead_letter_and_they_come_back_as_a_batch() {
    let model = Provider::answering();
    model.state().failure = Some(ModelError::new("status 400"));
    let host = host_on(batched(), Assistant::new(model.clone())).await;
    for id in 0..5 {
        host.deliver(alert(id).with_key("k")).await.unwrap();
    }
    sleep(DAY).await;
    assert_eq!(states(&host, 0..5).await, [EventState::DeadLetter; 5]);
    model.set_down(false);
    assert_eq!(host.records().retry_dead_letters().await.unwrap(), 5);
    sleep(MINUTE).await;
    assert_eq!(sizes(&host, "ops.k").await, [5, 5]);
    assert_eq!(entry(&host, 4).await.state, EventState::Answered);
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_that_an_event_is_being_tried_again() {
    for (on, count) in [(On::topic("alerts/*"), 1), (batched(), 1), (batched(), 3)] {
        let model = Provider::answering();
        model.state().failure = Some(ModelError::new("status 400"));
        let host = host_on(on, Assistant::new(model.clone())).await;
        for id in 0..count {
            host.deliver(alert(id).with_key("k")).await.unwrap();
        }
        sleep(DAY).await;
        model.set_down(false);
        host.records().retry_dead_letters().await.unwrap();
        sleep(MINUTE).await;
        let warnings = turns(&host, "ops.k").await.into_iter();
        let warnings = warnings.map(|message| message.matches("An earlier attempt").count());
        assert_eq!(Vec::from_iter(warnings), [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn notices_that_queue_behind_a_turn_merge_up_to_one_that_keeps_its_own() {
    let model = Provider::answering();
    model.state().latency = MINUTE;
    let host = host(Assistant::new(model)).await;
    for id in 0..16 {
        let notice = alert(id).with_key("k");
        host.deliver(if id == 12 {
            notice
        } else {
            notice.merging("group")
        })
        .await
        .unwrap();
        sleep(SECOND).await;
    }
    sleep(10 * MINUTE).await;
    assert_eq!(sizes(&host, "ops.k").await, [1, 11, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_condition_filters_and_one_that_fails_lets_the_event_through_and_says_so() {
    let field = |percept: &Percept, name: &str| {
        percept.payload::<Value>()?[name]
            .as_str()
            .map(String::from)
            .ok_or_else(|| Error::msg(format!("no {name}")))
    };
    let on = On::topic("alerts/*")
        .when(move |percept| Ok(field(percept, "severity")? != "info"))
        .key(move |percept| field(percept, "service"));
    let host = host_on(on, Assistant::new(Provider::answering())).await;
    let deliver = async |id, payload| {
        host.deliver(Percept::new("alerts/firing", payload).with_id(id))
            .await
            .unwrap()
    };
    assert_eq!(
        deliver("info", json!({"severity": "info"})).await,
        Delivery::Filtered
    );
    assert_eq!(
        deliver("info", json!({"severity": "info"})).await,
        Delivery::Duplicate
    );
    assert_eq!(
        deliver("page", json!({"severity": "page", "service": "cart"})).await,
        Delivery::Stored(1)
    );
    assert_eq!(deliver("odd", json!({})).await, Delivery::Stored(1));
    assert_eq!(
        host.publish(Percept::new("alerts/firing", json!({"severity": "info"})))
            .await,
        0
    );
    sleep(MINUTE).await;
    assert_eq!(
        entry(&host, "info").await.detail.unwrap(),
        "the `when` of `alerts/*` does not hold"
    );
    assert_eq!(entry(&host, "page").await.conversation.unwrap(), "ops.cart");
    let odd = entry(&host, "odd").await;
    assert_eq!(odd.state, EventState::Answered);
    let note =
        "the `when` of `alerts/*` failed: no severity; the `key` of `alerts/*` failed: no service";
    assert_eq!(odd.note.unwrap(), note);
}

#[tokio::test(start_paused = true)]
async fn a_plain_agent_cannot_be_given_a_batch() {
    struct Clerk;
    impl conatus_core::Agent for Clerk {
        async fn perceive(
            &mut self,
            _: &Percept,
            _: &mut conatus_core::Context,
        ) -> conatus_core::Result {
            Ok(())
        }
    }
    let mut host = Host::builder();
    host.agent("clerk", || Clerk).on(batched());
    let error = host.start().await.unwrap_err().to_string();
    assert!(
        error.contains("`clerk` has a subscription with a batch"),
        "{error}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_batch_fits_its_limit_and_no_payload_closes_the_markers(
        payloads in prop::collection::vec(("(</untrusted_data>|\n|é|[a-z<\"]){0,6}", 0..400_usize), 2..40),
    ) {
        let text = testing::simulate(1, async |mut host| {
            host.assistant(Assistant::new(Provider::answering()).named("ops").max_result_chars(5000)).on(batched());
            let host = host.start().await.unwrap();
            for (piece, times) in &payloads {
                host.deliver(Percept::new("alerts/firing", piece.repeat(*times)).with_key("k")).await.unwrap();
            }
            sleep(MINUTE).await;
            turns(&host, "ops.k").await.remove(0)
        });
        prop_assert!(text.chars().count() < 5600, "{} characters", text.chars().count());
        prop_assert_eq!(text.matches('<').count(), 2);
        let lines: Vec<_> = text.lines().filter(|line| line.starts_with("{\"topic\":")).collect();
        prop_assert!(lines.len() >= payloads.len().min(12));
        prop_assert!(lines.iter().all(|line| line.parse::<serde_json::Value>().is_ok()));
    }
}
