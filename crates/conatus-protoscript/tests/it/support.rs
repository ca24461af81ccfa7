//! Projects from strings.

use std::fs;
use std::path::PathBuf;

use conatus_protoscript::{CallError, LoadError, Loader, Project};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A project in `rules`, inside a scratch folder.
pub(crate) struct Folder(TempDir);

impl Folder {
    /// A project that exports the global function `Run` as `run`.
    pub(crate) fn new(source: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("Project.pts", source);
        folder.export(json!([{ "name": "run", "method": "Run" }]));
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("rules").join(name)
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.path("agentkit.json")
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(crate) fn export(&self, exports: Value) -> &Self {
        let manifest =
            json!({ "schemaVersion": 1, "projectFile": "Project.pts", "exports": exports });
        self.write("agentkit.json", format!("{manifest:#}"))
    }

    pub(crate) fn load(&self) -> Result<Project, LoadError> {
        Project::load(self.manifest())
    }

    #[track_caller]
    pub(crate) fn run(&self) -> Value {
        call(&loaded(self.load())).unwrap()
    }
}

#[track_caller]
pub(crate) fn loaded(project: Result<Project, LoadError>) -> Project {
    project
        .map_err(|error| println!("{error}"))
        .expect("the project loads")
}

#[track_caller]
pub(crate) fn load_with(loader: &Loader, source: &str) -> Project {
    loaded(loader.load(Folder::new(source).manifest()))
}

#[track_caller]
pub(crate) fn load(source: &str) -> Project {
    load_with(&Loader::new(), source)
}

pub(crate) fn call(project: &Project) -> Result<Value, CallError> {
    project.call_blocking("run", &json!({}))
}

/// `declarations`, and a `Run` that returns a string and has `body`.
pub(crate) fn program(declarations: &str, body: &str) -> String {
    format!("{declarations}\nfunction Run(): string {{ {body} }}")
}

/// What `body` returns, or else the exception that ends it as `Kind: message`.
#[track_caller]
pub(crate) fn run(declarations: &str, body: &str) -> String {
    match call(&load(&program(declarations, body))) {
        Ok(Value::String(text)) => text,
        Ok(other) => other.to_string(),
        Err(CallError::Exception { kind, message, .. }) => format!("{kind}: {message}"),
        Err(other) => other.to_string(),
    }
}

/// Checks the text of each expression. For one that fails, the start of `Kind: message` is
/// expected.
#[track_caller]
pub(crate) fn check(declarations: &str, cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        let found = run(declarations, &format!(r#"return "" + ({expression});"#));
        let fails_so = expected.contains("Exception") && found.starts_with(expected);
        assert!(
            found == *expected || fails_so,
            "{expression} gave {found}, not {expected}"
        );
    }
}

/// Checks that the load fails with just one error, which says `expected`.
#[track_caller]
pub(crate) fn refused_with(project: Result<Project, LoadError>, expected: &str) {
    let error = project.expect_err(expected);
    let [only] = &error.diagnostics[..] else {
        panic!("expected only `{expected}`:\n{error}")
    };
    assert!(
        format!("{} {:?}", only.message, only.help).contains(expected),
        "expected `{expected}`:\n{error}"
    );
}

#[track_caller]
pub(crate) fn refused(declarations: &str, body: &str, expected: &str) {
    refused_with(
        Folder::new(&program(declarations, &format!("{body} return null;"))).load(),
        expected,
    );
}
