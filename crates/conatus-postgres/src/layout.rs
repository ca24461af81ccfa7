//! Making the schema, and bringing it up to date.

use tokio_postgres::{Client, GenericClient};

use crate::error::Fault;
use crate::keys::number_of;

/// Each leads from the layout before it to the next. One that is released never changes.
const STEPS: &[&str] = &[include_str!("layout-1.sql")];

/// Any number of processes may do this at once. One that is cut short changes nothing.
pub(crate) async fn ensure(client: &mut Client, schema: &str) -> Result<(), Fault> {
    if version(client, schema).await? == STEPS.len() {
        return Ok(());
    }
    let transaction = client.transaction().await?;
    let lock = number_of(&format!("layout of {schema}"));
    let waiting = format!("SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({lock})");
    transaction.batch_execute(&waiting).await?;
    let done = version(&transaction, schema).await?;
    if done == 0 {
        // Even `IF NOT EXISTS` needs the right to make schemas, which a user may lack who was given one.
        let find = "SELECT FROM pg_namespace WHERE nspname = $1";
        if transaction.execute(find, &[&schema]).await? == 0 {
            let create = format!(r#"CREATE SCHEMA "{schema}""#);
            transaction.batch_execute(&create).await?;
        }
        let create = "CREATE TABLE conatus_layout AS SELECT 0 AS version";
        transaction.batch_execute(create).await?;
    }
    for step in &STEPS[done..] {
        transaction.batch_execute(step).await?;
    }
    let record = format!("UPDATE conatus_layout SET version = {}", STEPS.len());
    transaction.batch_execute(&record).await?;
    Ok(transaction.commit().await?)
}

/// Whether the tables are there. It changes nothing, and so refuses those of an earlier release.
pub(crate) async fn exists(client: &Client, schema: &str) -> Result<bool, Fault> {
    match version(client, schema).await? {
        0 => Ok(false),
        done if done == STEPS.len() => Ok(true),
        _ => Err(Fault::Refused(format!(
            "the schema `{schema}` is from an earlier version of Conatus: start a worker of this one on it"
        ))),
    }
}

/// How many of the steps have been made.
async fn version(client: &impl GenericClient, schema: &str) -> Result<usize, Fault> {
    let find = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'conatus_layout'";
    if client.execute(find, &[&schema]).await? == 0 {
        return Ok(0);
    }
    let read = format!(r#"SELECT version FROM "{schema}".conatus_layout"#);
    let version: i32 = client.query_one(&read, &[]).await?.try_get(0)?;
    let known = usize::try_from(version).ok();
    known.filter(|done| *done <= STEPS.len()).ok_or_else(|| {
        Fault::Refused(format!(
            "the schema `{schema}` is from a newer version of Conatus: upgrade this one"
        ))
    })
}
