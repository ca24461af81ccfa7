//! Finds the values of keys in text that holds JSON and does not parse: JSON that is cut off, comes
//! in lines, lies among other text or is quoted within any of those.
//!
//! It looks at each colon by itself, so it needs neither the start nor the end of the JSON. Where
//! it cannot tell how far a value goes, the value is the rest of the text.

use std::ops::Range;

/// Only the end of a longer key is looked at.
const LONGEST_KEY: usize = 256;

/// How a key was quoted, which its value's strings follow.
#[derive(Clone, Copy)]
struct Quoting {
    /// The backslashes before each quotation mark: 0 in plain JSON, 1 in JSON within a string, then
    /// 3, 7 and so on.
    escapes: usize,
}

/// Where the values of the keys that `is_wanted` picks are, in order. Of a string, it gives what is
/// between the quotes. `null`, `true` and `false` are passed over.
pub(super) fn values_of(text: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(offset) = text[from..].find(':') {
        let colon = from + offset;
        from = colon + 1;
        let Some((key, quoting)) = key_before(&text[..colon]) else {
            continue;
        };
        if !is_wanted(&unescaped(key)) {
            continue;
        }
        let value = quoting.value(text.as_bytes(), skip_space(text.as_bytes(), from));
        from = value.end;
        if !matches!(&text[value.clone()], "" | "null" | "true" | "false") {
            found.push(value);
        }
    }
    found
}

/// The quoted key that `text` ends with. Python prints its dictionaries with single quotes.
fn key_before(text: &str) -> Option<(&str, Quoting)> {
    let text = text.trim_ascii_end();
    let quote = text
        .chars()
        .next_back()
        .filter(|last| matches!(last, '"' | '\''))?;
    let escaped = &text[..text.len() - 1];
    let before = escaped.trim_end_matches('\\');
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(LONGEST_KEY))..];
    let key = near.rsplit(quote).next()?;
    Some((
        key,
        Quoting {
            escapes: escaped.len() - before.len(),
        },
    ))
}

/// A key with its `\u0061` and the like read, however often they were quoted.
fn unescaped(key: &str) -> std::borrow::Cow<'_, str> {
    if !key.contains('\\') {
        return key.into();
    }
    let pieces: Vec<_> = key
        .split('\\')
        .enumerate()
        .filter(|(index, piece)| *index == 0 || !piece.is_empty())
        .collect();
    let once = pieces
        .iter()
        .map(|(_, piece)| *piece)
        .collect::<Vec<_>>()
        .join("\\");
    serde_json::from_str::<String>(&format!("\"{once}\"")).map_or(key.into(), Into::into)
}

/// Passes white space, which within a string is written as `\n` and the like.
fn skip_space(text: &[u8], mut at: usize) -> usize {
    loop {
        let escapes = backslashes(text, at);
        match text.get(at + escapes) {
            Some(b'n' | b'r' | b't') if escapes > 0 => at += escapes + 1,
            Some(byte) if escapes == 0 && byte.is_ascii_whitespace() => at += 1,
            _ => return at,
        }
    }
}

fn backslashes(text: &[u8], at: usize) -> usize {
    text[at..].iter().take_while(|byte| **byte == b'\\').count()
}

impl Quoting {
    fn value(self, text: &[u8], start: usize) -> Range<usize> {
        let first = start + backslashes(text, start);
        match text.get(first) {
            Some(&quote @ (b'"' | b'\'')) => {
                let end = self
                    .closing_quote(text, first + 1, quote)
                    .map_or(text.len(), |at| at - self.escapes);
                first + 1..end
            }
            Some(b'{' | b'[') => start..self.end_of_nest(text, first).unwrap_or(text.len()),
            _ => {
                let is_inside =
                    |byte: &&u8| !byte.is_ascii_whitespace() && !b",}]\"\\".contains(byte);
                start..start + text[start..].iter().take_while(is_inside).count()
            }
        }
    }

    fn closing_quote(self, text: &[u8], from: usize, quote: u8) -> Option<usize> {
        // A backslash at the end of the string's own text is doubled once for each level of
        // quoting.
        let per_backslash = 2 * (self.escapes + 1);
        let mut run = 0;
        for (at, &byte) in text.iter().enumerate().skip(from) {
            if byte == quote && run % per_backslash == self.escapes {
                return Some(at);
            }
            run = if byte == b'\\' { run + 1 } else { 0 };
        }
        None
    }

    fn end_of_nest(self, text: &[u8], mut at: usize) -> Option<usize> {
        let mut depth = 0_usize;
        loop {
            match *text.get(at)? {
                quote @ (b'"' | b'\'') => at = self.closing_quote(text, at + 1, quote)?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => return Some(at + 1),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
    }
}
