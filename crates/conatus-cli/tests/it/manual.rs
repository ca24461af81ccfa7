//! The manual, the example and the published schema agree with the command.

use std::fs;

use serde_json::{Value, json};

use crate::calling_tools::write_rules;
use crate::support::*;

fn examples(page: &str) -> Vec<String> {
    let page = fs::read_to_string(repository(page)).unwrap();
    page.split("```toml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().into())
        .collect()
}

fn schema() -> Value {
    Sandbox::empty().run(&["schema"]).exits(0).json()
}

#[test]
fn the_published_schema_is_current() {
    let published = fs::read_to_string(repository("docs/conatus.schema.json")).unwrap();
    let advice = "run `conatus schema > docs/conatus.schema.json`";
    assert!(
        serde_json::from_str::<Value>(&published).unwrap() == schema(),
        "{advice}"
    );
}

#[test]
fn the_manuals_examples_make_one_valid_project_that_fits_the_schema() {
    let project = examples("docs/configuration.md").concat();
    let sandbox = Sandbox::with(&project);
    write_rules(&sandbox, "return n;");
    sandbox.write("restart.sh", "");
    sandbox.run(&["check"]).exits(0);
    let validator = jsonschema::validator_for(&schema()).unwrap();
    validator
        .validate(&toml::from_str(&project).unwrap())
        .unwrap();
    assert!(!validator.is_valid(&json!({"agents": {"a": {"instrutions": ""}}})));
    assert!(!validator.is_valid(&json!({"policies": {"retry": {"retrys": 1}}})));
    assert!(
        !schema().to_string().contains(r#""null""#),
        "TOML has no null for an editor to offer"
    );
}

#[test]
fn the_projects_on_the_pages_about_approvals_and_people_are_valid() {
    for page in ["docs/approvals.md", "docs/people.md"] {
        let sandbox = Sandbox::with(&examples(page).concat());
        assert_eq!(sandbox.json(&["check"])["warnings"], json!([]), "{page}");
    }
}

#[test]
fn the_manual_names_every_key_and_every_command() {
    let schema = schema();
    let page = fs::read_to_string(repository("docs/configuration.md")).unwrap();
    for table in schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema])
    {
        for key in table["properties"]
            .as_object()
            .into_iter()
            .flat_map(|keys| keys.keys())
        {
            assert!(
                ["`{}`", "[{}", "\n{} = "]
                    .iter()
                    .any(|form| page.contains(&form.replace("{}", key))),
                "{key}"
            );
        }
    }
    let help = Sandbox::empty().run(&["--help"]).out;
    let page = fs::read_to_string(repository("docs/command.md")).unwrap();
    let commands = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.starts_with("  help"));
    for command in commands
        .filter_map(|line| line[2..].split(' ').next())
        .filter(|name| !name.is_empty())
    {
        has(&page, &[&format!("conatus {command}")]);
    }
}

#[test]
fn the_hello_example_answers_from_its_tool() {
    let ran = Sandbox::empty().run(&[
        "chat",
        &repository("examples/hello"),
        "--data",
        "d",
        "-m",
        "What is -4 plus 25?",
    ]);
    assert_eq!(ran.exits(0).out, "-4 plus 25 is 21.\n");
}

#[test]
fn the_projects_on_the_pages_about_programs_and_society_are_valid() {
    for page in ["docs/programs.md", "docs/society.md"] {
        let project = examples(page).concat().replace("kubectl", "echo");
        Sandbox::with(&project).run(&["check"]).exits(0);
    }
}
