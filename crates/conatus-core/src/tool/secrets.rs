//! The credentials that this process holds, and their removal from what a tool gives back.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::REDACTED;
use super::redact::{blot_out, secrets_in};

/// Anything shorter turns up in results by chance.
const SHORTEST: usize = 8;

/// Letters of one case that are fewer than this are taken for a word, such as `postgres` or
/// `changeme`.
const SHORTEST_WORD: usize = 12;

/// What the manuals of local model servers give as a key, where that is neither short nor one word.
const PLACEHOLDERS: [&str; 5] = [
    "lm-studio",
    "not-needed",
    "not-required",
    "no-key-required",
    "sk-no-key-required",
];

const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

static KNOWN: RwLock<Known> = RwLock::new(Known {
    holders: BTreeMap::new(),
    search: None,
});

struct Known {
    /// For each spelling, how many secrets have it.
    holders: BTreeMap<String, usize>,
    /// Built at the first call after a change.
    search: Option<Arc<SecretSearch>>,
}

/// Keeps a credential out of the results and errors of every tool in this process, until its last
/// clone is dropped.
///
/// Providers, tokens, webhooks, Slack apps, MCP clients,
/// [`Program::secret`](super::Program::secret) and [`Tool::conceal`](super::Tool::conceal) hold one
/// for each of their credentials. Make one for any other that a tool might come across. What would
/// match ordinary text is ignored: fewer than 8 bytes, or one word of up to 11 letters.
///
/// ```
/// use conatus_core::tool::Secret;
///
/// let _password = Secret::new("tr0ub4dor&3");
/// assert_eq!(Secret::conceal_all("PGPASSWORD=tr0ub4dor&3"), "PGPASSWORD=[redacted]");
/// ```
#[derive(Clone)]
#[must_use = "the credential is concealed only while this is kept"]
pub struct Secret(Arc<Held>);

struct Held(Vec<String>);

impl Secret {
    /// Begins to conceal `text`: as it is, as JSON and URLs escape it and, if it is JSON, the
    /// secrets within it.
    pub fn new(text: &str) -> Self {
        let mut forms = spellings(text.trim());
        forms.retain(|form| !is_placeholder(text.trim()) && !is_placeholder(form));
        let mut known = KNOWN.write();
        for form in &forms {
            let holders = known.holders.entry(form.clone()).or_default();
            *holders += 1;
            if *holders == 1 {
                known.search = None;
            }
        }
        Self(Arc::new(Held(forms)))
    }

    /// `text` without any secret of this process. A tool that shortens text itself calls this
    /// first, since a part of a secret is not found.
    pub fn conceal_all(text: &str) -> String {
        let mut text = text.to_owned();
        Concealer::new(&[]).text(&mut text);
        text
    }
}

/// Two are equal if they conceal the same text.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut known = KNOWN.write();
        for form in &self.0 {
            let Some(holders) = known.holders.get_mut(form) else {
                continue;
            };
            *holders -= 1;
            if *holders == 0 {
                known.holders.remove(form);
                known.search = None;
            }
        }
    }
}

fn is_placeholder(text: &str) -> bool {
    let is_word = text.bytes().all(|byte| byte.is_ascii_lowercase())
        || text.bytes().all(|byte| byte.is_ascii_uppercase());
    text.len() < SHORTEST || (is_word && text.len() < SHORTEST_WORD) || PLACEHOLDERS.contains(&text)
}

/// The forms in which a credential may be printed: itself, the secrets within it if it is JSON, and
/// each of those as JSON and URLs escape it.
pub(super) fn spellings(secret: &str) -> Vec<String> {
    let mut plain = serde_json::from_str::<Value>(secret)
        .map(|json| secrets_in(&json, &[]))
        .unwrap_or_default();
    plain.push(secret.to_owned());
    let mut forms = Vec::new();
    for form in plain.into_iter().filter(|form| !form.is_empty()) {
        let quoted = Value::from(form.as_str()).to_string();
        forms.push(quoted[1..quoted.len() - 1].to_owned());
        forms.push(utf8_percent_encode(&form, ESCAPED_IN_URLS).to_string());
        forms.push(form);
    }
    forms.sort();
    forms.dedup();
    forms
}

/// Finds all the known secrets in one pass, however many there are.
struct SecretSearch {
    /// It can fail to build only for gigabytes of secrets. Each is then looked for in turn.
    automaton: Result<AhoCorasick, Vec<String>>,
    longest: usize,
    has_number: bool,
}

impl SecretSearch {
    fn current() -> Option<Arc<Self>> {
        {
            let known = KNOWN.read();
            if known.search.is_some() || known.holders.is_empty() {
                return known.search.clone();
            }
        }
        let mut known = KNOWN.write();
        let forms = || known.holders.keys();
        let search = Self {
            automaton: AhoCorasick::new(forms()).map_err(|_| forms().cloned().collect()),
            longest: forms().map(String::len).max().unwrap_or_default(),
            has_number: forms().any(|form| is_number(form)),
        };
        Some(known.search.insert(Arc::new(search)).clone())
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<serde_json::Number>().is_ok()
}

/// `text` without any [`Secret`] of the process.
pub(crate) fn without_secrets(mut text: String) -> String {
    Concealer::new(&[]).text(&mut text);
    text
}

/// Removes the secrets of the process, and those of one call, which may be of any length.
pub(super) struct Concealer<'a> {
    known: Option<Arc<SecretSearch>>,
    own: &'a [String],
}

impl<'a> Concealer<'a> {
    pub(super) fn new(own: &'a [String]) -> Self {
        Self {
            known: SecretSearch::current(),
            own,
        }
    }

    /// The length in bytes of the longest secret.
    pub(super) fn longest(&self) -> usize {
        let own = self.own.iter().map(String::len).max().unwrap_or_default();
        own.max(self.known.as_ref().map_or(0, |known| known.longest))
    }

    /// Where the secrets are, in no order. They may overlap.
    pub(super) fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut one_by_one: &[String] = &[];
        match self.known.as_ref().map(|known| &known.automaton) {
            Some(Ok(automaton)) => {
                found.extend(automaton.find_overlapping_iter(text).map(|hit| hit.range()))
            }
            Some(Err(forms)) => one_by_one = forms,
            None => {}
        }
        for secret in self.own.iter().chain(one_by_one) {
            found.extend(
                text.match_indices(secret)
                    .map(|(start, _)| start..start + secret.len()),
            );
        }
        found
    }

    pub(super) fn text(&self, text: &mut String) {
        let found = self.find(text);
        blot_out(text, found);
    }

    pub(super) fn json(&self, value: &mut Value) {
        if self.known.is_none() && self.own.is_empty() {
            return;
        }
        let has_number = self.known.as_ref().is_some_and(|known| known.has_number)
            || self.own.iter().any(|own| is_number(own));
        self.walk(value, has_number);
    }

    fn walk(&self, value: &mut Value, has_number: bool) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                for item in items {
                    self.walk(item, has_number);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.walk(field, has_number);
                }
                if fields.keys().any(|key| !self.find(key).is_empty()) {
                    for (mut key, field) in std::mem::take(fields) {
                        self.text(&mut key);
                        fields.insert(key, field);
                    }
                }
            }
            Value::Number(number) if has_number => {
                let written = number.to_string();
                if self.find(&written).contains(&(0..written.len())) {
                    *value = REDACTED.into();
                }
            }
            _ => {}
        }
    }
}
