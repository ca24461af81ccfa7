//! Brakes: nothing runs away, and honest work does not trip them.

use conatus_core::model::{Finish, Message};
use conatus_core::store::MemoryStore;
use conatus_core::testing::{self, SettableClock};
use conatus_core::{Assistant, Brake, EventState, Percept, StopReason, TokenBudget, WaitingFor};
use conatus_extras::Cron;
use jiff::SignedDuration;
use serde_json::json;
use tokio::time::sleep;

use super::host;
use crate::behaviour::provider::{Provider, calls, says, turn_of};
use crate::behaviour::support::{SECOND, World, assert_paired, clock, reply};
use crate::behaviour::waiting::{MINUTE, alert, entry, problems, states};

/// Makes one call for as long as it is offered tools.
fn tireless(tool: &'static str) -> Provider {
    Provider::new(move |request| match request.tools {
        [] => says("The pool is full. I changed nothing."),
        _ => calls(tool, json!({"text": "again"})),
    })
}

#[tokio::test(start_paused = true)]
async fn an_events_turn_gets_25_rounds_and_then_reports_and_is_a_dead_letter() {
    let world = World::default();
    let model = tireless("read");
    let host = host(Assistant::new(model.clone()).tools(world.tools())).await;
    host.deliver(alert("a").with_key("k")).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(world.ran().len(), 25);
    assert_eq!(model.state().served, 26);
    let dead = host
        .records()
        .dead_letters(None, 10)
        .await
        .unwrap()
        .items
        .remove(0);
    assert_eq!(
        dead.error,
        "the limit of 25 rounds is reached: the model had not answered"
    );
    assert_eq!(dead.report.unwrap(), "The pool is full. I changed nothing.");
    assert_eq!(host.snapshot().outcomes.failed, 1);
    let export = host.records().export("ops.k").await.unwrap().unwrap();
    assert_eq!(json!(export.events.last())["stop_reason"], "max_rounds");
    assert_eq!(host.assistant("ops").unwrap().replay(&export).unwrap(), 1);
    assert!(
        host.assistant("ops")
            .unwrap()
            .max_rounds(30)
            .replay(&export)
            .is_err()
    );

    let chat = host.create_conversation("ops").await.unwrap();
    let result = host.run_turn(&chat, "Look").await.unwrap();
    assert_eq!(result.rounds, 8);
    assert_eq!(model.state().served, 26 + 8);
}

#[tokio::test(start_paused = true)]
async fn calls_in_a_report_do_not_run() {
    let world = World::default();
    let model = Provider::new(|_| {
        Ok(reply(
            "Still looking.",
            &[("read", json!({}))],
            Finish::ToolCalls,
        ))
    });
    let host = host(Assistant::new(model).tools(world.tools()).max_rounds(2)).await;
    host.deliver(alert("a").with_key("k")).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(world.ran().len(), 2);
    assert_paired(&host.records().messages("ops.k").await.unwrap());
    assert_eq!(entry(&host, "a").await.state, EventState::DeadLetter);
}

