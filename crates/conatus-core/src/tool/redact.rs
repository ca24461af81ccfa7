//! Keeps secrets out of what leaves the process.

use std::ops::Range;

use serde_json::Value;

use super::fragments;

/// What stands in place of a secret.
pub const REDACTED: &str = "[redacted]";

/// A shorter argument is not looked for in messages, where it would match ordinary words and
/// numbers.
const SHORTEST_SECRET: usize = 4;

/// JSON that is quoted within JSON more often than this is removed unread.
const MOST_QUOTED: usize = 4;

/// Endings of keys that hold secrets, in lower case and without separators.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passwordhash",
    "secret",
    "secrets",
    "secretvalue",
    "secretstring",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "apikey",
    "apikeys",
    "accesskey",
    "secretkey",
    "privatekey",
    "signingkey",
    "encryptionkey",
    "connectionstring",
    "accesstokens",
    "token",
];

/// Kinds of token that page through a list, count text or name a request.
const INNOCENT_TOKENS: &[&str] = &[
    "next",
    "page",
    "paging",
    "pagination",
    "continuation",
    "cursor",
    "sync",
    "prev",
    "previous",
    "idempotency",
    "progress",
    "first",
    "last",
    "stop",
    "eos",
    "bos",
];

/// Replaces the secrets in JSON that is about to leave the process, and returns a JSON Pointer to
/// each.
///
/// A secret is the value of a key such as `password`, `api_key` or `accessToken`, or of one of
/// `paths`, usually [`Tool::redacted_paths`](super::Tool::redacted_paths). A path such as `card.number` matches at any depth,
/// through arrays and in any letter case; `*` stands for any one key. JSON that is held in a string
/// is searched too, even if it is cut off, comes in lines or lies among other text. There the last
/// key of a path is enough to match, and the pointer is that of the string.
///
/// ```
/// use conatus_core::tool::redact;
/// use serde_json::json;
///
/// let mut event = json!({"api_key": "k-1", "card": {"number": "4111"}, "input_tokens": 7, "next_token": "p2"});
/// assert_eq!(redact(&mut event, &["card.number".into()]), ["/api_key", "/card/number"]);
/// assert_eq!(event["next_token"], "p2");
/// ```
pub fn redact(value: &mut Value, paths: &[String]) -> Vec<String> {
    let mut search = Search {
        paths,
        keys: Vec::new(),
        pointer: String::new(),
        removed: Vec::new(),
    };
    search.redact(value, 0);
    search.removed
}

struct Search<'a> {
    paths: &'a [String],
    keys: Vec<String>,
    pointer: String,
    removed: Vec<String>,
}

impl Search<'_> {
    /// `quoted` counts the strings of JSON that the value lies within.
    fn redact(&mut self, value: &mut Value, quoted: usize) {
        let parent = self.pointer.len();
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.keys.push(key.clone());
                    self.pointer
                        .push_str(&format!("/{}", key.replace('~', "~0").replace('/', "~1")));
                    if is_secret(&self.keys, field, self.paths) {
                        self.remove(field);
                    } else {
                        self.redact(field, quoted);
                    }
                    self.keys.pop();
                    self.pointer.truncate(parent);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.pointer.push_str(&format!("/{index}"));
                    self.redact(item, quoted);
                    self.pointer.truncate(parent);
                }
            }
            Value::String(text) => {
                let is_json = text.trim_start().starts_with(['{', '[']);
                let mut paths = self.paths;
                if is_json && let Ok(mut inner) = serde_json::from_str::<Value>(text) {
                    if quoted == MOST_QUOTED {
                        return self.remove(value);
                    }
                    let before = self.removed.len();
                    self.redact(&mut inner, quoted + 1);
                    if self.removed.len() > before {
                        *text = inner.to_string();
                        return;
                    }
                    // The paths have been followed exactly. What is left to find is under a key
                    // that is given twice.
                    paths = &[];
                }
                if redact_fragments(text, paths) {
                    self.removed.push(self.pointer.clone());
                }
            }
            _ => {}
        }
    }

    fn remove(&mut self, value: &mut Value) {
        *value = REDACTED.into();
        self.removed.push(self.pointer.clone());
    }
}

