//! Keeps credentials out of text that a server or a library wrote, and out of tools' results.

use std::collections::VecDeque;
use std::sync::Arc;

use conatus_core::BoxFuture;
use conatus_core::model::ModelError;
use conatus_core::tool::{Secret, redact};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

/// A run of this many bytes shared with a secret counts as a leak of it.
const RUN: usize = 8;

/// Servers show about this many of a key's last characters.
const TAIL: usize = 4;

const LONGEST_MESSAGE: usize = 2_000;

/// A token that has been replaced is usually valid for a while yet, so this many of the latest stay
/// concealed.
const KEPT_TOKENS: usize = 16;

/// Parts of the names of headers and URL parameters that carry credentials.
const CREDENTIAL_NAMES: [&str; 9] = [
    "auth",
    "key",
    "token",
    "secret",
    "pass",
    "cookie",
    "credential",
    "sig",
    "code",
];

/// Parts of the providers' own paths, which their messages also use as words. Any other part of a
/// path may be a gateway's token.
const API_SEGMENTS: [&str; 9] = [
    "anthropic",
    "chat",
    "completions",
    "deployments",
    "messages",
    "models",
    "openai",
    "responses",
    "v1beta",
];

pub(crate) type TokenSource =
    Box<dyn Fn() -> BoxFuture<'static, Result<String, ModelError>> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Secrets {
    /// All that a server's message must not repeat.
    sent: Vec<SecretString>,
    /// Keeps the credentials among them out of tools' results, where the name of an app or a site
    /// is no secret.
    credentials: Vec<Secret>,
    /// The latest tokens from a source. Clones share them.
    tokens: Arc<Mutex<VecDeque<Secret>>>,
}

impl Secrets {
    /// Adds a credential.
    pub(crate) fn add(&mut self, secret: &str) {
        self.add_sent(secret);
        self.credentials.push(Secret::new(secret));
    }

    /// Adds the value of a header or of a URL's parameter, which may or may not be a credential.
    pub(crate) fn add_named(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_lowercase();
        if CREDENTIAL_NAMES.iter().any(|part| name.contains(part)) {
            self.add(value)
        } else {
            self.add_sent(value)
        }
    }

    /// Adds a token that will be replaced.
    pub(crate) fn add_token(&mut self, token: &str) {
        self.add_sent(token);
        let secret = Secret::new(token);
        let mut tokens = self.tokens.lock();
        tokens.retain(|kept| *kept != secret);
        tokens.push_front(secret);
        tokens.truncate(KEPT_TOKENS);
    }

    fn add_sent(&mut self, text: &str) {
        if text.len() >= TAIL {
            self.sent.push(text.into());
        }
    }

    pub(crate) fn add_url(&mut self, url: &Url) {
        // With no password, the user's name is the credential.
        let (user, password) = match url.password() {
            Some(password) => (url.username(), password),
            None => ("", url.username()),
        };
        for (name, written) in [("user", user), ("password", password)] {
            self.add_named(name, written);
            self.add_named(name, &percent_decode_str(written).decode_utf8_lossy());
        }
        for written in url.path().split('/') {
            if !API_SEGMENTS.contains(&written) {
                self.add_sent(written);
                self.add_sent(&percent_decode_str(written).decode_utf8_lossy());
            }
        }
        let written = url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty());
        for (written, (name, decoded)) in written.zip(url.query_pairs()) {
            if name != "api-version" {
                self.add_named(
                    &name,
                    written.split_once('=').map_or(written, |(_, value)| value),
                );
                self.add_named(&name, &decoded);
            }
        }
    }

    /// `text` on one line of bounded length, without any word that shows a secret or a part of one.
    ///
    /// A server may quote the request, so the process's other secrets and the values of keys such as
    /// `password` go too. Every error of a provider passes here, so any log line may show one.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let mut text = serde_json::Value::from(Secret::conceal_all(text));
        redact(&mut text, &[]);
        let text = text.as_str().unwrap_or_default();
        let mut clean = String::new();
        for piece in text.trim().split_inclusive(|c| !in_word(c)) {
            if clean.len() >= LONGEST_MESSAGE {
                clean.push('…');
                break;
            }
            let word = piece.trim_end_matches(|c| !in_word(c));
            let word = word
                .strip_suffix('.')
                .filter(|sentence| !sentence.ends_with('.'))
                .unwrap_or(word);
            let word_shown = &word[..word.floor_char_boundary(LONGEST_MESSAGE)];
            let leaks = self
                .sent
                .iter()
                .any(|secret| shows(word_shown, secret.expose_secret()));
            clean.push_str(if leaks { "[redacted]" } else { word_shown });
            clean.extend(
                piece[word.len()..]
                    .chars()
                    .map(|c| if c.is_control() { ' ' } else { c }),
            );
        }
        // A short secret with punctuation in it spans several words.
        let spanning = self
            .sent
            .iter()
            .map(ExposeSecret::expose_secret)
            .filter(|secret| !secret.chars().all(in_word));
        spanning.fold(clean, |clean, secret| clean.replace(secret, "[redacted]"))
    }
}

pub(crate) fn secret_header(source: &str, value: &str) -> Result<HeaderValue, ModelError> {
    let mut value = HeaderValue::from_str(value).map_err(|_| {
        ModelError::new(format!(
            "{source} holds a character that cannot be sent, such as a line break"
        ))
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || "-_+%~*.…".contains(c)
}

fn shows(word: &str, secret: &str) -> bool {
    let is_tail = word.len() >= TAIL && secret.ends_with(word);
    let is_masked = (word.contains(['*', '…']) || word.contains(".."))
        && (word.split(['*', '…', '.'])).any(|shown| {
            !shown.is_empty() && (secret.starts_with(shown) || secret.ends_with(shown))
        });
    let shares_a_run = || {
        word.as_bytes()
            .windows(RUN)
            .any(|run| secret.as_bytes().windows(RUN).any(|own| own == run))
    };
    is_tail || is_masked || shares_a_run()
}