#[tokio::test(start_paused = true)]
async fn every_end_without_an_answer_is_a_dead_letter() {
    let budget = TokenBudget {
        tokens_per_turn: Some(500),
        ..TokenBudget::default()
    };
    let crowded =
        Provider::new(|_| Ok(reply("", &vec![("read", json!({})); 9], Finish::ToolCalls)));
    let cut = Provider::new(|_| Ok(reply("Half an ans", &[], Finish::Length)));
    for (assistant, why) in [
        (
            Assistant::new(tireless("read")).budget(budget),
            "the turn's token budget is used up",
        ),
        (Assistant::new(crowded), "the model made 9 calls"),
        (Assistant::new(cut), "the reply was cut off"),
    ] {
        let host = host(assistant.tools(World::default().tools())).await;
        host.deliver(alert("a")).await.unwrap();
        sleep(MINUTE).await;
        let entry = entry(&host, "a").await;
        assert_eq!(entry.state, EventState::DeadLetter);
        assert!(entry.detail.as_ref().unwrap().starts_with(why), "{entry:?}");
        assert_eq!(host.snapshot().outcomes.succeeded, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsafe_call_is_refused_after_three_runs_in_a_row_and_the_model_is_told() {
    for (limit, runs) in [(None, 3), (Some(5), 5)] {
        let world = World::default();
        let model = Provider::new(|request| match turn_of(request).1 {
            7.. => says("I give up."),
            _ => Ok(reply(
                "",
                &[("read", json!({})), ("write", json!({"text": "x"}))],
                Finish::ToolCalls,
            )),
        });
        let mut assistant = Assistant::new(model).tools(world.tools());
        if let Some(limit) = limit {
            assistant = assistant.max_repeats(limit);
        }
        let host = host(assistant).await;
        for id in ["a", "b"] {
            host.deliver(alert(id).with_key("k")).await.unwrap();
        }
        sleep(MINUTE).await;
        assert_eq!(
            world.ran().iter().filter(|tool| *tool == "write").count(),
            2 * runs
        );
        assert_eq!(
            world.ran().iter().filter(|tool| *tool == "read").count(),
            2 * 7
        );
        assert_eq!(entry(&host, "a").await.brakes, [Brake::RepeatedCall]);
        let messages = host.records().messages("ops.k").await.unwrap();
        let told = &messages
            .iter()
            .flat_map(Message::tool_results)
            .last()
            .unwrap()
            .content;
        assert!(
            told.contains(&format!("has run {runs} times in a row")),
            "{told}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_differ_or_take_turns_are_not_refused() {
    let world = World::default();
    let model = Provider::new(|request| match turn_of(request).1 {
        round @ 0..10 => calls("write", json!({"text": (round % 2).to_string()})),
        10..20 => calls("set", json!({})),
        _ => says("Done."),
    });
    let host = host(Assistant::new(model).tools(world.tools())).await;
    host.deliver(alert("a")).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(world.ran().len(), 20);
    assert_eq!(entry(&host, "a").await.brakes, []);
}

#[tokio::test(start_paused = true)]
async fn agents_that_always_delegate_to_each_other_get_200_requests_for_one_event() {
    for (limit, requests) in [(None, 200), (Some(30), 30), (Some(500), 500)] {
        let model = Provider::new(|request| match request.tools {
            [] => says("Nobody knew."),
            [other, ..] => calls(&other.name, json!({"request": "You do it."})),
        });
        let mut host = testing::builder(1);
        let mut ops = Assistant::new(model.clone())
            .named("ops")
            .delegates(["dba"]);
        if let Some(limit) = limit {
            ops = ops.max_requests(limit);
        }
        host.assistant(ops).on("*");
        host.assistant(
            Assistant::new(model.clone())
                .named("dba")
                .delegates(["ops"]),
        );
        let host = host.start().await.unwrap();
        host.deliver(alert("a")).await.unwrap();
        sleep(20 * MINUTE).await;
        assert_eq!(model.state().requests, requests);
        let entry = entry(&host, "a").await;
        assert_eq!(entry.state, EventState::DeadLetter);
        assert_eq!(entry.brakes, [Brake::Requests]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_given_many_rounds_is_not_cut_short_by_the_default_on_requests() {
    let assistant = Assistant::new(tireless("read"))
        .tools(World::default().tools())
        .max_rounds(250);
    assert_eq!(assistant.ask("Go").await.unwrap().rounds, 250);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_waking_is_slowed_and_reported_and_loses_nothing() {
    let model = Provider::answering();
    model.state().latency = SECOND / 100;
    let host = host(Assistant::new(model.clone())).await;
    for id in 0..360 {
        host.deliver(alert(id).with_key("loop")).await.unwrap();
    }
    sleep(20 * SECOND).await;
    assert_eq!(model.state().served, 120);
    assert_eq!(entry(&host, 200).await.waiting_for, Some(WaitingFor::Time));
    assert_eq!(problems(&host).await, ["slowed"]);

    host.deliver(alert("other").with_key("calm")).await.unwrap();
    assert_eq!(
        host.run_turn("ops.loop", "Stop that.")
            .await
            .unwrap()
            .stop_reason,
        StopReason::FinalAnswer
    );
    assert_eq!(entry(&host, "other").await.state, EventState::Answered);
    sleep(60 * MINUTE).await;
    let served = model.state().served;
    assert!((240..=244).contains(&served), "{served} turns");
    sleep(61 * MINUTE).await;
    assert_eq!(states(&host, 0..360).await, [EventState::Answered; 360]);
    assert_eq!(entry(&host, 150).await.brakes, [Brake::Slowed]);
    assert_eq!(problems(&host).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_thread_of_people_is_not_slowed() {
    let host = host(Assistant::new(Provider::answering())).await;
    for id in 0..200 {
        let message = Percept::message("slack/message", "Any news?")
            .with_key("thread")
            .with_id(id.to_string());
        host.deliver(message.from_person()).await.unwrap();
    }
    sleep(4 * MINUTE).await;
    assert_eq!(states(&host, 0..200).await, [EventState::Answered; 200]);
}

#[tokio::test(start_paused = true)]
async fn events_beyond_a_full_backlog_wait_in_the_mailbox() {
    let model = Provider::answering();
    model.set_down(true);
    model.state().latency = SECOND / 100;
    let host = host(Assistant::new(model.clone()).turns_per_hour(u32::MAX)).await;
    for id in 0..1010 {
        host.deliver(alert(id).with_key("k")).await.unwrap();
    }
    sleep(MINUTE).await;
    assert_eq!(host.snapshot().queued_items.min(9), 9);
    model.set_down(false);
    sleep(2 * MINUTE).await;
    assert_eq!(host.status().await.agents["ops"].totals.answered, 1010);
}

#[tokio::test(start_paused = true)]
async fn scheduled_runs_go_one_at_a_time_and_those_due_meanwhile_collapse() {
    for (overlaps, at_once) in [(false, 1), (true, 9)] {
        let model = Provider::answering();
        model.state().latency = 8 * SECOND;
        let mut host = testing::builder(1);
        let cron = Cron::every("poll", SECOND).unwrap();
        host.runner(
            host.topics(),
            if overlaps { cron.overlapping() } else { cron },
        );
        host.assistant(Assistant::new(model.clone()).named("ops"))
            .on("schedule/poll");
        let host = host.start().await.unwrap();
        sleep(MINUTE).await;
        assert_eq!(model.state().most_in_flight, at_once);
        if !overlaps {
            assert!(model.state().served >= 6, "{} runs", model.state().served);
            let collapsed = entry(&host, "schedule/poll/2030-01-01T00:00:03Z").await;
            assert_eq!(collapsed.state, EventState::Merged);
            assert_eq!(collapsed.brakes, [Brake::Overlap]);
            assert_eq!(
                entry(&host, collapsed.merged_into.unwrap()).await.state,
                EventState::Answered
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_schedule_that_a_waiting_run_holds_up_is_reported() {
    let mut host = testing::builder(1);
    host.runner(host.topics(), Cron::every("poll", MINUTE).unwrap());
    host.assistant(Assistant::new(tireless("pay")).tools(World::default().tools()))
        .on("schedule/poll");
    let host = host.start().await.unwrap();
    sleep(20 * MINUTE).await;
    assert_eq!(
        host.records()
            .pending_approvals(None, 100)
            .await
            .unwrap()
            .items
            .len(),
        1
    );
    assert_eq!(problems(&host).await, ["schedule"]);
}

#[tokio::test(start_paused = true)]
async fn schedules_and_batches_go_on_when_the_clock_jumps_ahead_and_back() {
    let month = SignedDuration::from_hours(30 * 24);
    for cron in [Cron::every("poll", MINUTE), Cron::new("poll", "* * * * *")] {
        let clock = SettableClock::new(clock());
        let model = Provider::answering();
        let mut host = testing::builder(1);
        host.store(MemoryStore::new()).clock(clock.clock());
        host.runner(host.topics(), cron.unwrap());
        let batched = conatus_core::engine::On::topic("alerts/*").batch(5 * MINUTE, 5 * MINUTE);
        host.assistant(Assistant::new(model.clone()).named("ops"))
            .on("schedule/poll")
            .on(batched);
        let host = host.start().await.unwrap();
        clock.jump(month);
        sleep(3 * MINUTE).await;
        host.deliver(alert("a")).await.unwrap();
        sleep(SECOND).await;
        clock.jump(-month);
        let before = model.state().served;
        sleep(10 * MINUTE).await;
        assert!(
            model.state().served - before >= 9,
            "{} runs",
            model.state().served - before
        );
        assert_eq!(entry(&host, "a").await.state, EventState::Answered);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_was_slowed_while_the_clock_was_ahead_goes_on_when_it_is_back() {
    let month = SignedDuration::from_hours(30 * 24);
    let clock = SettableClock::new(clock());
    let mut host = testing::builder(1);
    host.store(MemoryStore::new()).clock(clock.clock());
    host.assistant(
        Assistant::new(Provider::answering())
            .named("ops")
            .turns_per_hour(1),
    )
    .on("alerts/*");
    let host = host.start().await.unwrap();
    for id in ["a", "b", "c"] {
        host.deliver(alert(id).with_key("db")).await.unwrap();
    }
    sleep(MINUTE).await;
    clock.jump(month);
    sleep(3 * MINUTE).await;
    assert_eq!(entry(&host, "b").await.state, EventState::Answered);
    assert_eq!(entry(&host, "c").await.state, EventState::Waiting);

    clock.jump(-month);
    sleep(3 * MINUTE).await;
    assert_eq!(entry(&host, "c").await.state, EventState::Answered);
}
