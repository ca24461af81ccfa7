//! What becomes of one turn when things go wrong. Each run of the tool prints a line, and so does
//! the outcome.

use conatus_core::model::{Model, ModelError, OnDelta, Reply, Request};
use conatus_core::{BoxFuture, TurnResult};
use conatus_models::Provider;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::json;

use crate::adder;
use crate::measure::{Args, Result};
use crate::turn::open_store;

/// `stress port= stream=`: the mock misbehaves once.
pub(crate) async fn stress(args: &Args) -> Result {
    args.allow(&["port", "stream"])?;
    let conversation = adder::assistant(adder::model(args)?, print_run).conversation();
    print_outcome(&adder::send(&conversation, "start=100".into(), args.flag("stream")?).await?);
    Ok(())
}

/// `crash port= dir= durability= kill=`: the process dies after the second effect, either `in-tool`
/// or `after-tool`, as the next request begins. With `kill=no` it resumes the turn.
pub(crate) async fn crash(args: &Args) -> Result {
    args.allow(&["port", "dir", "durability", "kill"])?;
    let (in_tool, after_tool) = match args.get("kill", String::from("no"))?.as_str() {
        "in-tool" => (true, false),
        "after-tool" => (false, true),
        "no" => (false, false),
        other => return Err(format!("kill is in-tool, after-tool or no, not `{other}`").into()),
    };
    let assistant = adder::assistant(
        Doomed {
            model: adder::model(args)?,
            armed: after_tool,
        },
        move |a, b| {
            print_run(a, b);
            die_after_second_effect(in_tool);
        },
    );
    let conversation = assistant.store(open_store(args)?).open("thread")?;
    let result = if in_tool || after_tool {
        adder::send(&conversation, "start=100".into(), false).await?
    } else {
        conversation
            .resume()
            .await?
            .ok_or("there is no turn to resume")?
    };
    print_outcome(&result);
    Ok(())
}

fn print_run(a: i64, b: i64) {
    println!("{}", json!({"tool": [a, b]}));
}

fn print_outcome(result: &TurnResult) {
    let outcome = match (
        result.text(),
        result
            .approvals
            .iter()
            .find(|approval| approval.outcome_unknown),
    ) {
        (Ok(answer), _) => json!({"answer": answer}),
        // The harness shows only `answer` after a crash. Nobody is here to decide, and the call is
        // not run again.
        (Err(_), Some(call)) => {
            json!({"answer": format!("(none: {} {} has an unknown outcome, and waits for a person)", call.tool, call.arguments)})
        }
        (Err(error), None) => json!({"error": error.to_string()}),
    };
    println!("{outcome}");
}

fn die_after_second_effect(armed: bool) {
    if armed && adder::tool_runs() == 2 {
        kill_process(getpid(), Signal::KILL).ok();
    }
}

struct Doomed {
    model: Provider,
    armed: bool,
}

impl Model for Doomed {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn reply<'a>(
        &'a self,
        request: Request<'a>,
        on_delta: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, std::result::Result<Reply, ModelError>> {
        die_after_second_effect(self.armed);
        self.model.reply(request, on_delta)
    }
}
