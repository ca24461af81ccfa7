//! Properties over generated input.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::support::{call, load};

/// An expression with no more parentheses than it needs, its precedence, and its value unless it
/// throws.
fn arithmetic() -> impl Strategy<Value = (String, usize, Option<i32>)> {
    let leaf =
        prop_oneof![4 => -9..10, 1 => any::<i32>()].prop_map(|n: i32| (n.to_string(), 2, Some(n)));
    leaf.prop_recursive(5, 32, 2, |inner| {
        (inner.clone(), 0..5_usize, inner).prop_map(|(left, operator, right)| {
            let (symbol, precedence) = [("+", 0), ("-", 0), ("*", 1), ("/", 1), ("%", 1)][operator];
            let apply = [
                i64::checked_add,
                i64::checked_sub,
                i64::checked_mul,
                i64::checked_div,
                i64::checked_rem,
            ][operator];
            let value = left
                .2
                .zip(right.2)
                .and_then(|(a, b)| apply(a.into(), b.into())?.try_into().ok());
            let group =
                |text: String, needed: bool| if needed { format!("({text})") } else { text };
            let text = format!(
                "{} {symbol} {}",
                group(left.0, left.1 < precedence),
                group(right.0, right.1 <= precedence)
            );
            (text, precedence, value)
        })
    })
}

fn any_json() -> impl Strategy<Value = Value> {
    let fraction = any::<i32>().prop_map(|n| json!(f64::from(n) + 0.25));
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map_into(),
        any::<i64>().prop_map_into(),
        fraction
    ];
    prop_oneof![leaf, any::<String>().prop_map_into()].prop_recursive(4, 24, 4, |inner| {
        let entries = prop::collection::vec((any::<String>(), inner.clone()), 0..4)
            .prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map_into(), entries]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 128, ..Config::default() })]

    #[test]
    fn integer_arithmetic_agrees_with_rust((text, _, value) in arithmetic()) {
        let result = call(&load(&format!("function Run(): int {{ return {text}; }}")));
        prop_assert_eq!(result.ok(), value.map(Value::from), "{}", text);
    }

    #[test]
    fn json_survives_a_trip_through_text(value in any_json()) {
        let project = load("function Run(JsonArray a): JsonArray { return new JsonArray(a.ToJSON()); }");
        let result = project.call_blocking("run", &json!({ "a": [value] })).unwrap();
        prop_assert_eq!(result.to_string(), json!([value]).to_string());
    }

    #[test]
    fn substrings_count_characters(text in "[aé世😀]{0,6}", start in -1..8_i32, length in -1..8_i32) {
        let project = load("function Run(string s, int at, int n): string { return s.Substring(at, n); }");
        let characters: Vec<char> = text.chars().collect();
        let expected = (start >= 0 && length >= 0).then(|| characters.get(start as usize..(start + length) as usize));
        let result = project.call_blocking("run", &json!({ "s": text, "at": start, "n": length }));
        prop_assert_eq!(result.ok(), expected.flatten().map(|part| json!(String::from_iter(part))));
    }
}
