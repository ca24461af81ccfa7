//! What the language has beyond the reference.

use conatus_protoscript::CallError;
use serde_json::json;

use crate::support::{Folder, call, check, load, loaded, refused, run};

#[test]
fn an_unknown_argument_is_an_error() {
    let error =
        load("function Run(int n): int { return n; }").call_blocking("run", &json!({ "m": 1 }));
    assert_eq!(
        error,
        Err(CallError::Arguments(
            r#"`n` is missing; "m" is not a parameter"#.into()
        ))
    );
}

#[test]
fn suffixes_and_size_give_a_literal_its_type() {
    let typed = [
        "1L typeof long",
        "1.5F typeof float",
        "1.5M typeof decimal",
        "2147483648 typeof long",
        "010 == 10",
    ];
    check("", &typed.map(|expression| (expression, "True")));
    refused("", "long n = 9223372036854775808;", "out of range");
    refused("", "int n = 12kg;", "not a number");
}

#[test]
fn strings_interpolate() {
    check(
        "prototype A { Int N; }",
        &[
            (
                r#"$"a {1 + 1} {{b}} {true} {2.50M}\n""#,
                "a 2 {b} True 2.5\n",
            ),
            (
                r#"$"{$"<{"}"}>"}{new A { N = 3 }.N}{(true ? 1 : 2)}""#,
                "<}>31",
            ),
        ],
    );
}

#[test]
fn for_break_and_continue() {
    let body = r#"string s = "";
        for (int i = 0; ; i++) { if (i % 2 == 0) continue; if (i > 5) break; s += i; }
        foreach (int n in [1, 2, 3]) { if (n == 1) continue; s += n; break; }
        return s;"#;
    assert_eq!(run("", body), "1352");
    refused("", "break;", "outside a loop");
}

