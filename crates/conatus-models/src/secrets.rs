//! Keeps credentials out of text that a server or a library wrote.

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use crate::url::Url;

/// A run of this many bytes shared with a secret counts as a leak of it.
const RUN: usize = 8;

/// Servers show about this many of a key's last characters.
const TAIL: usize = 4;

const LONGEST_MESSAGE: usize = 2_000;

#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<SecretString>);

impl Secrets {
    pub(crate) fn add(&mut self, secret: &str) {
        if secret.len() >= TAIL {
            self.0.push(secret.into());
        }
    }

    pub(crate) fn add_url(&mut self, url: &Url) {
        for written in url.userinfo.splitn(2, ':') {
            self.add(written);
            self.add(&percent_decode_str(written).decode_utf8_lossy());
        }
        let written = url.query.split('&').filter(|pair| !pair.is_empty());
        for (written, (name, decoded)) in written.zip(form_urlencoded::parse(url.query.as_bytes())) {
            if name != "api-version" {
                self.add(written.split_once('=').map_or(written, |(_, value)| value));
                self.add(&decoded);
            }
        }
    }

    /// `text` on one line of bounded length, without any word that shows a secret or a part of one.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let mut clean = String::new();
        for piece in text.trim().split_inclusive(|c| !in_word(c)) {
            if clean.len() >= LONGEST_MESSAGE {
                clean.push('…');
                break;
            }
            let word = piece.trim_end_matches(|c| !in_word(c));
            let word = word.strip_suffix('.').filter(|sentence| !sentence.ends_with('.')).unwrap_or(word);
            let word_shown = &word[..word.floor_char_boundary(LONGEST_MESSAGE)];
            let leaks = self.0.iter().any(|secret| shows(word_shown, secret.expose_secret()));
            clean.push_str(if leaks { "[redacted]" } else { word_shown });
            clean.extend(piece[word.len()..].chars().map(|c| if c.is_control() { ' ' } else { c }));
        }
        // A short secret with punctuation in it spans several words.
        let spanning = self.0.iter().map(ExposeSecret::expose_secret).filter(|secret| !secret.chars().all(in_word));
        spanning.fold(clean, |clean, secret| clean.replace(secret, "[redacted]"))
    }
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || "-_+%~*.…".contains(c)
}

fn shows(word: &str, secret: &str) -> bool {
    let is_tail = word.len() >= TAIL && secret.ends_with(word);
    let is_masked = (word.contains(['*', '…']) || word.contains(".."))
        && (word.split(['*', '…', '.']))
            .any(|shown| !shown.is_empty() && (secret.starts_with(shown) || secret.ends_with(shown)));
    let shares_a_run = || word.as_bytes().windows(RUN).any(|run| secret.as_bytes().windows(RUN).any(|own| own == run));
    is_tail || is_masked || shares_a_run()
}
