//! Schemas of the test's own, and connections beside the product's.

use std::sync::LazyLock;

use conatus_core::BoxFuture;
use conatus_core::event::Event;
use conatus_core::store::{Batch, Cluster, Index, Scan, Store, StoreError, Table};
use conatus_postgres::Postgres;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::paused::{BEHIND, PASSAGE, take_requests};

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).expect("run this through scripts/test-postgres")
}

/// A schema that nothing has used.
#[derive(Clone)]
pub(crate) struct Schema(pub(crate) String);

impl Schema {
    pub(crate) fn new() -> Self {
        Self(format!("test_{}", uuid::Uuid::new_v4().simple()))
    }

    /// Its connections have its name as their application's. They need no password, whose check is
    /// slow in a debug build.
    pub(crate) fn url(&self) -> String {
        let server = variable("CONATUS_TEST_SOCKET");
        format!("{server}?schema={0}&application_name={0}", self.0)
    }

    pub(crate) fn open(&self) -> Postgres {
        Postgres::new(&self.url()).unwrap()
    }
}

pub(crate) async fn client() -> Client {
    let url = variable("CONATUS_TEST_SOCKET");
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Runs `work` in real time, and blocks until it has ended.
pub(crate) fn aside<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let (sender, receiver) = std::sync::mpsc::channel();
    RUNTIME.spawn(async move { sender.send(work.await) });
    receiver.recv().unwrap()
}

/// Runs `sql`, in which `@` stands for the schema, and gives the numbers that it selects.
pub(crate) fn in_schema(schema: &Schema, sql: &str) -> Vec<i64> {
    static IDLE: Mutex<Vec<Client>> = Mutex::new(Vec::new());
    let sql = sql.replace('@', &schema.0);
    aside(async move {
        let idle = IDLE.lock().pop();
        let client = match idle.filter(|client| !client.is_closed()) {
            Some(client) => client,
            None => client().await,
        };
        let mut numbers = Vec::new();
        for message in client.simple_query(&sql).await.unwrap() {
            if let SimpleQueryMessage::Row(row) = message {
                let texts = (0..row.len()).filter_map(|column| row.get(column));
                numbers.extend(texts.map(|text| text.parse::<i64>().unwrap()));
            }
        }
        IDLE.lock().push(client);
        numbers
    })
}

/// The numbers of the schemas that are free again. The behaviour suite asks for thousands, and
/// emptying one is much quicker than making one.
static RETURNED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// An empty schema as the store of one host, which a real cluster would refuse to be.
pub(crate) struct Lent(usize, Postgres);

impl Lent {
    pub(crate) fn new() -> Self {
        let returned = RETURNED.lock().pop();
        let number = returned.unwrap_or_else(|| {
            let schema = Schema::new();
            let mut behind = BEHIND.lock();
            behind.push((schema.clone(), schema.open()));
            behind.len() - 1
        });
        let (schema, postgres) = BEHIND.lock()[number].clone();
        // The first write makes the tables.
        let mut batch = Batch::default();
        batch.delete(PASSAGE, "");
        aside(postgres.commit(batch)).unwrap();
        let tables = ["rows", "events", "entries", "wakes"];
        let emptying = tables.map(|table| format!("DELETE FROM @.{table};"));
        in_schema(&schema, &emptying.concat());
        Self(number, postgres)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        RETURNED.lock().push(self.0);
    }
}

impl Store for Lent {
    fn commit(&self, mut batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        let requests = take_requests(&mut batch);
        self.1.commit_and_wake(batch, requests)
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        if table == PASSAGE {
            return Box::pin(async { Ok(Some(self.0.to_string())) });
        }
        self.1.get(table, key)
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        self.1.scan(table, scan)
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        self.1.events(id, after, limit)
    }

    fn index(&self) -> Option<&dyn Index> {
        self.1.index()
    }
}
