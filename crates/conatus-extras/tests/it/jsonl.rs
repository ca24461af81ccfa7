//! The JSON Lines store. What it shares with SQLite as the owner of a folder is tested there.

use conatus_core::testing::check_durable_store;
use conatus_extras::JsonlStore;

#[tokio::test]
async fn it_keeps_the_contract_of_a_store() {
    let folder = tempfile::tempdir().unwrap();
    check_durable_store(async |name| JsonlStore::open(folder.path().join(name)).unwrap()).await;
}
