//! Evaluations: what answers a call, what a report says, and what is refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use conatus_core::engine::On;
use conatus_core::model::{Message, ModelError, Price, Priced, Scripted, ScriptedReply};
use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{Assistant, Decision, Export, Host, Percept, Result};
use conatus_extras::ScriptFile;
use conatus_extras::eval::{Candidate, Case, Evaluation, Outcome, Report, Source, Status, draft};
use serde_json::{Value, json};

/// A tool that gives how often it has run.
fn counting(name: &str, effect: Effect) -> (Tool, Arc<AtomicUsize>) {
    let runs = Arc::new(AtomicUsize::new(0));
    let count = runs.clone();
    let tool = Tool::dynamic(
        name,
        "Counts.",
        json!({"type": "object", "additionalProperties": true}),
        move |_| {
            let run = count.fetch_add(1, SeqCst) + 1;
            async move { Ok(json!({"run": run})) }
        },
    );
    (tool.effect(effect), runs)
}

fn answered(case: Case) -> Case {
    case.expect("it answers", |it| it.stop_reason == "final_answer")
}

async fn report(case: Case, candidate: impl Into<Candidate>) -> Report {
    Evaluation::new([case]).run(candidate).await.unwrap()
}

async fn outcome(case: Case, candidate: impl Into<Candidate>) -> Outcome {
    let report = report(case.expect("anything", |_| true), candidate).await;
    report.assert_passed();
    report.items[0].runs[0].outcome.clone()
}

fn sources(outcome: &Outcome) -> Vec<(&str, Source)> {
    let calls = outcome.calls.iter();
    calls.map(|call| (&*call.tool, call.source)).collect()
}

