//! An assistant and a plain agent pass the same gate, also when the rules change while a call
//! waits.

use std::time::Duration;

use conatus_core::event::EventKind;
use conatus_core::model::{Finish, Scripted};
use conatus_core::store::{Batch, Store, Table};
use conatus_core::tool::{ApprovalRule, Effect, Program, Tool, ToolError};
use conatus_core::{Agent, Approval, Assistant, Context, Decision, Host, Percept, Result};
use serde_json::{Value, json};

use super::disk::Disk;
use super::support::{SECOND, World, reply, waiting};

/// The call takes a minute, which leaves time to kill it.
fn arguments() -> Value {
    json!({"seconds": "60"})
}

struct Payer;

impl Agent for Payer {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> Result {
        match cx.call_tool::<Value>("pay", arguments()).await {
            Ok(_) => Ok(()),
            Err(error) if error.downcast_ref::<ToolError>().is_some() => Err(error.permanent()),
            Err(error) => Err(error),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Caller {
    Assistant,
    PlainAgent,
}

/// One agent that calls `pay` once, over several lives of its host.
struct Case {
    caller: Caller,
    disk: Disk,
    world: World,
}

impl Case {
    fn both() -> [Self; 2] {
        [Caller::Assistant, Caller::PlainAgent].map(|caller| Self {
            caller,
            disk: Disk::new(),
            world: World::default(),
        })
    }

    fn pay(&self, effect: Effect) -> Tool {
        self.world.tool("pay", effect)
    }

    fn life<T>(&self, tool: Tool, life: impl AsyncFnOnce(&Host) -> T) -> T {
        let outcome = self.disk.life(async |mut host| {
            match self.caller {
                Caller::Assistant => {
                    let model = Scripted::new().replies(reply(
                        "",
                        &[("pay", arguments())],
                        Finish::ToolCalls,
                    ));
                    host.assistant(
                        Assistant::new(model.says("Done."))
                            .named("payer")
                            .tool(tool),
                    )
                    .on("bill");
                }
                Caller::PlainAgent => {
                    host.tool(tool);
                    host.keyed("payer", |_| Payer).on("bill");
                }
            }
            let host = host.start().await.unwrap();
            tokio::time::sleep(Duration::from_secs(10)).await;
            life(&host).await
        });
        outcome.unwrap()
    }

    /// The first life, which ends a second after the percept: in the call, or while that waits for
    /// a person.
    fn begin(&self, tool: Tool) {
        self.life(tool, async |host| {
            host.deliver(Percept::signal("bill").with_key("a"))
                .await
                .unwrap();
            tokio::time::sleep(SECOND).await;
        });
    }
}

/// Approves the one call that waits, and gives the approvals that wait afterwards.
async fn approve(host: &Host, by: &str) -> Vec<Approval> {
    let pending = waiting(host.records()).await;
    assert_eq!(pending.len(), 1);
    host.records()
        .decide(&pending[0].id, Decision::approve(by))
        .await
        .unwrap();
    tokio::time::sleep(100 * SECOND).await;
    waiting(host.records()).await
}

fn only(approver: &str) -> ApprovalRule {
    ApprovalRule {
        approvers: vec![approver.into()],
        ..ApprovalRule::default()
    }
}

#[test]
fn an_approval_by_someone_who_is_no_longer_an_approver_is_asked_for_again() {
    for case in Case::both() {
        case.begin(case.pay(Effect::External).approval(only("oncall")));
        case.life(
            case.pay(Effect::External).approval(only("finance")),
            async |host| {
                let again = approve(host, "oncall").await;
                assert_eq!(case.world.ran().len(), 0, "{:?}", case.caller);
                assert_eq!(again[0].approvers, ["finance"]);

                assert_eq!(approve(host, "finance").await, []);
                assert_eq!(case.world.ran(), ["pay"], "{:?}", case.caller);
            },
        );
    }
}

#[test]
fn a_second_approval_still_says_that_the_outcome_is_unknown() {
    let retyped = json!({"type": "object", "properties": {"seconds": {"type": "string"}}});
    for case in Case::both() {
        case.begin(case.pay(Effect::Write));
        case.life(case.pay(Effect::Write), async |host| {
            assert!(waiting(host.records()).await[0].outcome_unknown)
        });
        let again = case.life(Tool::declared("pay", "", retyped.clone()), async |host| {
            approve(host, "oncall").await
        });
        assert_eq!(again[0].arguments, arguments());
        assert!(again[0].outcome_unknown, "{:?}", case.caller);
    }
}

#[test]
fn a_call_that_was_unsafe_when_it_was_cut_short_goes_to_a_person_whatever_it_is_now() {
    for case in Case::both() {
        case.begin(case.pay(Effect::Write));
        let pending = case.life(case.pay(Effect::Idempotent), async |host| {
            waiting(host.records()).await
        });
        assert_eq!(case.world.ran(), ["pay"], "{:?}", case.caller);
        assert!(pending[0].outcome_unknown);
    }
}

#[test]
fn a_call_whose_tool_has_gone_since_it_was_cut_short_may_have_happened() {
    for case in Case::both() {
        case.begin(case.pay(Effect::Write));
        let told = case.life(
            case.world.tool("other", Effect::Pure),
            async |host| match case.caller {
                Caller::Assistant => {
                    json!(host.records().export("payer.a").await.unwrap()).to_string()
                }
                Caller::PlainAgent => {
                    host.records()
                        .dead_letters(None, 1)
                        .await
                        .unwrap()
                        .items
                        .remove(0)
                        .error
                }
            },
        );
        assert!(
            told.contains("may or may not have happened"),
            "{:?}: {told}",
            case.caller
        );
    }
}

#[test]
fn an_approval_lapses_when_what_the_tool_does_has_changed() {
    let changes: [fn(Tool) -> Tool; 3] = [
        |tool| tool.effect(Effect::Write).approval(ApprovalRule::default()),
        |tool| tool.version("2.0.0"),
        |tool| tool.identity("another bank"),
    ];
    for change in changes {
        for case in Case::both() {
            case.begin(case.pay(Effect::External));
            case.life(change(case.pay(Effect::External)), async |host| {
                assert_eq!(approve(host, "oncall").await.len(), 1, "{:?}", case.caller);
                assert_eq!(case.world.ran().len(), 0, "{:?}", case.caller);

                assert_eq!(approve(host, "oncall").await, []);
                assert_eq!(case.world.ran(), ["pay"], "{:?}", case.caller);
            });
        }
    }
}

/// Makes the data look as if it was stored in this format before approvals had fingerprints.
async fn remove_fingerprints(disk: &Disk, mut approval: Approval, format: u32) {
    let mut batch = Batch::default();
    approval.fingerprint = None;
    batch.put(
        Table("approvals"),
        &approval.id,
        json!(approval).to_string(),
    );
    batch.delete_prefix(Table("meta"), "");
    if format == 2 {
        batch.put(Table("meta"), "format", "2");
    }
    let mut rewritten = Batch::default();
    if let Some(id) = &approval.conversation {
        batch.forget(id, 0..=u64::MAX);
        for mut event in disk.events(id, 0, usize::MAX).await.unwrap() {
            if let EventKind::ApprovalRequested { approval, .. } = &mut event.kind {
                approval.fingerprint = None;
            }
            rewritten.append(event);
        }
    }
    disk.commit(batch).await.unwrap();
    disk.commit(rewritten).await.unwrap();
}

#[test]
fn an_approval_without_a_fingerprint_is_bound_at_the_first_start() {
    for (format, identity, asked_again) in [(1, "second", 1), (2, "second", 1), (2, "first", 0)] {
        for case in Case::both() {
            case.begin(case.pay(Effect::External));
            case.life(case.pay(Effect::External), async |host| {
                let approval = waiting(host.records()).await.remove(0);
                remove_fingerprints(&case.disk, approval, format).await;
            });
            case.life(case.pay(Effect::External).identity("first"), async |_| {});
            let again = case.life(
                case.pay(Effect::External).identity(identity),
                async |host| approve(host, "oncall").await,
            );
            let which = format!("{:?}, format {format}, {identity}", case.caller);
            assert_eq!(again.len(), asked_again, "{which}");
            assert_eq!(case.world.ran().len(), 1 - asked_again, "{which}");
        }
    }
}

#[test]
fn a_fingerprint_covers_what_a_tool_does_and_not_how_it_is_described() {
    let of_schema = |schema| Tool::declared("pay", "Pay.", schema).fingerprint();
    let plain = of_schema(json!({
        "properties": {"description": {"type": "string"}, "to": {"items": {"type": "string"}}},
        "required": ["description", "to"],
    }));
    let described = json!({
        "title": "Payment",
        "required": ["to", "description"],
        "properties": {
            "to": {"items": {"type": "string", "description": "An account."}},
            "description": {"type": "string", "description": "What it is for."},
        },
    });
    assert_eq!(
        Tool::declared("pay", "Send money.", described).fingerprint(),
        plain
    );
    let retyped = of_schema(json!({
        "properties": {"description": {"type": "integer"}, "to": {"items": {"type": "string"}}},
        "required": ["description", "to"],
    }));
    assert_ne!(retyped, plain);

    let of_program = |program| Tool::program("pay", "", json!({}), program).fingerprint();
    let pay = || Program::new(["./pay.sh"]);
    assert_ne!(
        of_program(pay()),
        of_program(Program::new(["./pay.sh", "--twice"]))
    );
    assert_ne!(
        of_program(pay().env("BANK", "test")),
        of_program(pay().env("BANK", "real"))
    );
    assert_eq!(
        of_program(pay().secret("KEY", "old")),
        of_program(pay().secret("KEY", "new"))
    );
    assert_eq!(of_program(pay()), of_program(pay().dir("moved")));
}

/// The form is stored, so a change of it would make every approval that waits lapse.
#[test]
fn a_fingerprint_keeps_its_form() {
    let tool = Tool::program("pay", "", json!({"type": "object"}), Program::new(["pay"]));
    assert_eq!(tool.fingerprint(), "c1cd2b670b95d3c5ca49edaeb1764572");
}
