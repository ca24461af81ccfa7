//! One behaviour suite, run on the memory and SQLite stores.

mod disk;
mod plain_agents;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use conatus::sqlite::SqliteStore;
use conatus::store::MemoryStore;
use disk::Disk;

/// Makes an empty store.
type NewDisk<'a> = &'a dyn Fn() -> Disk;

fn memory(test: fn(NewDisk<'_>)) {
    test(&|| Disk::new(MemoryStore::new()));
}

fn sqlite(test: fn(NewDisk<'_>)) {
    let root = tempfile::tempdir().unwrap();
    test(&|| Disk::new(SqliteStore::open(tempfile::tempdir_in(&root).unwrap().keep()).unwrap()));
}

/// Makes a test on each store of each `fn(NewDisk)` named.
macro_rules! on_every_store {
    ($($test:ident,)*) => {
        super::on_every_store!(@ memory $($test)*);
        super::on_every_store!(@ sqlite $($test)*);
    };
    (@ $store:ident $($test:ident)*) => {
        mod $store {
            $(#[test]
            fn $test() {
                crate::behaviour::$store(super::$test);
            })*
        }
    };
}
use on_every_store;

/// What has happened in the world outside the process.
#[derive(Clone, Default)]
struct World(Arc<Mutex<Vec<String>>>);

impl World {
    fn add(&self, effect: impl ToString) {
        self.0.lock().unwrap().push(effect.to_string());
    }

    fn text(&self) -> String {
        self.0.lock().unwrap().join(" ")
    }

    fn count(&self, effect: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|other| *other == effect).count()
    }
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
