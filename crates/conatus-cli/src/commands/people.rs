//! `token`, and who the person at the terminal is when they decide.

use std::path::Path;

use conatus::Approval;
use conatus::server::{People, Person, Role};
use serde_json::{Value, json};

use crate::args::PersonToken;
use crate::data::{Access, Data, given_token};
use crate::failure::{Failure, Result};
use crate::project::{self, Environment, Project};
use crate::terminal::{aside, count, print, print_json};

pub(super) async fn token(arguments: PersonToken) -> Result {
    let PersonToken {
        name,
        revoke,
        place,
        output,
    } = arguments;
    let route = ["people", &name, "token"];
    let done: Value = match Data::at(&place)?.access().await? {
        Access::Host(api) if revoke => api.delete_for(&route).await?,
        Access::Host(api) => api.post(&route, &json!({})).await?,
        Access::Own(owned) => {
            let people = Project::people_in(&place.project)?;
            let person = people.named(&name).ok_or_else(|| {
                Failure::usage(format!(
                    "there is no person named `{name}`: add [people.{name}] with a `role` to conatus.toml"
                ))
            })?;
            let records = owned.records();
            if revoke {
                json!({"revoked": person.revoke_tokens(&records).await?})
            } else {
                json!({"name": name, "token": person.make_token(&records).await?.expose()})
            }
        }
    };
    if output.json {
        return print_json(&done);
    }
    let Some(token) = done["token"].as_str() else {
        let revoked = done["revoked"].as_u64().unwrap_or_default() as usize;
        return print(format!("Revoked {} of {name}.", count(revoked, "token")));
    };
    print(token)?;
    aside(format!(
        "This token of {name} is shown only now. Any that was made for them before no longer works."
    ));
    Ok(())
}

/// The name that goes on a decision about `approval`. Where there are people it comes from the token
/// in `CONATUS_TOKEN`, and `named` can only agree with it.
pub(super) async fn decider(
    approval: &Approval,
    named: Option<&str>,
    data: &Data,
    project: &Path,
) -> Result<String> {
    let named = named.map(str::trim).filter(|name| !name.is_empty());
    let Some(person) = signed_in(data, project).await? else {
        return Ok(named.map_or_else(user_name, Into::into));
    };
    if person.role() < Role::Approver {
        let name = person.name();
        return Err(Failure::failed(format!(
            "{name} is a viewer, and cannot decide"
        )));
    }
    match named {
        Some(name) if name != person.name() => Err(Failure::failed(format!(
            "this project has [people], so a decision bears the name of its token, which is `{}`: to \
             decide as {name}, set CONATUS_TOKEN to their token",
            person.name()
        ))),
        _ => {
            let name = person.name_on(approval);
            if name == People::SERVER_NAME && !approval.allows(name) {
                aside(format!(
                    "To decide this, set CONATUS_TOKEN to the token of {}.",
                    approval.approvers.join(" or ")
                ));
            }
            Ok(name.into())
        }
    }
}

/// Whose token the command has, unless there are no people. A running host is asked, and not the
/// file, since it has the people with whom it started.
async fn signed_in(data: &Data, project: &Path) -> Result<Option<Person>> {
    if let Some(api) = data.host()? {
        if !api.has_people().await {
            return Ok(None);
        }
        let me = api.signed_in().await.me().await?;
        let name = me.name.as_deref().unwrap_or(People::SERVER_NAME);
        let mut person = Person::new(name, me.role);
        if let Some(id) = &me.slack {
            person = person.slack(id);
        }
        return Ok(Some(person));
    }
    if project::locate(project).is_err() {
        return Ok(None);
    }
    let people = Project::people_in(project)?;
    if people.is_empty() {
        return Ok(None);
    }
    if let Some(token) = given_token() {
        if let Some(person) = people.by_token(&data.read()?, &token).await? {
            return Ok(Some(person.clone()));
        }
        if !data.is_servers_token(&token, &Environment::of(project)?) {
            return Err(Failure::failed(format!(
                "the token in CONATUS_TOKEN is unknown or revoked: set it to your own, or unset it \
                 to decide as `{}`",
                People::SERVER_NAME
            )));
        }
    }
    // Whoever can write the data folder has the server's own token too.
    Ok(Some(Person::new(People::SERVER_NAME, Role::Admin)))
}

/// Who is at the terminal, as far as the environment says.
pub(super) fn user_name() -> String {
    let named = ["USER", "LOGNAME", "USERNAME"]
        .iter()
        .filter_map(|variable| std::env::var(variable).ok());
    named
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or_else(|| "terminal".into())
}
