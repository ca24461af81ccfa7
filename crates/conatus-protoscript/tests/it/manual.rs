//! The scripts in the manual load, and give what it says.

use serde_json::json;

use crate::support::{Folder, loaded};

#[test]
fn the_examples_work() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/protoscript.md")).unwrap();
    let blocks = |language| page.split("```").filter_map(|block| block.strip_prefix(language)).collect::<String>();
    let folder = Folder::new(&blocks("text"));
    folder.write("agentkit.json", blocks("json")).write("lib/Rates.pts", "").write("plans/Basic.pts", "");
    let price = loaded(folder.load()).call_blocking("shipping", &json!({ "grams": 4200, "overseas": true }));
    assert_eq!(price, Ok(json!(23.8)));
}
