//! Where the reference interpreter is wrong, and what we do.

use conatus_protoscript::{CallError, Limit};
use serde_json::json;

use crate::support::{Folder, call, check, load, loaded, refused, run};

#[test]
fn operator_chains_group_to_the_left() {
    check(
        "",
        &[
            ("7 - 2 - 1", "4"),
            ("7 * 2 / 3", "4"),
            (r#"7 + 2 + "x""#, "9x"),
            (r#""x" + 7 + 2"#, "x72"),
        ],
    );
}

#[test]
fn precedence_is_that_of_c_sharp() {
    check(
        "int a = 7; int b = 2; bool c = true;",
        &[
            ("false && true || true", "True"),
            ("a + 1 > b + 1 && c", "True"),
            ("a == 7 && b == 2 ? 1 : 0", "1"),
        ],
    );
}

#[test]
fn loops_run_past_a_hundred_passes() {
    assert_eq!(
        run(
            "",
            r#"int n = 0; while (n < 5000) n++; do n++; while (n < 9000); return "" + n;"#
        ),
        "9000"
    );
}

#[test]
fn overflow_is_an_exception() {
    let overflowing = [
        "2147483647 + 1",
        "-2147483648 - 1",
        "65536 * 65536",
        "-2147483648 / -1",
        "Math.Abs(-2147483648)",
        "1e308 * 10",
    ];
    check(
        "",
        &overflowing.map(|expression| (expression, "OverflowException")),
    );
    check(
        "",
        &[
            ("9223372036854775807 + 1", "OverflowException"),
            ("-2147483648 % -1", "0"),
        ],
    );
}

#[test]
fn runaway_scripts_are_stopped() {
    assert_eq!(
        call(&load("function Run(): int { return Run(); }")),
        Err(CallError::Limit(Limit::Depth))
    );
}

#[test]
fn fields_and_elements_are_ordinary_values() {
    let box_ = "prototype Box { Int Size = 3; Bool Open = true; }";
    check(
        box_,
        &[
            ("Box.Size == 3", "True"),
            ("Box.Open == true", "True"),
            ("Box.Size < 5", "True"),
        ],
    );
    check(
        "",
        &[
            ("[1, 2][1] == 2", "True"),
            ("[1, 2][1] + 1", "3"),
            ("[1, 5, 9].Where(n => n > 2).Count", "2"),
        ],
    );
    assert_eq!(
        call(&load(&format!(
            "{box_} function Run(): int {{ return Box.Size; }}"
        ))),
        Ok(json!(3))
    );
}

#[test]
fn a_string_setter_is_decoded_and_inherited() {
    let source = r#"prototype A { String S; } prototype B : A { S = "a\tb"; } prototype C : B;"#;
    check(
        source,
        &[("B.S", "a\tb"), ("C.S", "a\tb"), ("new B().S", "a\tb")],
    );
}

#[test]
fn initializers_call_functions_read_this_and_follow_the_search_order() {
    let source = "function Twice(int n): int { return 2 * n; }
        prototype Root { Int N = 1; Int M = Twice(this.N); }
        prototype Left : Root; prototype Right : Root { N = 5; } prototype Both : Left, Right;";
    check(
        source,
        &[("Root.M", "2"), ("Both.N", "5"), ("new Both().M", "10")],
    );
    refused(
        r#"prototype A { Int N; } prototype B : A { N = "x"; }"#,
        "",
        "expected `int`, found `string`",
    );
    refused("prototype A { Nope = 1; }", "", "`A` has no field `Nope`");
}

#[test]
fn categorization_reads_fields_normally() {
    check(
        "prototype A { Int N = 4; }",
        &[
            ("new A() -> A { this.N == 4 }", "True"),
            ("A -> A { N == 4 }", "True"),
        ],
    );
}

#[test]
fn inherited_and_nested_members_are_found() {
    let source = "prototype A { Int N = 4; function F(): int { return 1; } }
        prototype B : A { function G(): int { return N + F(); } }
        prototype Outer { Int K = 2; prototype Inner { Int N = 7; function H(): int { return N * K; } } }";
    check(
        source,
        &[
            ("B.G()", "5"),
            ("Outer.Inner.N", "7"),
            ("Outer.Inner.H()", "14"),
        ],
    );
}

#[test]
fn a_call_by_name_dispatches() {
    let source = r#"prototype A { function F(): string { return G(); } function G(): string { return "a"; } }
        prototype B : A { function G(): string { return "b"; } }"#;
    check(
        source,
        &[
            ("B.F()", "b"),
            ("(B cast A).F()", "b"),
            ("(B cast A).G()", "a"),
        ],
    );
}

#[test]
fn a_method_does_not_run_on_null() {
    let source = r#"prototype A { function F(): string { return "ran"; } } A none;"#;
    check(
        source,
        &[
            ("none.F()", "Exception: cannot use `A.F` of null"),
            (r#"none?.F().Trim() ?? "skipped""#, "skipped"),
        ],
    );
}

#[test]
fn narrowing_is_checked() {
    let source = "prototype A; prototype B : A;";
    assert_eq!(
        run(source, "A a = A; B b = a; return null;"),
        "Exception: expected B, found A"
    );
    assert_eq!(
        run(source, "foreach (B b in [B, A]) { } return null;"),
        "Exception: expected B, found A"
    );
    assert_eq!(
        run(source, "A a = B; B b = a; return b.PrototypeName;"),
        "B"
    );
}

#[test]
fn instances_are_separate_unlisted_and_distinct() {
    let source = "prototype A { Int N = 1; } prototype Tag; A x = new A(); A y = new A(); x.InsertTypeOf(Tag); x.N = 5;";
    check(
        source,
        &[
            ("x typeof Tag", "True"),
            ("y typeof Tag || A typeof Tag", "False"),
        ],
    );
    check(
        source,
        &[(
            "A.GetDescendants().Count + Tag.GetAllDescendants().Count",
            "0",
        )],
    );
    check(
        source,
        &[
            ("x.Clone() == x", "False"),
            ("(x.Clone() as A).N", "5"),
            ("x.Clone() typeof Tag", "True"),
        ],
    );
}

#[test]
fn collections_have_identity_and_hold_anything() {
    check(
        "Collection c = [];",
        &[("[] == []", "False"), ("c == c", "True")],
    );
    let body = r#"Collection c = []; c.Add("s"); c.Add(2); int i = 1; c[i] += 5;
        foreach (A a in A.GetDescendants()) c.Add(a.PrototypeName);
        return String.Join(c, ",") + c[i];"#;
    assert_eq!(run("prototype A; prototype B : A;", body), "s,7,B7");
}

#[test]
fn only_the_first_matching_catch_runs() {
    let unmatched = r#"try { throw new FormatException("f"); } catch (ArgumentException) { } return "swallowed";"#;
    assert_eq!(run("", unmatched), "FormatException: f");
    let twice = r#"string log = "";
        try { throw new FormatException("f"); }
        catch (FormatException e) { string local = e.Message; log += local; } catch { log += "again"; }
        return log;"#;
    assert_eq!(run("", twice), "f");
    refused(
        "",
        r#"throw "text";"#,
        "expected `Exception`, found `string`",
    );
}

#[test]
fn finally_runs_on_every_way_out() {
    let source = r#"string log = "";
        function F(): string {
            string kept = "r";
            for (int i = 0; i < 9; i++) {
                try {
                    try {
                        if (i == 0) continue;
                        if (i == 1) throw new Exception("t");
                        if (i == 3) return kept;
                        while (true) try { break; } finally { log += "b"; }
                    } finally { log += i; kept = i == 3 ? "changed" : kept; }
                } catch (Exception e) { log += e.Message; } finally { log += ";"; }
            }
        }"#;
    check(source, &[("F() + log", "r0;1t;b2;3;")]);
}

#[test]
fn loose_code_does_not_load() {
    refused("", "if (7) { }", "expected `bool`, found `int`");
    refused("", r#"bool b = 7 == "7";"#, "cannot be compared");
    refused(
        "",
        "const int n = 1; n = 2;",
        "a constant cannot be assigned",
    );
    refused("prototype A; prototype A;", "", "already declared");
    refused(
        "prototype A : C; prototype B : A; prototype C : B;",
        "",
        "its own ancestor",
    );
}

#[test]
fn the_missing_pieces_work() {
    assert_eq!(
        run(
            "function F(): void { return; }",
            r#"F(); String s = "ab"; return "" + s.Length;"#
        ),
        "2"
    );
    check(
        "prototype A; int a = 4;",
        &[(r#""is " + (A typeof A)"#, "is True"), (r#"$"{a}""#, "4")],
    );
    assert_eq!(
        Folder::new(r#"include "Project.pts"; function Run(): int { return 1; }"#).run(),
        1
    );
}

#[test]
fn arguments_convert_only_without_loss() {
    let cases = [
        ("int", json!(4.0), Some(json!(4))),
        ("int", json!(null), None),
        ("string", json!(null), None),
        ("bool", json!(null), None),
        ("int", json!(2.5), None),
        ("int", json!("2.5"), None),
        ("int", json!(true), None),
        ("bool", json!(1), None),
        (
            "long",
            json!(9_007_199_254_740_993_i64),
            Some(json!(9_007_199_254_740_993_i64)),
        ),
        (
            "long",
            json!("9007199254740993"),
            Some(json!(9_007_199_254_740_993_i64)),
        ),
        ("long", json!(9.007199254740994e15), None),
        ("long", json!(u64::MAX), None),
        ("float", json!(1e39), None),
        ("float", json!(0.1), Some(json!(0.1))),
        ("double", json!("NaN"), None),
        ("decimal", json!(0.1), Some(json!(0.1))),
        (
            "decimal",
            json!("0.1234567890123456789012"),
            Some(json!("0.1234567890123456789012")),
        ),
        ("decimal", json!(1e-40), None),
        ("decimal", json!(1.2345678901234568e22), None),
    ];
    for (ty, given, expected) in cases {
        let project = load(&format!("function Run({ty} x): {ty} {{ return x; }}"));
        match project.call_blocking("run", &json!({ "x": given })) {
            Err(CallError::Arguments(_)) => assert_eq!(expected, None, "{given} as {ty}"),
            result => assert_eq!(Some(result.unwrap()), expected, "{given} as {ty}"),
        }
    }
}

#[test]
fn text_counts_scalar_values_and_json_keeps_its_order() {
    check(
        "",
        &[
            (r#""a😀b".Length"#, "3"),
            (r#""a😀b".Substring(1, 1)"#, "😀"),
            (r#""\ud83d\ude00b".IndexOf("b")"#, "1"),
        ],
    );
    check(
        "",
        &[(
            r#"new JsonObject(@"{ ""z"": ""a/é"", ""a"": 1 }").ToJSON()"#,
            r#"{"z":"a/é","a":1}"#,
        )],
    );
}

#[test]
fn each_project_owns_its_graph() {
    let folder = Folder::new(
        "prototype A; prototype B; function Run(): bool { bool was = A typeof B; A.InsertTypeOf(B); return was; }",
    );
    let first = loaded(folder.load());
    let second = loaded(folder.load());
    assert_eq!(
        [call(&first), call(&first), call(&second)],
        [false, true, false].map(|was| Ok(json!(was)))
    );
}