#[tokio::test]
async fn only_pure_tools_run_in_specialists_too_and_nothing_is_stored() -> Result {
    let (read, reads) = counting("read", Effect::Pure);
    let (given, givens) = counting("given", Effect::Pure);
    let (note, notes) = counting("note", Effect::Idempotent);
    let (page, pages) = counting("page", Effect::External);
    let calls = ["read", "given", "note", "page"].map(|tool| (tool, json!({})));
    let specialist = Assistant::new(Scripted::new().calls_all(calls).says("Paged."))
        .named("dba")
        .tools([read, given, note, page]);
    let model = Scripted::new()
        .calls("ask_dba", json!({"request": "Look."}))
        .calls_unchecked("absent", json!({}))
        .says("Done.");
    let ops = Assistant::new(model)
        .delegate(specialist)
        .store(conatus_core::store::MemoryStore::new());

    let case = Case::message("a", "Go.").error("given", "it is down");
    let outcome = outcome(case, ops.clone()).await;
    assert_eq!(
        sources(&outcome),
        [
            ("ask_dba", Source::Ran),
            ("read", Source::Ran),
            ("given", Source::Given),
            ("note", Source::Skipped),
            ("page", Source::Skipped),
            ("absent", Source::Refused),
        ]
    );
    let runs = [reads, givens, notes, pages].map(|runs| runs.load(SeqCst));
    assert_eq!(runs, [1, 0, 0, 0]);
    assert_eq!(outcome.calls[2].result, "Tool error: it is down");
    assert!(outcome.calls[4].would_ask && !outcome.calls[3].would_ask);
    assert_eq!(outcome.calls[4].agent, "dba");
    assert_eq!((&*outcome.answer, outcome.rounds), ("Done.", 3));
    assert!(ops.records().conversation("evaluation").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_call_whose_arguments_were_coerced_is_known_for_what_it_was() {
    let properties = json!({"replicas": {"type": "integer"}, "zones": {"type": "array"}});
    let schema = json!({"type": "object", "properties": properties});
    let scale = Tool::dynamic("scale", "Scales.", schema, |_| async { Ok(json!("done")) });
    let written = json!({"replicas": "8", "zones": "[1]"});
    let model = Scripted::new().calls_unchecked("scale", written);
    let ops = Assistant::new(model.says("Scaled.")).tool(scale.effect(Effect::External));

    let outcome = outcome(Case::message("a", "Go."), ops).await;
    assert_eq!(sources(&outcome), [("scale", Source::Skipped)]);
    assert!(outcome.calls[0].would_ask);
}

#[tokio::test]
async fn an_event_passes_the_subscriptions_and_is_read_as_untrusted() {
    let model = Scripted::new().then(|messages| messages[0].text());
    let severe = On::topic("alerts/*").when(|it| Ok(it.payload::<Value>()?["severe"] == true));
    let ops = Candidate::from(Assistant::new(model).named("ops")).on("ops", severe);
    let event = |topic: &'static str, severe: bool| {
        Case::event("a", Percept::new(topic, json!({"severe": severe})))
    };
    let taken = outcome(event("alerts/disk", true), ops.clone()).await;
    assert!(taken.answer.contains("<untrusted_data>"), "{taken:?}");
    for case in [event("alerts/disk", false), event("other", true)] {
        assert_eq!(outcome(case, ops.clone()).await.stop_reason, "filtered");
    }
}

#[tokio::test]
async fn an_event_that_runs_out_of_rounds_fails_and_is_no_error() {
    let model = Scripted::new().calls("read", json!({})).says("I read.");
    let ops = Assistant::new(model).tool(counting("read", Effect::Pure).0);
    let case = answered(Case::event("a", Percept::signal("tick")));
    let report = report(case, ops.max_rounds(1)).await;
    assert_eq!((report.failed, report.errors), (1, 0), "{report}");
    assert_eq!(report.items[0].runs[0].outcome.stop_reason, "max_rounds");
}

/// A greeting, and then a turn that reads twice and is refused a page.
async fn recorded(model: Scripted) -> Result<Export> {
    let tools = [
        counting("read", Effect::Pure).0,
        counting("page", Effect::External).0,
    ];
    let assistant = Assistant::new(model).tools(tools);
    let chat = assistant.conversation();
    chat.send("Hello.").await?;
    let waiting = chat.send("Checkout is down.").await?;
    let refusal = Decision::deny("oncall").because("not at night");
    assistant.decide(&waiting.approvals[0].id, refusal).await?;
    Ok(chat.export().await?)
}

fn reading_and_paging(second: &str) -> Scripted {
    Scripted::new()
        .says("Hello.")
        .calls("read", json!({"of": "cpu", "password": "hunter22"}))
        .calls("read", json!({"password": "hunter22", "of": second}))
        .calls("page", json!({}))
        .then(|messages| Scripted::last_result(messages).to_owned())
}

#[tokio::test]
async fn a_redacted_recording_answers_the_calls_that_it_has_in_their_order() -> Result {
    let export = recorded(reading_and_paging("cpu")).await?.redacted();
    let (read, reads) = counting("read", Effect::Pure);
    let (page, pages) = counting("page", Effect::External);
    let today =
        |second| Assistant::new(reading_and_paging(second)).tools([read.clone(), page.clone()]);

    let same = outcome(Case::recording("a", &export, None)?, today("cpu")).await;
    assert!(
        same.calls
            .iter()
            .all(|call| call.source == Source::Recorded)
    );
    assert_eq!(same.calls[0].result, json!({"run": 1}));
    assert_eq!(same.calls[1].result, json!({"run": 2}));
    assert_eq!(same.answer, export.messages()?.last().unwrap().text());
    assert!(same.answer.contains("not at night") && same.calls[2].would_ask);
    assert_eq!((reads.load(SeqCst), pages.load(SeqCst)), (0, 0));

    let other = outcome(Case::recording("a", &export, None)?, today("disk")).await;
    assert_eq!(other.calls[1].source, Source::Ran);
    let first = outcome(Case::recording("a", &export, Some(1))?, today("cpu")).await;
    assert_eq!(first.answer, "Hello.");
    let missing = Case::recording("a", &export, Some(3)).unwrap_err();
    assert_eq!(missing.to_string(), "the conversation has no turn 3");
    Ok(())
}

#[tokio::test]
async fn a_recorded_event_has_its_whole_payload_and_nothing_from_before_a_reset() -> Result {
    let model = Scripted::new().says("Seen.");
    let mut host = Host::builder();
    host.assistant(Assistant::new(model.clone()).named("ops"));
    let host = host.start().await?;
    let chat = host.assistant("ops").unwrap().open("c")?;
    chat.send("Forget this.").await?;
    chat.reset().await?;
    let payload = json!({"log": "x".repeat(40_000)});
    let instance = host.agent("ops")?.key("c")?;
    let percept = Percept::new("logs", payload);
    instance.ask::<Value>(percept).await?;
    let export = chat.export().await?;
    host.stop().await;

    let model = model.recording();
    let case = Case::recording("a", &export, None)?;
    assert_eq!(
        outcome(case, Assistant::new(model.clone())).await.answer,
        "Seen."
    );
    let sent: Vec<_> = model.requests()[0]
        .messages
        .iter()
        .map(Message::text)
        .collect();
    assert!(
        sent.len() == 1 && sent[0].contains("The whole has 40037 characters"),
        "{sent:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_long_recording_starts_from_its_summary() -> Result {
    let script = r#"{"scripts": [{"replies": [{"say": "Noted."}]}]}"#;
    let assistant = Assistant::new(ScriptFile::parse("replies", script)?);
    let chat = assistant.clone().history_tokens(2000).conversation();
    for number in 0..60 {
        chat.send(format!("{number} {}", "word ".repeat(200)))
            .await?;
    }
    let export = chat.export().await?;
    let case = Case::recording("a", &export, None)?;
    let tokens = outcome(case, assistant).await.tokens;
    assert!((300..3000).contains(&tokens), "{tokens}");
    Ok(())
}

#[tokio::test]
async fn a_draft_expects_what_happened_and_has_no_secret() -> Result {
    let text = draft(&recorded(reading_and_paging("cpu")).await?, None, None)?;
    for part in [
        "turn = 2\n",
        r#"'calls.exists(c, c.tool == "page" && c.would_ask)'"#,
        r#"c.tool in ["read","page"]"#,
        "[redacted]",
    ] {
        assert!(text.contains(part), "no {part} in {text}");
    }
    assert!(!text.contains("hunter22"));
    Ok(())
}

#[tokio::test]
async fn a_failure_shows_the_expectation_the_values_and_the_transcript_without_secrets() {
    let model = Scripted::new()
        .calls("read", json!({"password": "hunter22"}))
        .says("All <fine>\u{1b}[2J.");
    let ops = Assistant::new(model).tool(counting("read", Effect::Pure).0);
    let case = Case::message("a & b", "Look.")
        .expect("it sees the password", |it| {
            it.calls[0].args["password"] == "hunter22"
        })
        .expect("it names the pool", |it| it.answer.contains("pool"));
    let report = report(case, ops).await;
    let text = report.to_string();
    let junit = report.junit();
    assert_eq!(
        text.split("\n\nCASE").next().unwrap(),
        r#"FAILED a & b (assistant)
  expected: it names the pool
    stop_reason = "final_answer"
    answer = "All <fine>\u001b[2J."
    calls[0] = {"agent":"assistant","tool":"read","args":{"password":"[redacted]"},"result":{"run":1},"ok":true,"denied":false,"would_ask":false,"source":"ran"}
  transcript:
    assistant gets: Look.
    assistant calls read with {"password":"[redacted]"}
    read (ran): {"run":1}
    assistant says: All <fine>\u{1b}[2J."#
    );
    assert!(junit.contains(r#"<testcase name="a &amp; b" classname="assistant""#));
    assert!(junit.contains(r#"<failure message="it names the pool">"#));
    assert!(!junit.contains(['\u{1b}']) && !junit.contains("<fine>"));
    assert!(!json!(report).to_string().contains("hunter22"));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_any_model_is_an_error_and_no_failure() {
    let down = || Scripted::new().then(|_| ModelError::unavailable("no connection"));
    let asking = Scripted::new().calls("ask_dba", json!({"request": "Look."}));
    let team =
        Assistant::new(asking.says("No idea.")).delegate(Assistant::new(down()).named("dba"));
    let message = || Case::message("a", "Go.");
    for (case, assistant) in [
        (answered(message()), Assistant::new(down())),
        (
            answered(Case::event("a", Percept::signal("tick"))),
            Assistant::new(down()),
        ),
        (answered(message()), team),
        (
            message().expect_judged("It is kind.", down()),
            Assistant::new(Scripted::new().says("Hello.")),
        ),
    ] {
        let report = report(case, assistant).await;
        assert_eq!(
            (report.passed, report.failed, report.errors),
            (0, 0, 1),
            "{report}"
        );
        assert!(report.items[0].pass_rate.is_none());
        assert!(report.to_string().contains("no connection"), "{report}");
        assert!(report.junit().contains("<error message="));
    }
}

#[tokio::test]
async fn a_judge_reads_the_transcript_and_its_verdict_is_marked() {
    let judge = Scripted::new().then(|messages| {
        let holds = messages[0].text().contains("says: Sorry");
        json!({"reason": "I looked for an apology.", "holds": holds}).to_string()
    });
    for (answer, status) in [("Sorry.", Status::Passed), ("No.", Status::Failed)] {
        let case = Case::message("a", "It broke.").expect_judged("It apologises.", judge.clone());
        let report = report(case, Assistant::new(Scripted::new().says(answer))).await;
        assert_eq!(report.items[0].status, status, "{report}");
        assert!(
            report
                .to_string()
                .contains(&format!("{status}, model-judged"))
        );
        let check = &report.items[0].runs[0].checks[0];
        assert_eq!(check.judged_by.as_deref(), Some("scripted:steps"));
        assert_eq!(check.reason.as_deref(), Some("I looked for an apology."));
    }
}

#[tokio::test]
async fn runs_give_a_rate_with_wilsons_interval_and_models_stand_side_by_side() -> Result {
    let asked = AtomicUsize::new(0);
    let moody = Scripted::new().then(move |_| match asked.fetch_add(1, SeqCst) % 5 {
        0 => ScriptedReply::from("No."),
        _ => ScriptedReply::from("Yes."),
    });
    let steady = Priced::new(Scripted::new().says("Yes."), Price::new(1000.0, 1000.0));
    let case = Case::message("agrees", "Well?").expect("yes", |it| it.answer == "Yes.");
    let heard = Arc::new(AtomicUsize::new(0));
    let count = heard.clone();
    let report = Evaluation::new([case])
        .runs(10)
        .on_progress(move |it| {
            assert_eq!((it.done, it.total), (count.fetch_add(1, SeqCst) + 1, 20))
        })
        .compare([
            Candidate::new("moody", [Assistant::new(moody)]),
            Candidate::new("steady", [Assistant::new(steady)]),
        ])
        .await?;
    assert_eq!(heard.load(SeqCst), 20);
    let rate = report.items[0].pass_rate.unwrap();
    assert!((rate.low - 0.4902).abs() < 1e-4 && (rate.high - 0.9433).abs() < 1e-4);
    let text = report.to_string();
    assert!(text.contains("In 2 of 10 runs"), "{text}");
    assert!(
        text.contains("agrees    failed 8/10 (49-94%)   passed 10/10 (72-100%)"),
        "{text}"
    );
    assert!(report.models[0].usd.is_none() && report.models[1].usd.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn cases_run_side_by_side_up_to_the_jobs() -> Result {
    let slow = Tool::new("slow", "Waits.", |(): ()| async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        Ok::<_, ToolError>("done")
    });
    let model = Scripted::new().calls("slow", json!({})).says("Done.");
    let ops = Assistant::new(model).tool(slow.effect(Effect::Pure));
    let cases = (0..6).map(|number| answered(Case::message(number.to_string(), "Go.")));
    let report = Evaluation::new(cases).jobs(3).run(ops).await?;
    assert_eq!((report.passed, report.models[0].seconds.round()), (6, 20.0));
    Ok(())
}

#[tokio::test]
async fn what_could_prove_nothing_is_refused_before_a_model_is_asked() {
    let model = Scripted::new().says("Hello.").recording();
    let specialist = Assistant::new(model.clone()).named("dba");
    let ops = Assistant::new(model.clone()).delegate(specialist);
    let case = || answered(Case::message("a", "Go."));
    for (evaluation, problem) in [
        (Evaluation::new([]), "needs a case"),
        (
            Evaluation::new([case(), Case::message("b", "Go.")]),
            "`b` has no expectation",
        ),
        (
            Evaluation::new([case(), case()]),
            "two cases are called `a`",
        ),
        (Evaluation::new([case()]).runs(0), "1 to 1000 runs"),
        (Evaluation::new([case().agent("other")]), "lacks the agent"),
        (
            Evaluation::new([case().result("raed", 1)]),
            "no tool of its agent",
        ),
        (
            Evaluation::new([case().result("ask_dba", 1)]),
            "a specialist",
        ),
    ] {
        let error = evaluation.run(ops.clone()).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    assert!(model.requests().is_empty());
}
