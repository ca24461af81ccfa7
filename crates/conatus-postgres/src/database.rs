//! The connections of one process, and sending several statements in one round trip.

use std::future::ready;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, Runtime};
use futures_util::FutureExt;
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::error::Fault;
use crate::settings::Settings;
use crate::{PostgresError, layout};

/// One for commits, four for reads, one for wake requests and one for shares.
const WORKING_CONNECTIONS: usize = 7;
const SEARCHING_CONNECTIONS: usize = 2;

pub(crate) const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// A connection that has not answered for this long is given up.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

/// A frozen worker must not keep its locks, and an acknowledged event must be on disk.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '5s';
    SET lock_timeout = '10s';
    SET statement_timeout = '60s';
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';";

/// Each statement but a search has one good plan, which follows an index. Queues grow and shrink
/// faster than statistics do, and a plan made for an empty one would read all of a full one. For the
/// same reason, no `UPDATE` or `DELETE` of a table that can be large has a join.
const FIXED_PLANS: &str = "
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET enable_sort = off;";

pub(crate) struct Database {
    pub(crate) settings: Settings,
    /// Tells this process from all others, as a writer, a worker and an owner of shares.
    pub(crate) id: i64,
    working: Pool,
    /// A slow search takes no connection from the agents.
    searching: Pool,
    is_laid_out: OnceCell<()>,
    /// Whether it is yet to be said that the schema has no tables, which a mistyped name would cause.
    pub(crate) warns_of_no_tables: AtomicBool,
}

/// A statement with its parameters.
pub(crate) struct Statement {
    sql: &'static str,
    parameters: Vec<Box<dyn ToSql + Send + Sync>>,
}

/// Makes a [`Statement`].
macro_rules! statement {
    ($sql:expr $(, $parameter:expr)* $(,)?) => {
        $crate::database::Statement::new($sql, vec![$(Box::new($parameter)),*])
    };
}
pub(crate) use statement;

impl Statement {
    pub(crate) fn new(sql: &'static str, parameters: Vec<Box<dyn ToSql + Send + Sync>>) -> Self {
        Self { sql, parameters }
    }
}

/// A connection from a pool. If it is dropped inside a transaction or a request, or after a
/// failure, it is closed, and the server rolls back what it had begun.
pub(crate) struct Connection {
    object: Option<Object>,
    is_clean: bool,
}

impl Database {
    pub(crate) fn new(settings: Settings) -> Result<Self, PostgresError> {
        Ok(Self {
            id: uuid::Uuid::new_v4().as_u64_pair().1.cast_signed(),
            working: pool(&settings, WORKING_CONNECTIONS, FIXED_PLANS)?,
            searching: pool(&settings, SEARCHING_CONNECTIONS, "")?,
            settings,
            is_laid_out: OnceCell::new(),
            warns_of_no_tables: AtomicBool::new(true),
        })
    }

    /// A connection for writing. The first makes the tables, or brings them up to date.
    pub(crate) async fn connection(&self) -> Result<Connection, Fault> {
        let mut object = self.working.get().await?;
        let lay_out = layout::ensure(&mut object, &self.settings.schema);
        self.is_laid_out.get_or_try_init(|| lay_out).await?;
        Ok(Connection::of(object))
    }

    /// Runs statements that do no harm if they run twice, and gives the rows of each.
    pub(crate) async fn run(&self, statements: &[Statement]) -> Result<Vec<Vec<Row>>, Fault> {
        let run = || async { self.connection().await?.finish(statements).await };
        with_second_try(&self.working, run).await
    }

    /// Like [`run`](Self::run), for statements that only read. It makes no tables, and without them
    /// each statement gives no row.
    pub(crate) async fn read(&self, statements: &[Statement]) -> Result<Vec<Vec<Row>>, Fault> {
        with_second_try(&self.working, || self.read_on(&self.working, statements)).await
    }

    /// Like [`read`](Self::read), for a statement that may take long.
    pub(crate) async fn search(&self, statement: Statement) -> Result<Vec<Row>, Fault> {
        let statements = [statement];
        let read = || self.read_on(&self.searching, &statements);
        let mut rows = with_second_try(&self.searching, read).await?;
        Ok(rows.pop().unwrap_or_default())
    }

