//! `status`: whether the agents are doing their work, and what has become of one event.

use conatus::{
    AccountEntry, AgentAccount, Brake, EventState, Problem, Status, Timestamp, WaitingFor,
};
use serde_json::json;

use crate::args;
use crate::data::Data;
use crate::failure::{Failure, Result};
use crate::story::name_of;
use crate::terminal::{count, local_time, one_line, print, print_json, print_table};

/// The kind of the problem that no host answers.
const NO_HOST: &str = "host";
/// The characters of a problem or a detail that are shown.
const SHOWN: usize = 1000;

pub(super) async fn status(args::Status { id, place, output }: args::Status) -> Result {
    let data = Data::at(&place)?;
    if let Some(id) = id {
        return event(&data, &id, output.json).await;
    }
    let status = find(&data).await?;
    let printed = if output.json {
        print_json(&status)
    } else {
        show(&status)
    };
    match printed {
        // A reader that has gone away must not make a bad status look good.
        Ok(()) | Err(Failure::Exit(_)) if !status.ok => Err(Failure::Exit(1)),
        other => other,
    }
}

/// The status as the host tells it, or else as the records do.
async fn find(data: &Data) -> Result<Status> {
    let folder = data.folder().display();
    let message = match data.host()? {
        Some(api) => match api.get(&["status"]).await {
            Ok(status) => return Ok(status),
            Err(failure) => format!(
                "The host gives no status: {}",
                failure.message().unwrap_or_default()
            ),
        },
        None if let Some(postgres) = data.database()? => match postgres.workers().await? {
            0 => format!(
                "No worker is running on {postgres}, so no event is handled. Start one with `conatus run`."
            ),
            _ => return Ok(data.read()?.status().await),
        },
        None if data.cluster()?.is_some() => {
            format!("No host is running on {folder}. Other workers of its cluster may be.")
        }
        None => format!(
            "No host is running on {folder}, so no event is handled. Start one with `conatus run`. \
             A host in your own Rust program is not seen here, so ask its API."
        ),
    };
    let mut status = data
        .with_account(async |records| Ok(records.status().await))
        .await?;
    status
        .problems
        .push(Problem::new(NO_HOST, message, Timestamp::now()));
    status.ok = false;
    Ok(status)
}

fn show(status: &Status) -> Result {
    match status.problems.len() {
        0 => print("All is well.")?,
        problems => print(format!("Not ok: {}.", count(problems, "problem")))?,
    }
    // Nothing records when a host went away, so that problem has no time.
    let no_host = status
        .problems
        .iter()
        .find(|problem| problem.kind == NO_HOST);
    if let Some(problem) = no_host {
        print(format!("  {}", one_line(&problem.message, SHOWN)))?;
    }
    for problem in status
        .problems
        .iter()
        .filter(|problem| problem.kind != NO_HOST)
    {
        print(format!(
            "  Since {}: {}",
            local_time(problem.since),
            one_line(&problem.message, SHOWN)
        ))?;
    }
    if status.agents.is_empty() {
        return print("\nNo event waits, and there is no dead letter.");
    }
    print("")?;
    if no_host.is_some() {
        let rows = status
            .agents
            .iter()
            .map(|(agent, account)| open_cells(agent, account));
        return print_table(["AGENT", "WAITING", "DEAD LETTERS"], rows);
    }
    show_counts(status)
}

/// The account with what only a running host counts.
fn show_counts(status: &Status) -> Result {
    let rows = status.agents.iter().map(|(agent, account)| {
        let [agent, waiting, dead_letters] = open_cells(agent, account);
        let totals = &account.totals;
        let [answered, merged, filtered, cancelled] = [
            totals.answered,
            totals.merged,
            totals.filtered,
            totals.cancelled,
        ]
        .map(|number| number.to_string());
        [
            agent,
            waiting,
            dead_letters,
            answered,
            merged,
            filtered,
            cancelled,
        ]
    });
    print_table(
        [
            "AGENT",
            "WAITING",
            "DEAD LETTERS",
            "ANSWERED",
            "MERGED",
            "FILTERED",
            "CANCELLED",
        ],
        rows,
    )?;
    print(format!(
        "\nThe last four columns count from the host's start, at {}.",
        local_time(status.counted_since)
    ))?;
    for (agent, account) in &status.agents {
        for (brake, times) in &account.totals.brakes {
            let events = count(*times as usize, "event");
            print(format!(
                "A brake acted on {events} of {}: {}.",
                agent_name(agent),
                brake_in_words(*brake)
            ))?;
        }
    }
    Ok(())
}

