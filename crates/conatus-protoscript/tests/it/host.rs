//! Host functions and extern values.

use std::convert::Infallible;
use std::sync::mpsc;

use conatus_protoscript::{Decimal, Loader, Target};
use serde_json::json;

use crate::support::{Folder, call, load_with, program, refused_with};

fn ledger() -> Loader {
    Loader::new()
        .library("Acme.Ledger")
        .function("Accounts.Balance", |id: String| match id.as_str() {
            "a" => Ok("1234567890.123456789012".parse::<Decimal>().unwrap()),
            "bug" => panic!("a bug in the host"),
            _ => Err(format!("no account {id}")),
        })
}

#[test]
fn a_host_function_is_called_through_an_import() {
    let imports = "reference Acme.Ledger; import Acme.Ledger Acme.Ledger.Accounts Books;";
    let project = load_with(
        &ledger(),
        &program(
            imports,
            r#"return "" + (Books.Balance("a") + Accounts.Balance("a"));"#,
        ),
    );
    assert_eq!(call(&project), Ok(json!("2469135780.246913578024")));
}

#[test]
fn calls_to_it_are_checked() {
    for (body, expected) in [
        ("Accounts.Balance(1);", "expected `string`, found `int`"),
        ("Accounts.Balance();", "takes 1 argument, not 0"),
        (
            r#"int n = Accounts.Balance("a");"#,
            "expected `int`, found `decimal`",
        ),
        ("Accounts.Close();", "`Accounts.Close` is not available"),
    ] {
        refused_with(
            ledger().load(Folder::new(&program("", &format!("{body} return null;"))).manifest()),
            expected,
        );
    }
}

#[test]
fn its_errors_and_panics_can_be_caught() {
    for (id, expected) in [
        (r#""b""#, "no account b"),
        (r#""bug""#, "panicked"),
        ("null", "cannot take this argument"),
    ] {
        let body = format!(
            "try {{ Accounts.Balance({id}); }} catch (Exception e) {{ return e.Message; }}"
        );
        let message = call(&load_with(&ledger(), &program("", &body))).unwrap();
        assert!(message.as_str().unwrap().contains(expected), "{message}");
    }
}

#[test]
fn it_serves_as_an_annotation() {
    let (sender, notes) = mpsc::channel();
    let loader = Loader::new().function("Index.Note", move |Target(name), note: String| {
        sender.send(name + &note)
    });
    load_with(
        &loader,
        &program(
            r#"[Index.Note("!")] prototype A { [Index.Note("?")] function F(): void; }"#,
            "return null;",
        ),
    );
    assert_eq!(notes.try_iter().collect::<Vec<_>>(), ["A!", "A.F?"]);
}

#[test]
fn lists_and_nulls_cross_as_json() {
    let loader = Loader::new().function("Pad", |list: Vec<i32>, last: Option<i32>| {
        Ok::<_, Infallible>(list.into_iter().map(Some).chain([last]).collect::<Vec<_>>())
    });
    let project = load_with(
        &loader,
        r#"function Run(): JsonArray { return Pad(new JsonArray("[1]"), null); }"#,
    );
    assert_eq!(call(&project), Ok(json!([1, null])));
}

#[test]
fn extern_values_are_set_before_anything_runs() {
    let declarations = r#"extern int most = 1; extern int least = 2; int plain;
        extern prototype Settings { String Region; Region = "default"; }
        prototype A { Int N; N = most; }"#;
    let folder = Folder::new(&program(
        declarations,
        "return Settings.Region + A.N + most + least;",
    ));
    let load = |name: &str, value: i64| {
        Loader::new()
            .value("Settings.Region", "eu")
            .value(name, value)
            .load(folder.manifest())
    };
    assert_eq!(call(&load("most", 7).unwrap()), Ok(json!("eu772")));
    for (name, value, expected) in [
        ("plain", 7, "no script declares `extern`"),
        ("least", 1 << 40, "expected int"),
    ] {
        refused_with(load(name, value), expected);
    }
}
