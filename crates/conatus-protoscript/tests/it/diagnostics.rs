//! What an author is told.

use conatus_protoscript::CallError;

use crate::support::{Folder, call, load, refused};

#[test]
fn an_error_shows_its_line_with_a_marker() {
    let folder =
        Folder::new("function Run(): string {\n\tint total = 1;\n\treturn \"世\" + totl;\n}");
    let expected = format!(
        r#"error: unknown name `totl`
 --> {}:3:15
  |
3 |  return "世" + totl;
  |                ^^^^
  = help: did you mean `total`?"#,
        folder.path("Project.pts").display()
    );
    assert_eq!(folder.load().unwrap_err().to_string(), expected);
}

#[test]
fn errors_of_every_stage_and_file_come_at_once_and_none_follows_from_another() {
    let folder = Folder::new(
        "include \"More.pts\";
        function Run(): int {
            int a = 1
            int b = * 2;
            bool c = a;
            return b;
        }
        function Other(): int { return nope + 1; }",
    );
    folder.write("More.pts", "prototype A : Missing { string S = \"\\q\"; }");
    folder.export(serde_json::json!([{ "name": "run", "method": "Rum", "colour": 1 }]));
    let error = folder.load().unwrap_err();
    let listed = error.diagnostics.iter().map(|it| {
        format!(
            "{}:{} {}",
            it.file.file_name().unwrap().display(),
            it.line,
            it.message
        )
    });
    let expected = [
        "agentkit.json:7 there is no global function `Rum`",
        "agentkit.json:8 unknown key `colour`",
        "Project.pts:3 expected `;`",
        "Project.pts:4 expected an expression, found `*`",
        "Project.pts:5 expected `bool`, found `int`",
        "Project.pts:8 unknown name `nope`",
        "More.pts:1 unknown type `Missing`",
        "More.pts:1 `\\q` is not a valid escape",
    ];
    assert_eq!(listed.collect::<Vec<_>>(), expected);
}

#[test]
fn what_c_sharp_has_and_we_lack_is_named() {
    let statements = [
        ("switch (1) { case 1: break; }", "no `switch`"),
        ("List<int> xs = null;", "no generics"),
        ("int[] xs = null;", "no array types"),
        ("bool b = null is string;", "no `is`"),
        ("int n = (int)1.5;", "no `(T)x` casts"),
        ("int n = 1 & 2;", "bit operators"),
        ("int n = 1 << 2;", "bit operators"),
        ("int n = 4 >> 1;", "bit operators"),
    ];
    for (body, expected) in statements {
        refused("", body, expected);
    }
    let declarations = [
        ("using System;", "no `using`"),
        ("public class A { int n; }", "no `class`"),
        ("enum A { B, C }", "no `enum`"),
        ("async function F(): void { }", "no `async`"),
        (
            "function F(): void { } function F(int n): void { }",
            "no overloads",
        ),
        (
            "function F(int n = 1): void { }",
            "no default parameter values",
        ),
        ("prototype A { [Note] int N; }", "annotations on fields"),
    ];
    for (source, expected) in declarations {
        refused(source, "", expected);
    }
}

#[test]
fn interop_is_refused_by_name_with_the_way_forward() {
    let cases = [
        ("reference Acme.Ledger;", "", "`Acme.Ledger`"),
        (
            "import mscorlib System.IO.File File;",
            r#"File.ReadAllText("x");"#,
            "`System.IO.File`",
        ),
        ("", "Math.Sqrt(4);", "`Math.Sqrt`"),
        ("", r#""a".Normalize();"#, "`Normalize`"),
        ("", "var now = DateTime.Now;", "`DateTime`"),
    ];
    for (declarations, body, name) in cases {
        refused(declarations, body, name);
        refused(
            declarations,
            body,
            ".NET interop is not supported; the program that loads this project can register a host",
        );
    }
}

#[test]
fn static_mistakes_have_one_clear_error() {
    refused("", "int n = 1; int n = 2;", "already declared");
    refused(
        "function F(int n): void { int n = 1; }",
        "",
        "already declared",
    );
    refused("function F(): int { }", "", "has no `return`");
    refused("function F(): void { }", "int n = F();", "returns nothing");
    refused("prototype A;", r#"string s = "" + A;"#, "cannot be joined");
    refused("", r#"bool b = "a" < "b";"#, "expected two numbers");
    refused("", r#"var x = true ? 1 : "a";"#, "no common type");
    refused("[Nope] prototype A;", "", "unknown annotation `Nope`");
    refused(
        "prototype A { Int Size; }",
        "int n = A.size;",
        "did you mean `Size`?",
    );
    refused(
        "function F(): int { if (true) { return 1; }",
        "",
        "expected `}`",
    );
    refused("int n = 1 / 0;", "", "DivideByZeroException while loading");
}

#[test]
fn an_exception_says_where_it_was_first_thrown() {
    let project = load(
        "function Run(): int {\n try {\n  throw new FormatException(\"no\");\n } finally { }\n}",
    );
    let expected = CallError::Exception {
        kind: "FormatException",
        message: "no".into(),
        at: "Project.pts:3:3".into(),
    };
    assert_eq!(call(&project), Err(expected));
}

#[test]
fn hostile_source_cannot_flood_or_drive_a_terminal() {
    let source = format!(
        "/* \u{1b}[2J */ function Run(): int {{ {} return 1; }}",
        "nope();".repeat(2000)
    );
    let error = Folder::new(&source).load().unwrap_err();
    assert_eq!(error.diagnostics.len(), 500);
    assert_eq!(error.omitted, 1500);
    assert!(
        error
            .to_string()
            .lines()
            .all(|line| line.len() < 300 && !line.contains('\u{1b}'))
    );
}
