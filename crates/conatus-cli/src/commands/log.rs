//! `log`: the list of conversations, and the story of one.

use conatus::event::{Event, EventKind};
use conatus::model::Usage;
use conatus::store::{Filter, Found};
use conatus::{ConversationState, Records, Summary};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::json;

use crate::args::Log;
use crate::data::{Data, POLL};
use crate::failure::{Failure, Result};
use crate::finding::gather;
use crate::story;
use crate::terminal::{count, local_time, note, one_line, print, print_json, print_table};

/// The characters of a message or result that are shown. `--json` has them all.
const SHOWN: usize = 2000;

pub(super) async fn log(
    Log {
        id,
        follow,
        sent,
        limit,
        after,
        state,
        finding,
        place,
        output,
    }: Log,
) -> Result {
    let data = Data::at(&place)?;
    let records = data.read()?;
    let mut filter = finding.filter();
    if let Some(state) = state {
        filter = filter.state(state);
    }
    let is_narrowed = filter != Filter::default();
    // What is sought may be in a specialist's conversation alone.
    if finding.search.is_none() && finding.agent.is_none() {
        filter = filter.without_specialists();
    }
    let page =
        async |after: Option<&str>, limit| records.find_conversations(&filter, after, limit).await;
    let none = match is_narrowed {
        true => format!("no conversation in {} matches", data.folder().display()),
        false => format!("there are no conversations in {}", data.folder().display()),
    };
    let id = match id {
        Some(id) => finding.refuse().map(|()| id)?,
        None if follow => {
            let newest = gather(None, 1, page).await?.items.pop();
            newest.ok_or_else(|| Failure::failed(none))?.id
        }
        None => return list(&gather(after, limit, page).await?, &none, output.json),
    };
    let summary = records
        .conversation(&id)
        .await?
        .ok_or_else(|| unknown(&id, &data))?;
    if let Some(sequence) = sent {
        return show_sent(&records, &id, sequence, output.json).await;
    }
    let mut reader = Reader::new(id);
    if output.json && !follow {
        let mut events = Vec::new();
        let mut keep = |event: &Event, _| {
            events.push(event.redacted());
            Ok(())
        };
        reader.read(&records, 0, &mut keep).await?;
        return print_json(&json!({"conversation": summary, "events": events}));
    }
    let mut shown = Usage::default();
    let mut show = |event: &Event, depth: usize| {
        shown += match &event.kind {
            EventKind::ModelResponseReceived { usage, .. }
            | EventKind::ModelAwaited { usage, .. } => *usage,
            EventKind::ViewSummarised(summary) => summary.usage,
            EventKind::SummaryFailed(failure) => failure.usage,
            _ => Usage::default(),
        };
        match output.json {
            true => print(serde_json::to_string(&event.redacted())?),
            false => print(format!(
                "{}  {}{}",
                local_time(event.at),
                "│ ".repeat(depth),
                story::tell(event, SHOWN)
            )),
        }
    };
    reader.read(&records, 0, &mut show).await?;
    if follow {
        loop {
            tokio::time::sleep(POLL).await;
            reader.read(&records, 0, &mut show).await?;
        }
    }
    let Summary {
        id,
        agent,
        state,
        turns,
        usage,
        ..
    } = summary;
    // The summary lacks work under way, and the events lack what retention has removed.
    let usage = std::cmp::max_by_key(usage, shown, |usage| usage.total());
    let state = match state {
        ConversationState::Waiting => {
            "waiting for its model or for the time of its next turn".into()
        }
        other => story::name_of(&other),
    };
    let turns = count(turns as usize, "turn");
    print(format!(
        "\n{id} with {agent}: {state}, {turns}, {}",
        story::tokens(usage)
    ))
}

/// Prints the messages of one request as the model saw them.
async fn show_sent(records: &Records, id: &str, sequence: u64, json: bool) -> Result {
    let messages = records.redacted_sent(id, sequence).await?.ok_or_else(|| {
        Failure::usage(format!(
            "{id} has no request {sequence}: `conatus log {id}` numbers them"
        ))
    })?;
    if json {
        return print_json(&json!({"items": messages}));
    }
    for message in &messages {
        let role = story::name_of(&message.role());
        print(format!("{role}: {}", story::said(message, usize::MAX)))?;
    }
    Ok(())
}

pub(super) fn unknown(id: &str, data: &Data) -> Failure {
    Failure::failed(format!(
        "there is no conversation {id} in {}: `conatus log` lists them, and `conatus log --search WORDS` finds one",
        data.folder().display()
    ))
}

fn list(found: &Found<Summary>, none: &str, as_json: bool) -> Result {
    if as_json {
        return print_json(found);
    }
    if found.items.is_empty() {
        note(format!("So far {none}."));
        return Ok(());
    }
    let row = |Summary {
                   id,
                   agent,
                   title,
                   state,
                   updated_at,
                   turns,
                   usage,
                   ..
               }: &Summary| {
        // A summary counts the turns that have ended.
        let more = if *state == ConversationState::Idle {
            ""
        } else {
            "+"
        };
        let turns = turns.to_string();
        let tokens = format!("{}{more}", usage.total());
        let state = story::name_of(state);
        [
            id.clone(),
            one_line(agent, 64),
            local_time(*updated_at),
            state,
            turns,
            tokens,
            one_line(title, 60),
        ]
    };
    print_table(
        [
            "CONVERSATION",
            "AGENT",
            "UPDATED",
            "STATE",
            "TURNS",
            "TOKENS",
            "TITLE",
        ],
        found.items.iter().map(row),
    )?;
    if let (Some(next), Some(total)) = (&found.next, found.total) {
        let shown = found.items.len();
        note(format!(
            "These are {shown} of {total}. For the next, add --after {next}"
        ));
    }
    Ok(())
}

/// How far a conversation has been read, and each specialist that is still at work for it.
struct Reader {
    id: String,
    after: u64,
    specialists: Vec<(String, Reader)>,
}

type Show<'a> = &'a mut dyn FnMut(&Event, usize) -> Result;

impl Reader {
    fn new(id: String) -> Self {
        Self {
            id,
            after: 0,
            specialists: Vec::new(),
        }
    }

    /// Shows the events that are new. A specialist's come ahead of the result that they led to.
    fn read<'a>(
        &'a mut self,
        records: &'a Records,
        depth: usize,
        show: Show<'a>,
    ) -> LocalBoxFuture<'a, Result> {
        async move {
            loop {
                let page = records.events(&self.id, self.after, usize::MAX).await?;
                for event in &page.items {
                    let ended = event.kind.call_end().map(|end| &end.result.call_id);
                    if let Some(place) = self
                        .specialists
                        .iter()
                        .position(|(call, _)| Some(call) == ended)
                    {
                        self.specialists
                            .remove(place)
                            .1
                            .read(records, depth + 1, show)
                            .await?;
                    }
                    if let EventKind::DelegationStarted {
                        call_id,
                        delegated_to,
                        ..
                    } = &event.kind
                    {
                        self.specialists
                            .push((call_id.clone(), Self::new(delegated_to.clone())));
                    }
                    show(event, depth)?;
                    self.after = event.sequence;
                }
                if page.next.is_none() {
                    break;
                }
            }
            for (_, specialist) in &mut self.specialists {
                specialist.read(records, depth + 1, show).await?;
            }
            Ok(())
        }
        .boxed_local()
    }
}