    async fn read_on(&self, pool: &Pool, statements: &[Statement]) -> Result<Vec<Vec<Row>>, Fault> {
        let object = pool.get().await?;
        if !self.is_laid_out.initialized() {
            let look = layout::exists(&object, &self.settings.schema);
            if !within(LONGEST_REQUEST, look).await? {
                if self.warns_of_no_tables.swap(false, Ordering::Relaxed) {
                    let place = self.settings.place();
                    tracing::warn!("Nothing has been stored in PostgreSQL ({place}) yet.");
                }
                return Ok(statements.iter().map(|_| Vec::new()).collect());
            }
            self.is_laid_out.set(()).ok();
        }
        Connection::of(object).finish(statements).await
    }
}

/// The first connection that `request` gets may have broken long ago, while nobody used it.
async fn with_second_try<T, F: Future<Output = Result<T, Fault>>>(
    pool: &Pool,
    request: impl Fn() -> F,
) -> Result<T, Fault> {
    match request().await {
        Err(Fault::Unreachable(_)) => {
            pool.retain(|_, _| false);
            request().await
        }
        answered => answered,
    }
}

fn pool(settings: &Settings, size: usize, plans: &str) -> Result<Pool, PostgresError> {
    let setup = format!("{} {plans}", session_setup(settings));
    let set_up = Hook::async_fn(move |client, _| {
        let setup = setup.clone();
        Box::pin(async move {
            let done = client.batch_execute(&setup).await;
            done.map_err(HookError::Backend)
        })
    });
    Pool::builder(Manager::new(settings.config.clone(), settings.tls.clone()))
        .max_size(size)
        .runtime(Runtime::Tokio1)
        .create_timeout(Some(LONGEST_CONNECT))
        .wait_timeout(Some(LONGEST_REQUEST))
        .post_create(set_up)
        .build()
        .map_err(|error| PostgresError(error.to_string()))
}

/// What every new connection is sent first.
pub(crate) fn session_setup(settings: &Settings) -> String {
    format!(r#"SET search_path = "{}"; {SESSION}"#, settings.schema)
}

/// Fails `request` if it takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let silent = |_| Fault::Unreachable(format!("it gave no answer for {} s", limit.as_secs()));
    tokio::time::timeout(limit, request).await.map_err(silent)?
}

impl Connection {
    fn of(object: Object) -> Self {
        Self {
            object: Some(object),
            is_clean: true,
        }
    }

    /// Sends all of the statements before it waits for any, and gives the rows of each.
    pub(crate) async fn send(&mut self, statements: &[Statement]) -> Result<Vec<Vec<Row>>, Fault> {
        self.is_clean = false;
        let Some(client) = &self.object else {
            return Err(Fault::Unreachable("the connection is closed".into()));
        };
        let request = async {
            let mut prepared = Vec::new();
            for statement in statements {
                prepared.push(client.prepare_cached(statement.sql).await?);
            }
            let mut sent = Vec::new();
            for (given, prepared) in statements.iter().zip(&prepared) {
                let parameters = given.parameters.iter().map(|value| &**value as _);
                let parameters: Vec<&(dyn ToSql + Sync)> = parameters.collect();
                let query = async move { client.query(prepared, &parameters).await };
                let mut query = Box::pin(query);
                // The first poll sends it. If that fails, the `COMMIT` behind it must not go.
                sent.push(match query.as_mut().now_or_never() {
                    Some(answered) => ready(Ok(answered?)).left_future(),
                    None => query.right_future(),
                });
            }
            // In order, since the statements after one that fails only say that it has.
            let mut results = Vec::new();
            for query in sent {
                results.push(query.await?);
            }
            Ok(results)
        };
        within(LONGEST_REQUEST, request).await
    }

    /// Like [`send`](Self::send), for statements that leave no transaction open.
    pub(crate) async fn finish(mut self, statements: &[Statement]) -> Result<Vec<Vec<Row>>, Fault> {
        let rows = self.send(statements).await?;
        self.is_clean = true;
        Ok(rows)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(object) = self.object.take().filter(|_| !self.is_clean) {
            drop(Object::take(object));
        }
    }
}
