//! `dead-letters`: the percepts that could not be handled.

use conatus::DeadLetter;
use conatus::tool::redact;
use serde_json::{Value, json};

use crate::args::{DeadLetters, DeadLettersAction as Action};
use crate::data::{Access, Data, collect};
use crate::failure::{Failure, Result};
use crate::terminal::{local_time, note, one_line, print, print_json, print_table};

pub(super) async fn dead_letters(DeadLetters { action, place, output }: DeadLetters) -> Result {
    let data = Data::at(&place)?;
    let action = action.unwrap_or(Action::List);
    let (Action::Show { id } | Action::Retry { id } | Action::Discard { id }) = &action else {
        return list(&data, output.json).await;
    };
    let unknown = || Failure::failed(format!("there is no dead letter {id}: `conatus dead-letters` lists them"));
    let letter = data.read()?.dead_letter(id).await?.ok_or_else(unknown)?;
    if matches!(action, Action::Show { .. }) {
        return print(format!("{:#}", redacted(&letter)));
    }
    let done = match (matches!(action, Action::Retry { .. }), data.access().await?) {
        (true, Access::Own(owned)) => {
            owned.records().retry_dead_letter(id).await?.then_some("The next `conatus run` takes it up.")
        }
        (false, Access::Own(owned)) => owned.records().discard_dead_letter(id).await?.then_some("It is discarded."),
        (true, Access::Host(api)) => api
            .post::<Value>(&["dead-letters", id, "retry"], &json!({}))
            .await
            .map(|_| Some("The host takes it up."))?,
        (false, Access::Host(api)) => api.delete(&["dead-letters", id]).await.map(|()| Some("It is discarded."))?,
    };
    let done = done.ok_or_else(unknown)?;
    if output.json { print_json(&json!({"id": id})) } else { print(done) }
}

async fn list(data: &Data, as_json: bool) -> Result {
    let records = &data.read()?;
    let letters = collect(usize::MAX, |after| async move { records.dead_letters(after.as_deref(), 200).await }).await?;
    if as_json {
        return print_json(&json!({"items": letters.iter().map(redacted).collect::<Vec<_>>(), "next": null}));
    }
    if letters.is_empty() {
        note(format!("There are no dead letters in {}.", data.folder().display()));
        return Ok(());
    }
    let row = |DeadLetter { id, to, percept, error, at, .. }: &DeadLetter| {
        [id.clone(), local_time(*at), to.agent().into(), one_line(percept.topic(), 40), one_line(error, 200)]
    };
    print_table(["DEAD LETTER", "GIVEN UP", "AGENT", "TOPIC", "ERROR"], letters.iter().map(row))
}

fn redacted(letter: &DeadLetter) -> Value {
    let mut letter = json!(letter);
    redact(&mut letter["percept"], &[]);
    letter
}
