//! The secrets of the process in tools' results, and secret keys in JSON that does not parse.
//!
//! Secrets belong to the whole process, so each test has its own.

use conatus_core::Assistant;
use conatus_core::model::Scripted;
use conatus_core::tool::{Next, Secret, Tool, ToolError, redact};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::tool_support::toolbox;

fn giving(result: Result<Value, ToolError>) -> Tool {
    Tool::dynamic("t", "Give.", json!({}), move |_| {
        std::future::ready(result.clone())
    })
}

async fn through(result: Result<Value, ToolError>) -> Result<Value, ToolError> {
    toolbox(giving(result)).call("t", json!({})).await
}

fn redacted(text: &str) -> String {
    let mut value = json!(text);
    redact(&mut value, &["card.number".into()]);
    value.as_str().unwrap().into()
}

#[tokio::test]
async fn one_tools_secret_leaves_every_other_tools_results_and_errors() {
    let _other = giving(Ok(json!(1))).conceal("elsewhere/\"41\"");
    let _pin = Secret::new("4100410041");
    let result = json!({"elsewhere/\"41\"": ["a elsewhere/\"41\" b", r#"elsewhere/\"41\""#, "elsewhere%2F%2241%22"],
        "pin": 4_100_410_041_u64, "kept": 41});
    let expected = json!({"[redacted]": ["a [redacted] b", "[redacted]", "[redacted]"], "pin": "[redacted]", "kept": 41});
    assert_eq!(through(Ok(result)).await.unwrap(), expected);

    let error = ToolError::failed("4100410041, 4\u{0}100410041").detail("sent", "pin=4100410041");
    let error = through(Err(error)).await.unwrap_err();
    assert_eq!(error.message, "[redacted], [redacted]");
    assert_eq!(*error.details.unwrap(), json!({"sent": "pin=[redacted]"}));
}

#[test]
fn placeholders_are_left_alone() {
    for placeholder in [
        "",
        "x",
        "ollama",
        "EMPTY",
        "postgres",
        "placeholder",
        "lm-studio",
        "sk-1234",
        "a b&c",
    ] {
        let _secret = Secret::new(placeholder);
        let text = format!("runs {placeholder} at a%20b%26c");
        assert_eq!(Secret::conceal_all(&text), text);
    }
}

#[test]
fn a_secret_is_concealed_while_anyone_holds_it() {
    {
        let _first = Secret::new("rotated-0001");
        {
            let _second = Secret::new(" rotated-0001\n");
        }
        assert_eq!(Secret::conceal_all("rotated-0001"), "[redacted]");
    }
    assert_eq!(Secret::conceal_all("rotated-0001"), "rotated-0001");
}

#[test]
fn nothing_is_left_of_secrets_that_overlap() {
    let _secrets = ["left-half-middle-1", "middle-1-right-half", "half-middle"].map(Secret::new);
    assert_eq!(
        Secret::conceal_all("é left-half-middle-1-right-half é"),
        "é [redacted] é"
    );
}

#[tokio::test]
async fn a_secret_goes_before_a_middleware_or_an_errors_limit_cuts_it() {
    let _secret = Secret::new("ZZZZ-before-the-cut-ZZZZ");
    let cut = async |call, next: Next| Ok(json!(next.run(call).await?.as_str().unwrap()[..6]));
    let cutting = toolbox(giving(Ok(json!("ZZZZ-before-the-cut-ZZZZ")))).middleware(cut);
    assert_eq!(cutting.call("t", json!({})).await.unwrap(), "[redac");

    let long = format!(
        "{}ZZZZ-before-the-cut-ZZZZ{}",
        "a".repeat(8185),
        "b".repeat(20_000)
    );
    assert!(
        !through(Err(ToolError::failed(long)))
            .await
            .unwrap_err()
            .message
            .contains("ZZ")
    );
}

#[cfg(unix)]
#[tokio::test]
async fn no_end_of_a_secret_survives_the_cuts_of_standard_error() {
    let secret = format!("9{}9", "Q".repeat(3000));
    let _secret = Secret::new(&secret);
    for printed in [
        secret.repeat(40),
        format!(r#"{{"password": "{}", "said": "no"}}"#, "Q ".repeat(5000)),
    ] {
        let program = conatus_core::tool::Program::new([
            "sh",
            "-c",
            r#"printf %s "$0" >&2; exit 1"#,
            &printed,
        ]);
        let error = toolbox(Tool::program("t", "Run.", json!({}), program))
            .call("t", json!({}))
            .await
            .unwrap_err();
        assert!(error.message.contains("[redacted]"), "{error}");
        assert!(!error.message.contains('Q'), "{error}");
    }
}

#[test]
fn json_that_does_not_parse_is_redacted_and_keeps_the_rest() {
    for (text, expected) in [
        (
            r#"{"password": "S", "rows": [1, 2"#,
            r#"{"password": "[redacted]", "rows": [1, 2"#,
        ),
        (
            r#"{"a": 1, "api_key": "S\"S"#,
            r#"{"a": 1, "api_key": "[redacted]"#,
        ),
        (
            "{\"token\":\"S\\\\\"}\n{\"secret\" :\n 123, \"n\": 4}",
            "{\"token\":\"[redacted]\"}\n{\"secret\" :\n [redacted], \"n\": 4}",
        ),
        (
            r#"5" disk: {"credentials": {"a": ["}S"]}, "n": 4}"#,
            r#"5" disk: {"credentials": [redacted], "n": 4}"#,
        ),
        (r#"x {"cookies": ["S", {"S"#, r#"x {"cookies": [redacted]"#),
        (
            r#"{"body": "{\"password\":\n\"S\\\"S\", \"n\": 4"#,
            r#"{"body": "{\"password\":\n\"[redacted]\", \"n\": 4"#,
        ),
        (
            r#"failed: {"pass\u0077ord": "S"}"#,
            r#"failed: {"pass\u0077ord": "[redacted]"}"#,
        ),
        (
            "KeyError in {'password': 'S', 'n': 4}",
            "KeyError in {'password': '[redacted]', 'n': 4}",
        ),
        (
            r#"{"card": {"Number": 4111, "n"#,
            r#"{"card": {"Number": [redacted], "n"#,
        ),
        (
            r#"{"a": {"token": "S"}, "a": 1}"#,
            r#"{"a": {"token": "[redacted]"}, "a": 1}"#,
        ),
    ] {
        assert_eq!(redacted(text), expected);
        assert_eq!(
            redacted(expected),
            expected,
            "a second pass changes nothing"
        );
    }
    let innocent = r#"the password: ask Bo. {"next_token": "p2", "input_tokens": 7, "secret": null, "password":"#;
    assert_eq!(redacted(innocent), innocent);
}

#[tokio::test]
async fn a_result_that_was_cut_and_an_error_are_redacted_in_the_export() {
    let large = json!({"password": "S3CRET", "rows": "x".repeat(200_000)});
    for result in [
        Ok(large),
        Err(ToolError::failed(r#"status 400: {"password": "S3CRET"}"#)),
    ] {
        let model = Scripted::new().calls("t", json!({})).says("Done.");
        let chat = Assistant::new(model).tool(giving(result)).conversation();
        chat.send("Go.").await.unwrap();
        let export = chat.export().await.unwrap();
        assert!(
            serde_json::to_string(&export).unwrap().contains("S3CRET"),
            "the stored event stays true"
        );
        assert!(
            !serde_json::to_string(&export.redacted())
                .unwrap()
                .contains("S3CRET")
        );
    }
}

proptest! {
    #[test]
    fn json_that_is_cut_anywhere_shows_nothing_of_a_secret(
        secret in r#"[§"\\:{}\[\]' \n]{0,8}"#,
        other in r#"[aé"\\:{}\[\]' \n]{0,8}"#,
        is_nested: bool,
        quotings in 0..3,
    ) {
        let secret = format!("§{secret}§");
        let secret = if is_nested { json!([{"a": secret}, secret]) } else { json!(secret) };
        let mut text = format!("{:#}", json!({"a": other, "password": secret, "b": {"token": secret}}));
        for _ in 0..quotings {
            text = json!({"body": text}).to_string();
        }
        for (end, _) in text.char_indices() {
            let shown = redacted(&text[..end]);
            prop_assert!(!shown.contains('§'), "{shown}");
        }
    }

    #[test]
    fn no_text_makes_redaction_panic(text in r#"("token"|\\"token\\"|[é"\\:{}\[\]' nu])*"#) {
        redacted(&text);
    }
}
