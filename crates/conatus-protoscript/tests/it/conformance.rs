//! The cases whose results were confirmed on the reference interpreter.

use std::fs;
use std::path::Path;

use conatus_protoscript::Project;
use serde_json::Value;

/// What is wrong with a case, if anything.
fn run(case: &Path) -> Result<(), String> {
    let calls: Value = serde_json::from_slice(&fs::read(case.join("calls.json")).unwrap()).unwrap();
    let (project, calls) = match (Project::load(case.join("agentkit.json")), calls.as_array()) {
        (Ok(project), Some(calls)) => (project, calls),
        (Err(_), None) => return Ok(()),
        (Ok(_), None) => return Err("it loads".to_owned()),
        (Err(error), Some(_)) => return Err(error.to_string()),
    };
    for call in calls {
        let outcome = project.call_blocking(call["tool"].as_str().unwrap(), &call["arguments"]);
        if outcome.as_ref().ok() != call.get("result") {
            return Err(format!("{call} gave {outcome:?}"));
        }
    }
    Ok(())
}

#[test]
fn every_case_gives_the_reference_result() {
    let entries =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance")).unwrap();
    let cases: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert_eq!(cases.len(), 68);
    let failures: Vec<_> = cases
        .iter()
        .filter_map(|case| Some(format!("{case:?}: {}", run(case).err()?)))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
