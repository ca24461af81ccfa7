use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use conatus_core::tool::{Effect, ErrorCode, Tool, ToolError};
use conatus_core::{Agent, Capability, Context, Error, Knowledge, Mape, MapeK, Percept, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::puppet::*;

#[test]
fn knowledge_counts_its_changes() {
    let mut knowledge = Knowledge::new();
    knowledge.clear();
    assert!(!knowledge.remove("a"));
    assert_eq!(knowledge.version(), 0);
    knowledge.set("a", 1_u8);
    knowledge.set("A", "text");
    assert_eq!(knowledge.get::<u64>("a").unwrap(), Some(1));
    assert!(knowledge.get::<u64>("A").is_err());
    assert_eq!(knowledge.get_or_default::<u64>("b").unwrap(), 0);
    assert!(knowledge.get_or_default::<u64>("A").is_err());
    assert!(knowledge.remove("a"));
    knowledge.clear();
    assert_eq!(knowledge.version(), 4);
    assert_eq!(knowledge.keys().count(), 0);
}

#[test]
fn a_payload_is_not_serialized_in_process() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Partly(#[serde(skip)] u32, u32);
    let percept = Percept::new("x", Partly(1, 2));
    assert_eq!(percept.payload::<Partly>().unwrap().0, 1);
    assert_eq!(percept.payload::<Value>().unwrap(), json!([2]));
    assert!(
        percept
            .payload::<String>()
            .unwrap_err()
            .to_string()
            .starts_with("the value is not a `alloc::string::String`")
    );
}

/// Counts in `self` and in knowledge, and answers with both.
struct Tally(u32);

impl Agent for Tally {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        self.0 += 1;
        let known = cx.knowledge().get_or_default::<u32>("count")? + 1;
        if percept.topic() != "peek" {
            cx.knowledge().set("count", known);
        }
        assert!(percept.topic() != "panic" || cx.attempt() > 1);
        cx.reply((self.0, known));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn knowledge_starts_from_the_builder_and_outlasts_a_panic_that_changed_it() {
    let mut initial = Knowledge::new();
    initial.set("count", 10);
    let (host, _, _) = start(|host, _| _ = host.agent("t", || Tally(0)).knowledge(initial)).await;
    let tally = host.agent("t").unwrap();
    for (topic, expected) in [("x", (1, 11)), ("x", (2, 12)), ("panic", (1, 13))] {
        assert_eq!(tally.ask::<(u32, u32)>(say(topic)).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_keyed_agent_leaves_memory_and_keeps_its_knowledge() {
    let (host, _, _) = start(|host, _| _ = host.keyed("t", |_| Tally(0))).await;
    let knows = host.agent("t").unwrap().key("knows").unwrap();
    let blank = host.agent("t").unwrap().key("blank").unwrap();
    knows.ask::<Value>(say("x")).await.unwrap();
    for used in 1..4 {
        assert_eq!(
            blank.ask::<(u32, u32)>(say("peek")).await.unwrap(),
            (used, 1)
        );
        pass(290_000).await;
    }
    pass(20_000).await;
    // No store holds the other one's knowledge, so that stays.
    assert_eq!(host.snapshot().agents[1].instances, 1);
    assert_eq!(knows.ask::<(u32, u32)>(say("x")).await.unwrap(), (1, 2));
    assert_eq!(blank.ask::<(u32, u32)>(say("peek")).await.unwrap(), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn idle_instances_past_their_number_leave_early() {
    let (host, _, _) =
        start(|host, _| _ = host.keyed("t", |_| Tally(0)).keep_idle(ms(60_000), 10)).await;
    for key in 0..100 {
        host.agent("t")
            .unwrap()
            .ask::<Value>(say("peek").with_key(key.to_string()))
            .await
            .unwrap();
    }
    pass(1000).await;
    assert_eq!(host.snapshot().agents[1].instances, 10);
}

struct Thermostat(Log);

impl MapeK for Thermostat {
    type Observation = u32;
    type Analysis = bool;
    type Plan = &'static str;

    async fn monitor(&mut self, cx: &mut Context) -> Result<u32> {
        let reading = cx.knowledge().get_or_default::<u32>("observe:reading")? + 1;
        cx.knowledge().set("observe:reading", reading);
        self.0.add(format!("monitor({reading})"));
        Ok(reading)
    }

    async fn analyze(&mut self, reading: u32, _: &mut Context) -> Result<bool> {
        Ok(reading > 1)
    }

    async fn plan(&mut self, hot: bool, cx: &mut Context) -> Result<&'static str> {
        if hot && cx.attempt() == 1 {
            Err(Error::msg("no plan"))
        } else {
            Ok(if hot { "cool" } else { "heat" })
        }
    }

    async fn execute(&mut self, plan: &'static str, _: &mut Context) -> Result {
        self.0.add(plan);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn mape_k_cycles_on_ticks_and_a_retry_begins_at_monitor() {
    let (host, _, log) = start(|host, log| {
        let log = log.clone();
        host.agent("m", move || Mape(Thermostat(log.clone())))
            .every(ms(1000));
    })
    .await;
    host.agent("m")
        .unwrap()
        .send(say("not a tick"))
        .await
        .unwrap();
    pass(2900).await;
    assert_eq!(log.text(), "monitor(1) heat monitor(2) monitor(2) cool");
}

#[tokio::test(start_paused = true)]
async fn a_retry_gets_back_its_steps_times_and_random_numbers() {
    let (host, _, log) = start(|host, log| {
        host.agent(
            "b",
            log.acting(handler!(|_, cx, log| {
                let attempt = cx.attempt();
                let unordered: HashMap<_, _> = (0..20).map(|key| (key, key)).collect();
                let one = cx.step("one", unordered, async { Ok(attempt) }).await?;
                let many = cx.steps("many", [30, 20, 10], async |time| {
                    pass(time).await;
                    if time == 20 && attempt == 1 {
                        Err(Error::msg("not yet"))
                    } else {
                        Ok(attempt)
                    }
                });
                let many = many.await.map_err(|error| error.to_string());
                log.add(format!("{one} {many:?}"));
                log.add(format!(
                    "{} {} {}",
                    cx.now(),
                    cx.random().u64(..),
                    cx.item_id()
                ));
                many.map_err(Error::msg)?;
            })),
        );
    })
    .await;
    host.agent("b").unwrap().ask::<()>(say("x")).await.unwrap();
    let lines = log.lines();
    assert_eq!(
        [&lines[0], &lines[2]],
        ["1 Err(\"not yet\")", "1 Ok([1, 2, 1])"]
    );
    assert_eq!(lines[1], lines[3]);
    assert_eq!(lines[1].rsplit(' ').next().unwrap().len(), 32);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_differs_fails_the_percept_even_if_the_error_is_swallowed() {
    let (host, _, _) = start(|host, log| {
        host.agent(
            "b",
            log.acting(handler!(|percept, cx, _| {
                let attempt = cx.attempt();
                let (name, input) = if percept.topic() == "name" {
                    (format!("try{attempt}"), 0)
                } else {
                    ("same".into(), attempt)
                };
                cx.step(&name, input, async { Ok(()) }).await.ok();
                assert_ne!(attempt, 1);
            })),
        );
    })
    .await;
    for (topic, why) in [
        ("name", "step 0 was `try1` before, and is now `try2`"),
        ("input", "step 0, `same`, had another input before"),
    ] {
        let error = host
            .agent("b")
            .unwrap()
            .ask::<()>(say(topic))
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("the agent did not answer: {why}")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_repeats_only_the_failed_calls_that_are_safe() {
    let (host, _, log) = start(|host, log| {
        for (name, effect, fails) in [
            ("done", Effect::Write, false),
            ("unsafe", Effect::Write, true),
            ("safe", Effect::Pure, true),
        ] {
            let log = log.clone();
            let run = move |_| {
                log.add(name);
                std::future::ready(if fails {
                    Err(ToolError::failed("no luck"))
                } else {
                    Ok(json!(1))
                })
            };
            host.tool(Tool::dynamic(name, "", json!({"type": "object"}), run).effect(effect));
        }
        let make = log.acting(handler!(|_, cx, _| {
            assert_eq!(cx.call_tool::<u32>("done", json!({})).await?, 1);
            assert_eq!(
                cx.call_tool::<u32>("unsafe", json!({}))
                    .await
                    .unwrap_err()
                    .to_string(),
                "no luck"
            );
            cx.call_tool::<u32>("safe", json!({})).await?;
        }));
        host.agent("b", make);
    })
    .await;
    host.agent("b")
        .unwrap()
        .ask::<()>(say("x"))
        .await
        .unwrap_err();
    assert_eq!(log.text(), "done unsafe safe safe safe");
    let agent = host.snapshot().agents.remove(1);
    assert_eq!(agent.tool_calls, 5);
    assert_eq!(agent.tool_errors, 4);
    assert_eq!(agent.last_tool.as_deref(), Some("safe"));
}

#[tokio::test(start_paused = true)]
async fn a_plain_agent_sees_and_calls_only_its_tools() {
    let (host, _, log) = start(|host, log| {
        let tool = |name| {
            Tool::dynamic(name, "", json!({"type": "object"}), async |call| {
                Ok(json!(call.agent))
            })
        };
        let make = log.acting(handler!(|_, cx, log| {
            for tool in cx.tools().tools().iter() {
                log.add(tool.name());
            }
            log.add(cx.call_tool::<String>("open", json!({})).await?);
            for (name, arguments) in [("secret", json!({})), ("open", json!([]))] {
                let error = cx.call_tool::<String>(name, arguments).await.unwrap_err();
                log.add(error.downcast_ref::<ToolError>().unwrap().code);
            }
        }));
        host.tool(tool("open"))
            .tool(tool("secret"))
            .agent("b", make)
            .toolbox(|tools| tools.deny(["secret"]));
    })
    .await;
    host.agent("b").unwrap().ask::<()>(say("x")).await.unwrap();
    assert_eq!(
        log.text(),
        format!(
            "open b {} {}",
            ErrorCode::ToolNotFound,
            ErrorCode::ValidationFailed
        )
    );
}

struct Visits(AtomicU32);

impl Capability for Visits {
    fn attach(&self, cx: &mut Context) -> Result {
        assert_eq!(cx.items().keys().count(), 0);
        let visit = self.0.fetch_add(1, Ordering::Relaxed);
        cx.items().set("visit", visit);
        assert_ne!(visit, 11);
        if visit == 10 {
            Err(Error::msg("not attached"))
        } else {
            Ok(())
        }
    }
}

struct Absent;

impl Capability for Absent {}

#[tokio::test(start_paused = true)]
async fn a_capability_attaches_to_every_attempt_and_its_failure_is_contained() {
    let (host, _, log) = start(|host, log| {
        host.capability(Visits(0.into()))
            .capability(Visits(10.into()));
        host.agent(
            "b",
            log.acting(handler!(|_, cx, log| {
                assert!(cx.capability::<Absent>().is_none());
                log.add(format!(
                    "{:?} {:?}",
                    cx.items().get::<u32>("visit").unwrap(),
                    cx.capability::<Visits>().unwrap().0
                ));
            })),
        );
    })
    .await;
    host.agent("b").unwrap().ask::<()>(say("x")).await.unwrap();
    assert_eq!(log.text(), "Some(12) 13");
    assert_eq!(host.capabilities().len(), 1);
}
