//! Runs the agents of Conatus on several workers that share a PostgreSQL database.
//!
//! The database is the store, the queue of wake requests and the search index. This crate knows
//! nothing of what the rows mean.

mod cluster;
mod database;
mod dispatch;
mod error;
mod keys;
mod layout;
mod presence;
mod read;
mod search;
mod settings;
mod shares;
mod store;
mod tls;
mod write;

use std::sync::Arc;

use conatus_core::tool::Secret;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::cluster::Membership;
use crate::database::Database;
pub use crate::error::PostgresError;
use crate::read::Read;
use crate::settings::Settings;
use crate::shares::Shares;
use crate::write::Queued;

/// A schema in a PostgreSQL database. Give it to
/// [`HostBuilder::cluster`](conatus_core::HostBuilder::cluster) to make a host one of its workers,
/// or to [`Records::of_cluster`](conatus_core::Records::of_cluster) to read and decide from outside.
///
/// Clones share their connections, and at most one of them can be a worker. It is displayed as its
/// server, database and schema.
///
/// ```no_run
/// use conatus_core::{Assistant, Host, model::Scripted};
/// use conatus_postgres::Postgres;
///
/// # #[tokio::main] async fn main() -> conatus_core::Result {
/// let mut host = Host::builder();
/// host.assistant(Assistant::new(Scripted::new().says("On it.")).named("ops")).on("alerts/*");
/// host.cluster(Postgres::new("postgres://conatus@127.0.0.1/shop")?);
/// host.run().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres(Arc<Inner>);

struct Inner {
    database: Arc<Database>,
    /// That of a thread of its own, so that a worker whose handlers compute is not taken for dead.
    runtime: Handle,
    commits: UnboundedSender<Queued>,
    reads: UnboundedSender<Read>,
    long_reads: UnboundedSender<Read>,
    shares: Arc<Shares>,
    membership: Mutex<Option<Membership>>,
    /// Keeps the password out of what tools return.
    password: Option<Secret>,
}

impl Postgres {
    /// The database at `url`, such as `postgres://user:password@host/database?sslmode=verify-full`.
    /// The parameter `schema` names the schema, which is `conatus` by default.
    ///
    /// It connects when it is first used. The first write, or the start of a worker, makes the schema
    /// or brings it up to date. Reading changes nothing, and a schema that is not there reads as empty.
    pub fn new(url: &str) -> Result<Self, PostgresError> {
        let settings = Settings::of(url)?;
        let password = settings.config.get_password();
        let password = password.map(|bytes| Secret::new(&String::from_utf8_lossy(bytes)));
        let database = Arc::new(Database::new(settings)?);
        let (commits, queued_commits) = unbounded_channel();
        let (reads, queued_reads) = unbounded_channel();
        let (long_reads, queued_long_reads) = unbounded_channel();
        let shares = Arc::<Shares>::default();

        let no_thread = |cause| PostgresError(format!("a thread cannot be started: {cause}"));
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(no_thread)?;
        runtime.spawn(read::serve(database.clone(), queued_reads));
        runtime.spawn(read::serve(database.clone(), queued_long_reads));
        runtime.spawn(shares.clone().keep(database.clone()));
        let handle = runtime.handle().clone();
        // The thread ends once the last clone is gone and all that was committed is written.
        let writing = write::serve(database.clone(), queued_commits);
        std::thread::Builder::new()
            .name("conatus-postgres".into())
            .spawn(move || runtime.block_on(writing))
            .map_err(no_thread)?;
        Ok(Self(Arc::new(Inner {
            database,
            runtime: handle,
            commits,
            reads,
            long_reads,
            shares,
            membership: Mutex::default(),
            password,
        })))
    }

    /// Whether its URL has a password, and so should not be written down.
    pub fn has_password(&self) -> bool {
        self.0.password.is_some()
    }
}

impl std::fmt::Display for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.database.settings.place())
    }
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Postgres").field(&self.to_string()).finish()
    }
}