/// Where the secrets are in text that need not parse.
pub(super) fn secret_fragments(text: &str, paths: &[String]) -> Vec<Range<usize>> {
    let ends = |path: &str, key: &str| {
        path.rsplit('.')
            .find(|step| *step != "*")
            .is_none_or(|step| step.eq_ignore_ascii_case(key))
    };
    let mut found = fragments::values_of(text, |key| {
        is_secret_key(key) || paths.iter().any(|path| ends(path, key))
    });
    found.retain(|value| text[value.clone()] != *REDACTED);
    found
}

/// Says whether it removed anything.
pub(super) fn redact_fragments(text: &mut String, paths: &[String]) -> bool {
    let found = secret_fragments(text, paths);
    let has_any = !found.is_empty();
    blot_out(text, found);
    has_any
}

fn is_secret(keys: &[impl AsRef<str>], value: &Value, paths: &[String]) -> bool {
    let ends_the_keys = |path: &String| {
        let mut keys = keys.iter().rev();
        path.rsplit('.').all(|step| {
            keys.next()
                .is_some_and(|key| step == "*" || step.eq_ignore_ascii_case(key.as_ref()))
        })
    };
    paths.iter().any(ends_the_keys)
        || (!value.is_null()
            && !value.is_boolean()
            && keys.last().is_some_and(|key| is_secret_key(key.as_ref())))
}

fn is_secret_key(key: &str) -> bool {
    let ends_with = |first: &str, last: &str| {
        let mut letters = key
            .bytes()
            .rev()
            .filter(u8::is_ascii_alphabetic)
            .map(|letter| letter.to_ascii_lowercase());
        first
            .bytes()
            .chain(last.bytes())
            .rev()
            .all(|wanted| letters.next() == Some(wanted))
    };
    SECRET_ENDINGS.iter().any(|ending| ends_with("", ending))
        && !INNOCENT_TOKENS.iter().any(|kind| ends_with(kind, "token"))
        && !key.ends_with("_per_token")
}

/// The secrets among a call's arguments, which its error must not repeat.
pub(super) fn secrets_in(arguments: &Value, paths: &[String]) -> Vec<String> {
    fn gather<'a>(
        value: &'a Value,
        secret: bool,
        paths: &[String],
        keys: &mut Vec<&'a str>,
        found: &mut Vec<String>,
    ) {
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    keys.push(key);
                    gather(
                        field,
                        secret || is_secret(keys, field, paths),
                        paths,
                        keys,
                        found,
                    );
                    keys.pop();
                }
            }
            Value::Array(items) => {
                for item in items {
                    gather(item, secret, paths, keys, found);
                }
            }
            Value::String(text) if secret => found.push(text.clone()),
            Value::Number(number) if secret => found.push(number.to_string()),
            _ => {}
        }
    }
    let mut found = Vec::new();
    gather(arguments, false, paths, &mut Vec::new(), &mut found);
    found.retain(|secret| secret.len() >= SHORTEST_SECRET);
    found
}

/// Puts [`REDACTED`] in place of each part of `text`. Parts that overlap go as one, so that nothing
/// of either is left.
pub(super) fn blot_out(text: &mut String, mut parts: Vec<Range<usize>>) {
    if parts.is_empty() {
        return;
    }
    parts.sort_by_key(|part| part.start);
    let mut clean = String::with_capacity(text.len());
    let mut done = 0;
    for part in parts {
        if part.start >= done {
            clean.push_str(&text[done..part.start]);
            clean.push_str(REDACTED);
        }
        done = done.max(part.end);
    }
    clean.push_str(&text[done..]);
    *text = clean;
}
