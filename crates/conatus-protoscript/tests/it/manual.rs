//! The scripts in the manual load, and give what it says.

use serde_json::json;

use crate::support::{Folder, loaded};

#[test]
fn the_examples_work() {
    let read = |name| {
        std::fs::read_to_string(format!(
            "{}/../../docs/{name}.md",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let page = read("protoscript") + &read("protoscript-language");
    let blocks = |language| {
        page.split("```")
            .filter_map(|block| block.strip_prefix(language))
            .collect::<String>()
    };
    let folder = Folder::new(&blocks("text"));
    folder
        .write("agentkit.json", blocks("json"))
        .write("lib/Rates.pts", "")
        .write("plans/Basic.pts", "");
    let price = loaded(folder.load())
        .call_blocking("shipping", &json!({ "grams": 4200, "overseas": true }));
    assert_eq!(price, Ok(json!(23.8)));
}
