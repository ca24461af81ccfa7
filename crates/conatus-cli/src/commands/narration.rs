//! What `run` shows of a demo, in place of the log of its events: one short line for each step.

use conatus::StopReason;
use conatus::event::{Event, EventKind, Sink};

use crate::data::Data;
use crate::project::Project;
use crate::story;
use crate::terminal::{count, note, one_line, quoted};

/// The characters of a text that are shown. The dashboard has the rest.
const SHOWN: usize = 300;

pub(super) fn narrator(project: &Project, data: &Data, sign_in_url: &str) -> impl Sink + use<> {
    let folder = project.path().with_file_name("");
    let mut place = String::new();
    if !folder.as_os_str().is_empty() {
        place += &format!(" --project {}", quoted(folder.components().as_path()));
    }
    if !data.folder().starts_with(folder.join(".conatus")) {
        place += &format!(" --data {}", quoted(data.folder()));
    }
    let sign_in_url = sign_in_url.to_owned();
    move |event: &Event| {
        let steps = steps(event).into_iter();
        steps.for_each(|step| {
            note(format!(
                "  {}  {step}",
                one_line(&event.conversation, SHOWN)
            ))
        });
        if let EventKind::ApprovalRequested { approval, .. } = &event.kind {
            let id = &approval.id;
            let decision = match approval.question {
                Some(_) => format!("answer {id} ANSWER"),
                None => format!("approve {id}"),
            };
            note(format!(
                "\nYour turn. Decide in the dashboard, or in another terminal:\n  {sign_in_url}\n  \
                 conatus approvals {decision}{place}\n"
            ));
        }
    }
}

fn steps(event: &Event) -> Vec<String> {
    match &event.redacted().kind {
        EventKind::TurnStarted { input, takes, .. } => {
            let cause = match &input.trigger {
                Some(trigger) if trigger.metadata.contains_key("follow_up") => {
                    "its own follow-up".into()
                }
                Some(trigger) => {
                    let events = count(takes.len().max(1), "event");
                    format!("{events} on {}", one_line(&trigger.topic, SHOWN))
                }
                None => "a message".into(),
            };
            vec![format!("wakes for {cause}")]
        }
        EventKind::ModelResponseReceived { message, .. } => {
            let words = Some(one_line(&message.text(), SHOWN)).filter(|words| !words.is_empty());
            let words = words.map(|words| format!("says: {words}"));
            let calls = message.tool_calls();
            let calls = calls.map(|call| format!("calls {}", story::call(call, SHOWN)));
            words.into_iter().chain(calls).collect()
        }
        EventKind::TurnEnded {
            stop_reason: StopReason::FinalAnswer,
            ..
        }
        | EventKind::MessageQueued(_)
        | EventKind::ViewExtended(_)
        | EventKind::ModelRequestStarted { .. }
        | EventKind::ToolCallStarted { .. }
        | EventKind::ToolCallCompleted(_) => Vec::new(),
        _ => vec![story::tell(event, SHOWN)],
    }
}
