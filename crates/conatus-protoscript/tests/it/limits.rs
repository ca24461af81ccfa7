//! No script can hang the host, overflow its stack or exhaust its memory.

use std::time::Duration;

use conatus_protoscript::{CallError, Limit, Limits, Loader};
use serde_json::json;

use crate::support::{Folder, call, load, load_with, loaded, program, refused, refused_with, run};

fn small() -> Loader {
    Loader::new().limits(Limits {
        steps: 2_000_000,
        memory_bytes: 256 << 10,
        ..Limits::default()
    })
}

/// Runs `body` where it could catch an exception.
#[track_caller]
fn passes(limit: Limit, loader: &Loader, declarations: &str, body: &str) {
    let body =
        format!(r#"try {{ {body} }} catch {{ return "caught"; }} finally {{ return "finally"; }}"#);
    assert_eq!(
        call(&load_with(loader, &program(declarations, &body))),
        Err(CallError::Limit(limit)),
        "{body}"
    );
}

#[test]
fn endless_work_is_stopped_and_cannot_be_caught() {
    passes(Limit::Steps, &small(), "", "while (true) { }");
    passes(
        Limit::Steps,
        &small(),
        "",
        r#"string s = "".PadLeft(99999); for (int i = 0; i < 9999; i++) s.Contains("x");"#,
    );
    passes(Limit::Depth, &Loader::new(), "", "Run();");
    passes(
        Limit::Depth,
        &Loader::new(),
        "prototype A { Int N = new A().N; }",
        "return A.N.ToString();",
    );
}

#[test]
fn time_ends_a_load_that_steps_do_not() {
    let loader = Loader::new().limits(Limits {
        steps: u64::MAX,
        time: Duration::from_millis(50),
        ..Limits::default()
    });
    refused_with(
        loader.load(Folder::new(&program("while (true) { }", "return null;")).manifest()),
        "limit on time",
    );
}

#[test]
fn every_way_to_grow_meets_the_memory_limit() {
    let wide = r#"string s = "".PadLeft(9999); Collection c = []; for (int i = 0; i < 999; i++) c.Add(s);"#;
    let doubled = "JsonArray a = new JsonArray();
        for (int i = 0; i < 60; i++) { var b = new JsonArray(); b.Add(a); b.Add(a); a = b; }";
    for body in [
        r#"string s = "x"; while (true) s += s;"#,
        r#""x".PadLeft(2000000000);"#,
        "Collection c = [1]; foreach (var x in c) c.Add(x);",
        "Collection c = [1]; while (true) c.AddRange(c);",
        "Collection c = []; while (true) c = [c];",
        "A a = null; while (true) a = new A { Next = a };",
        r#"var b = new StringBuilder(); while (true) b.Append("0123456789");"#,
        r#"var o = new JsonObject(); for (int i = 0; ; i++) o["k" + i] = i;"#,
        r#"new JsonArray("[" + "".PadLeft(20000).Replace(" ", "[],") + "1]");"#,
        r#""".PadLeft(99999).Split(" ");"#,
        &format!(r#"{wide} s.Replace(" ", s);"#),
        &format!(r#"{wide} String.Join(c, "");"#),
        &format!(r#"{wide} String.Format(s.Replace(" ", "{{0}}"), c);"#),
        &format!("{wide} for (int i = 0; i < 999; i++) c[i] = c; c.Flatten();"),
        &format!("{doubled} a.ToJSON();"),
    ] {
        passes(Limit::Memory, &small(), "prototype A { A Next; }", body);
    }
    let result = load_with(
        &small(),
        &format!("function Run(): JsonArray {{ {doubled} return a; }}"),
    );
    assert_eq!(call(&result), Err(CallError::Limit(Limit::Memory)));
}

#[test]
fn unreachable_instances_are_freed_even_in_cycles() {
    let source = r#"prototype A { A Next; String S; } A kept = new A { S = "kept " + 1 };
        function Run(): string {
            for (int i = 0; i < 200; i++) { A a = new A { S = "".PadLeft(999) }; a.Next = new A { Next = a }; }
            return kept.S;
        }"#;
    let project = load_with(&small(), source);
    for _ in 0..100 {
        assert_eq!(call(&project), Ok(json!("kept 1")));
    }
}

#[test]
fn state_kept_between_calls_counts_and_does_not_wedge_the_project() {
    let source = r#"Collection kept = [];
        function Run(string order): int {
            if (order == "grow") kept.Add("".PadLeft(9999));
            if (order == "clear") kept.Clear();
            for (int i = 0; i < 500; i++) order = "garbage " + i;
            return kept.Count;
        }"#;
    let project = load_with(&small(), source);
    let call = |order: &str| project.call_blocking("run", &json!({ "order": order }));
    assert_eq!(
        (0..30).find_map(|_| call("grow").err()),
        Some(CallError::Limit(Limit::Memory))
    );
    assert!(call("count").is_ok());
    assert_eq!([call("clear"), call("grow")], [Ok(json!(0)), Ok(json!(1))]);
}

#[test]
fn deep_recursion_and_long_chains_need_no_native_stack() {
    let source = "prototype A { A Next; } A head;
        function Depth(int n): int { return n == 0 ? 0 : 1 + Depth(n - 1); }
        function Run(): int { for (int i = 0; i < 100000; i++) head = new A { Next = head }; return Depth(9000); }";
    let project = load(source);
    let thread = std::thread::Builder::new()
        .stack_size(128 << 10)
        .spawn(move || call(&project));
    assert_eq!(thread.unwrap().join().unwrap(), Ok(json!(9000)));
}

#[test]
fn json_that_is_too_deep_or_holds_itself_is_an_exception() {
    let expected = "Exception: JSON nests deeper than 100 levels, or contains itself";
    assert_eq!(
        run(
            "",
            r#"var o = new JsonObject(); o["o"] = o; return o.ToJSON();"#
        ),
        expected
    );
    assert_eq!(
        run(
            "",
            r#"new JsonArray("".PadLeft(9999, '[') + "".PadLeft(9999, ']')); return null;"#
        ),
        expected
    );
}

#[test]
fn nesting_is_limited_before_half_of_a_usual_stack_is_used() {
    let expressions = [
        ("(", ")"),
        ("[", "]"),
        ("- ", ""),
        ("F(", ")"),
        ("A.G(", ")"),
        ("[1][", "]"),
        ("new A { N = ", "}"),
        ("$\"{ ", "}\""),
        ("true ? ", " : 1"),
        ("[1].Where(x => null == ", ")"),
        ("A -> A { null == ", "}"),
    ];
    let statements = [
        ("{", "}"),
        ("if (true) ", ""),
        ("foreach (var x in []) {", "}"),
        ("try {", "} catch { } finally { }"),
    ];
    let declarations = [("prototype B {", "}"), ("namespace N {", "}")];
    let source = |(open, close): (&str, &str), depth: usize, [before, inside, after]: [&str; 3]| {
        let nested = [
            before,
            &open.repeat(depth),
            inside,
            &close.repeat(depth),
            after,
        ]
        .concat();
        let known = "function F(Prototype p): int; prototype A { Prototype N; function G(Prototype p): int; }";
        program(&format!("{known} {nested}"), "return null;")
    };
    let shapes = (expressions
        .map(|shape| (shape, ["function H(): void { var v = ", "1", "; }"]))
        .into_iter())
    .chain(statements.map(|shape| (shape, ["function H(): void { ", "return;", " }"])))
    .chain(declarations.map(|shape| (shape, ["", "", ""])));
    let check = move || {
        for (shape, frame) in shapes {
            let depth = if shape.0.contains("==") { 48 } else { 97 };
            load(&source(shape, depth, frame));
            let error = Folder::new(&source(shape, 5000, frame)).load().unwrap_err();
            assert!(
                error.diagnostics[0].message.contains("nesting is limited"),
                "{error}"
            );
        }
    };
    std::thread::Builder::new()
        .stack_size(1 << 20)
        .spawn(check)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn long_flat_code_is_not_nesting() {
    let many = |piece: &str| piece.repeat(5000);
    assert_eq!(
        run("", &format!(r#"return 0{} + "";"#, many(" + 1"))),
        "5000"
    );
    assert_eq!(run("", &format!(r#"return "a"{};"#, many(".Trim()"))), "a");
    assert_eq!(
        run(
            "",
            &format!(r#"return {}"z";"#, many("false ? null : null ?? "))
        ),
        "z"
    );
    assert_eq!(
        run(
            "",
            &format!(r#"{} return "z";"#, many("if (false) return null; else "))
        ),
        "z"
    );
}

#[test]
fn ancestors_are_limited() {
    let chain = |length: usize| {
        (0..length)
            .map(|n| format!("prototype P{n} : P{};", n + 1))
            .collect::<String>()
    };
    assert_eq!(
        run(
            &(chain(1000) + "prototype P1000 { String S = \"top\"; }"),
            "return P0.S;"
        ),
        "top"
    );
    refused(
        &(chain(1001) + "prototype P1001;"),
        "",
        "at most 1000 ancestors",
    );
}

#[test]
fn parameters_exports_and_names_are_limited() {
    let parameters: Vec<_> = (0..101).map(|n| format!("int p{n}")).collect();
    refused(
        &format!("function F({}): void {{ }}", parameters.join(",")),
        "",
        "at most 100 parameters",
    );
    refused(
        &format!("prototype {}A;", "A.".repeat(128)),
        "",
        "at most 256 bytes",
    );
    let exports = (0..2001)
        .map(|n| json!({ "name": format!("run{n}"), "method": "Run" }))
        .collect();
    refused_with(
        Folder::new(&program("", "return null;"))
            .export(exports)
            .load(),
        "at most 2000",
    );
}

#[test]
fn tokens_are_limited() {
    refused_with(
        Folder::new(&";".repeat((1 << 20) + 1)).load(),
        "limit on tokens",
    );
}

#[test]
fn source_size_counts_every_file() {
    let folder = Folder::new(&program("include More.pts;", "return null;"));
    let loader = Loader::new().limits(Limits {
        source_bytes: 1000,
        ..Limits::default()
    });
    loaded(loader.load(folder.write("More.pts", " ".repeat(500)).manifest()));
    refused_with(
        loader.load(folder.write("More.pts", " ".repeat(900)).manifest()),
        "limit of 1000 bytes",
    );
}