#[test]
fn var_takes_the_type_of_its_value() {
    assert_eq!(
        run(
            "var greeting = \"hi\";",
            "var n = 2; var s = greeting + n; return s;"
        ),
        "hi2"
    );
    refused("", r#"var n = 2; n = "two";"#, "expected `int`");
    refused("", "var n = null;", "needs a value");
}

#[test]
fn a_lazy_include_is_a_plain_one() {
    let folder = Folder::new(r#"include lazy "More.pts"; function Run(): int { return More(); }"#);
    assert_eq!(
        folder
            .write("More.pts", "function More(): int { return 2; }")
            .run(),
        2
    );
}

#[test]
fn file_level_variables_are_global_and_last() {
    let project = load("function Run(): int { calls++; return calls; } int calls = 10;");
    assert_eq!(
        [call(&project), call(&project)],
        [Ok(json!(11)), Ok(json!(12))]
    );
}

#[test]
fn constants_are_ready_for_setters_and_other_globals_say_that_they_are_not() {
    let prototypes = "prototype A { Int N; } prototype B : A { N = most; }";
    check(
        &format!("{prototypes} const int most = 5;"),
        &[("B.N", "5")],
    );
    refused(
        &format!("{prototypes} int most = 5;"),
        "",
        "`most` is read before its declaration",
    );
}

#[test]
fn wide_numbers_have_arithmetic_and_decimals_are_exact() {
    check(
        "",
        &[
            ("2147483647 + 1L", "2147483648"),
            ("1 / 2.0", "0.5"),
            ("0.1 + 0.2 == 0.3", "False"),
            ("0.1M + 0.2M == 0.3M", "True"),
            ("19.99M * 3", "59.97"),
            ("1.5F * 2", "3"),
            ("(true ? 1 : 2.5) / 2", "0.5"),
            ("Math.Max(1, 2.5)", "2.5"),
            ("Math.Round(2.345M, 2)", "2.34"),
            (
                r#"2.345M.ToString("F2") + " " + 7.ToString("F1")"#,
                "2.35 7.0",
            ),
            ("Convert.ToInt32(2.5) + Convert.ToDecimal(0.1)", "2.1"),
            ("1.0 / 0", "DivideByZeroException"),
            ("1M % 0", "DivideByZeroException"),
        ],
    );
    refused("", "var x = 1.5M + 1.5;", "numbers that mix");
    refused("", "int n = 1L;", "expected `int`, found `long`");
}

#[test]
fn remainder_takes_the_sign_of_the_dividend() {
    check(
        "int n = 3;",
        &[
            ("-7 % 3", "-1"),
            ("7 % -3", "1"),
            ("5.5M % 2", "1.5"),
            ("-n", "-3"),
            ("-(n - 5)", "2"),
        ],
    );
}

#[test]
fn numbers_print_in_their_shortest_form() {
    check(
        "",
        &[
            ("2.50", "2.5"),
            ("3.0", "3"),
            ("3.00M", "3"),
            ("0.1F", "0.1"),
            ("1e300", "1e300"),
            ("0.0 * -1", "0"),
        ],
    );
}

#[test]
fn compound_assignment_evaluates_its_target_once() {
    let source =
        "prototype A { Int N = 10; } int calls = 0; function Get(): A { calls++; return A; }";
    let body = r#"Get().N += 5; Get().N -= 1; Get().N *= 3; Get().N /= 4; Get().N %= 6; Get().N++; Get().N--;
        return A.N + " after " + calls;"#;
    assert_eq!(run(source, body), "4 after 7");
}

#[test]
fn strings_split_and_have_lower_case_statics() {
    check(
        "",
        &[
            (r#"string.Join("a,,b".Split(','), "|")"#, "a||b"),
            ("string.IsNullOrEmpty(null)", "True"),
        ],
    );
    check(
        "",
        &[
            (r#""a".Split("").Count"#, "ArgumentException"),
            (r#""ß".ToUpper()"#, "ß"),
        ],
    );
}

#[test]
fn json_is_indexed() {
    check(
        r#"JsonObject o = new JsonObject(@"{""a"": [1, {""k"": ""v""}, null], ""price"": 19.990000000000000001}");"#,
        &[
            (r#"o["a"].ToJsonArray()[0].ToInteger() + 1"#, "2"),
            (r#"o["a"][1]["k"] == "v""#, "True"),
            (r#"o["absent"] == null && o["a"][2] == null"#, "True"),
            (r#"o["a"][2].ToString()"#, "null"),
            (r#"o["a"][3]"#, "Exception: 3 is out of range"),
            (
                r#"o.GetDecimalOrDefault("price", 0)"#,
                "19.990000000000000001",
            ),
            (r#"o.GetIntOrDefault("price", 0)"#, "FormatException"),
        ],
    );
    let body = r#"double sum = 0; foreach (double x in new JsonArray("[1, 2.5]")) sum += x; return "" + sum;"#;
    assert_eq!(run("", body), "3.5");
}

#[test]
fn a_new_parent_reaches_descendants_and_exports() {
    let folder = Folder::new(
        r#"prototype Root { function F(): string { return "root"; } }
        prototype Better : Root { function F(): string { return "better"; } }
        prototype A : Root; prototype B : A;
        function Run(): bool { A.InsertTypeOf(Better); return B typeof Better; }"#,
    );
    folder.export(json!([{ "name": "run", "method": "Run" }, { "name": "f", "prototype": "B", "method": "F" }]));
    let project = loaded(folder.load());
    let results =
        ["f", "run", "f"].map(|export| project.call_blocking(export, &json!({})).unwrap());
    assert_eq!(results, [json!("root"), json!(true), json!("better")]);
    let cycle = run(
        "prototype A; prototype B : A;",
        "A.InsertTypeOf(B); return null;",
    );
    assert_eq!(
        cycle,
        "InvalidOperationException: `A` would be its own ancestor"
    );
}

#[test]
fn keywords_are_names_where_the_grammar_allows() {
    let body = r#"int include = 1; int cast = 2; int init = 3; string prototype = "p"; include += cast;
        return prototype + (include + init);"#;
    assert_eq!(run("", body), "p6");
}