fn open_cells(agent: &str, account: &AgentAccount) -> [String; 3] {
    let waiting: Vec<_> = account
        .waiting
        .iter()
        .map(|(what, events)| format!("{events} for {}", awaited(*what)))
        .collect();
    let waiting = if waiting.is_empty() {
        "0".into()
    } else {
        waiting.join(", ")
    };
    [agent_name(agent), waiting, account.dead_letters.to_string()]
}

async fn event(data: &Data, id: &str, as_json: bool) -> Result {
    let entries = data
        .with_account(async |records| Ok(records.account(id).await?))
        .await?;
    if entries.is_empty() {
        let folder = data.folder().display();
        return Err(Failure::failed(format!(
            "there is no event {id} in {folder}: it was never acknowledged, or it ended too long ago"
        )));
    }
    if as_json {
        return print_json(&json!({"items": entries, "next": null}));
    }
    for entry in &entries {
        print(
            tell(entry)
                .iter()
                .map(|line| one_line(line, SHOWN))
                .collect::<Vec<_>>()
                .join("\n  "),
        )?;
    }
    Ok(())
}

/// What has become of an event, line by line.
fn tell(entry: &AccountEntry) -> Vec<String> {
    let agent = agent_name(entry.agent.as_deref().unwrap_or_default());
    let received = local_time(entry.received_at);
    let mut lines = vec![format!(
        "{} on {}, for {agent}, arrived at {received}.",
        entry.id, entry.topic
    )];
    let since = local_time(entry.since);
    let state = match entry.state {
        EventState::Waiting => {
            format!(
                "It has been waiting for {} since {since}",
                awaited(entry.waiting_for.unwrap_or(WaitingFor::Turn))
            )
        }
        EventState::Merged => {
            format!(
                "It was merged into the turn of {} at {since}",
                entry.merged_into.as_deref().unwrap_or("another")
            )
        }
        EventState::Filtered => format!("It was filtered out at {since}"),
        EventState::Answered => format!("It was answered at {since}"),
        EventState::Cancelled => format!("It was cancelled at {since}"),
        EventState::DeadLetter => format!("It became a dead letter at {since}"),
    };
    lines.push(match &entry.detail {
        Some(detail) => format!("{state}: {detail}"),
        None => format!("{state}."),
    });
    for brake in &entry.brakes {
        lines.push(format!("A brake acted on it: {}.", brake_in_words(*brake)));
    }
    if let Some(note) = &entry.note {
        lines.push(format!("It was delivered although {note}"));
    }
    if let Some(conversation) = &entry.conversation {
        lines.push(format!(
            "`conatus log {conversation}` shows its conversation."
        ));
    }
    if let Some(letter) = &entry.dead_letter {
        lines.push(format!(
            "`conatus dead-letters retry {letter}` hands it back."
        ));
    }
    lines
}

fn agent_name(agent: &str) -> String {
    if agent.is_empty() {
        "(no agent)".into()
    } else {
        one_line(agent, 64)
    }
}

fn awaited(waiting_for: WaitingFor) -> String {
    match waiting_for {
        WaitingFor::Turn => "a turn".into(),
        WaitingFor::Batch => "a batch".into(),
        WaitingFor::Time => "the hourly limit".into(),
        WaitingFor::Model => "the model".into(),
        WaitingFor::Person => "a person".into(),
        other => name_of(&other),
    }
}

fn brake_in_words(brake: Brake) -> String {
    match brake {
        Brake::Bot => "a bot's comment wakes nobody".into(),
        Brake::Overlap => "a scheduled run fell due while the one before was under way".into(),
        Brake::RepeatedCall => "an unsafe call was repeated too often".into(),
        Brake::Requests => "a turn and its specialists used up their requests".into(),
        Brake::Slowed => "a conversation had had its turns for the hour".into(),
        other => name_of(&other),
    }
}
