//! The manifest, includes, and staying inside the project's folder.

use conatus_protoscript::{CallError, Loader, Project};
use serde_json::json;

use crate::support::{Folder, call, load_with, loaded, refused_with};

const ONE: &str = "function Run(): int { return 1; }";
const OUTSIDE: &str = "outside the manifest's folder";

#[test]
fn the_older_export_form_is_checked_against_the_signature() {
    let folder =
        Folder::new("function Run(int count, string unit): string { return count + unit; }");
    let load = |parameters, returns| {
        folder
            .export(json!([{ "name": "run", "method": "Run", "parameters": parameters, "returnType": returns }]))
            .load()
    };
    let unit = json!({ "name": "unit", "type": "string", "required": true });
    for ty in ["int", "integer", "number"] {
        let project = loaded(load(
            json!([{ "name": "count", "type": ty }, unit]),
            "string",
        ));
        assert_eq!(
            project.call_blocking("run", &json!({ "count": 2, "unit": "kg" })),
            Ok(json!("2kg"))
        );
    }
    refused_with(
        load(json!([{ "name": "count" }, unit]), "bool"),
        "has `string` here, not `bool`",
    );
    refused_with(
        load(json!([{ "name": "count", "type": "long" }, unit]), "string"),
        "has `int` here",
    );
    refused_with(
        load(
            json!([{ "name": "count", "required": false }, unit]),
            "string",
        ),
        "is required",
    );
    refused_with(load(json!([unit]), "string"), "must list `count`");
    refused_with(
        load(
            json!([{ "name": "count" }, unit, { "name": "x" }]),
            "string",
        ),
        "no parameter `x`",
    );
}

#[test]
fn a_bad_manifest_names_its_fault() {
    let folder = Folder::new("function Run(): int { return 1; } function Nothing(): void { }");
    let run = json!({ "name": "run", "method": "Run" });
    let exports = [
        (json!([]), "at least one"),
        (json!([run, run]), "two exports are named `run`"),
        (json!([{ "name": " ", "method": "Run" }]), "blank"),
        (json!([{ "name": "run" }]), "missing `method`"),
        (
            json!([{ "name": "run", "method": "Run", "Description": "" }]),
            "did you mean `description`?",
        ),
        (json!([{ "name": "run", "method": 7 }]), "expected a string"),
        (
            json!([{ "name": "run", "method": "Nothing" }]),
            "has `void` in its signature",
        ),
        (
            json!([{ "name": "run", "method": "Run", "prototype": "A" }]),
            "unknown prototype `A`",
        ),
    ];
    for (exports, expected) in exports {
        refused_with(folder.export(exports).load(), expected);
    }
    refused_with(
        folder.write("agentkit.json", "{\"é\": 1,}").load(),
        "not valid JSON",
    );
    let twice = format!(
        r#"{{"schemaVersion": 1, "projectFile": "Project.pts", "exports": [], "exports": [{run}]}}"#
    );
    refused_with(folder.write("agentkit.json", twice).load(), "given twice");
    refused_with(
        Project::load(folder.path("absent.json")),
        "cannot read the manifest",
    );
}

#[test]
fn only_exports_can_be_called() {
    let project =
        loaded(Folder::new(&format!("{ONE} function Secret(): int {{ return 2; }}")).load());
    assert_eq!(
        project.call_blocking("Secret", &json!({})),
        Err(CallError::UnknownExport("Secret".into()))
    );
}

#[test]
fn paths_cannot_leave_the_folder() {
    let folder = Folder::new(ONE);
    folder
        .write("../Outside.pts", "")
        .write("../rules-old/Old.pts", "");
    let inside = folder.path("Project.pts").display().to_string();
    let cases = [
        ("../Outside.pts", OUTSIDE),
        ("../Absent.pts", OUTSIDE),
        ("../rules-old/Old.pts", OUTSIDE),
        ("..\\Outside.pts", OUTSIDE),
        (&inside, "must be relative"),
        ("C:\\rules\\Project.pts", "must be relative"),
    ];
    for (path, expected) in cases {
        let exports = json!([{ "name": "run", "method": "Run" }]);
        let manifest = json!({ "schemaVersion": 1, "projectFile": path, "exports": exports });
        refused_with(
            folder.write("agentkit.json", manifest.to_string()).load(),
            expected,
        );
        refused_with(
            folder
                .export(exports)
                .write("Project.pts", format!("include @\"{path}\"; {ONE}"))
                .load(),
            expected,
        );
    }
    refused_with(
        folder
            .write("Project.pts", format!("include \"../*.pts\"; {ONE}"))
            .load(),
        OUTSIDE,
    );
}

#[cfg(unix)]
#[test]
fn links_cannot_leave_the_folder_or_loop() {
    let link = |folder: &Folder, target: &str, name: &str| {
        std::os::unix::fs::symlink(target, folder.path(name)).unwrap()
    };
    for include in [
        "lib/Link.pts",
        "lib/*.pts",
        "up/Outside.pts",
        "recursive *.none",
    ] {
        let folder = Folder::new(&format!("include {include}; {ONE}"));
        folder
            .write("../Outside.pts", "")
            .write("lib/Inside.pts", "");
        link(&folder, "../../Outside.pts", "lib/Link.pts");
        link(&folder, "..", "up");
        refused_with(folder.load(), OUTSIDE);
    }
    let folder = Folder::new(&format!("include recursive *.pts; {ONE}"));
    link(&folder, ".", "again");
    link(&folder, "Project.pts", "Same.pts");
    assert_eq!(folder.run(), 1);
}

#[test]
fn files_load_depth_first_with_wildcards_sorted() {
    let folder = Folder::new(
        r#"include lib/*.pts; string log = "p"; function Run(): string { return log; }"#,
    );
    folder
        .write("lib/b.PTS", r#"log += "b";"#)
        .write("lib/a.pts", r#"include "deep\\d.pts"; log += "a";"#);
    folder
        .write("lib/deep/d.pts", r#"log += "d";"#)
        .write("lib/._a.pts", [0xff])
        .write("lib/notes.txt", "?");
    assert_eq!(folder.run(), "padb");
}

#[test]
fn a_file_saved_on_windows_gives_the_same_result() {
    let folder = Folder::new(
        "\u{feff}// A note.\r\nfunction Run(): string {\r\n return @\"a\r\nb\";\r\n}\r\n",
    );
    let manifest = std::fs::read_to_string(folder.manifest()).unwrap();
    assert_eq!(
        folder
            .write(
                "agentkit.json",
                format!("\u{feff}{}", manifest.replace('\n', "\r\n"))
            )
            .run(),
        "a\nb"
    );
    refused_with(
        folder.write("Project.pts", b"\n// caf\xe9").load(),
        "line 2 is not UTF-8",
    );
}

#[test]
fn prototypes_in_namespaces_are_set_up_first() {
    let source = r#"function Note(Prototype p): void { Log.Text += p.PrototypeName + " "; }
        prototype Log { String Text = ""; } [Note] prototype A; namespace N { [Note] prototype B; }
        function Run(): string { return Log.Text; }"#;
    assert_eq!(Folder::new(source).run(), "N.B A ");
}

#[test]
fn file_level_statements_can_be_left_out() {
    let project = load_with(
        &Loader::new().run_statements(false),
        "int n = 1; n = 2; function Run(): int { return n; }",
    );
    assert_eq!(call(&project), Ok(json!(1)));
}
