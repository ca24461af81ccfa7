//! Source text to tokens. Keywords are plain words here: the parser reserves one only where the
//! grammar needs it.

use crate::diagnostic::{Report, Span};

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Word,
    Number,
    Symbol,
    /// A string, a character, a piece of an interpolated string or a bare include path, with its
    /// escapes decoded.
    Text(String),
    /// `$$"Name"`.
    Prototype(String),
    /// `$"`. Pieces of text and expressions in braces follow, then `CloseInterpolation`.
    OpenInterpolation,
    CloseInterpolation,
    /// Stands where an error was reported.
    Invalid,
    End,
}

pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
}

const PAIRS: [&str; 18] = [
    "==", "!=", "<=", ">=", "&&", "||", "??", "?.", "->", "=>", "+=", "-=", "*=", "/=", "%=", "++",
    "--", "<<",
];

/// The last token is always [`Kind::End`]. A file with more than `most` others is reported, and has
/// only that one.
pub(super) fn tokenize(file: u32, text: &str, most: usize, report: &mut Report) -> Vec<Token> {
    let mut lexer = Lexer {
        file,
        text,
        at: 0,
        tokens: Vec::new(),
        holes: Vec::new(),
        report,
    };
    while lexer.skip_blanks() {
        let start = lexer.at;
        lexer.token();
        if lexer.tokens.len() > most {
            lexer.report.error(
                lexer.span(start),
                "the project's scripts pass the limit on tokens here",
            );
            lexer.report.incomplete = true;
            lexer.tokens.clear();
            break;
        }
    }
    let end = text.trim_end().len() as u32;
    lexer.tokens.push(Token {
        kind: Kind::End,
        span: Span {
            file,
            start: end,
            end,
        },
    });
    lexer.tokens
}

struct Lexer<'a> {
    file: u32,
    text: &'a str,
    at: usize,
    tokens: Vec<Token>,
    /// For each interpolated expression that is open, how many braces are open inside it.
    holes: Vec<usize>,
    report: &'a mut Report,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn next(&mut self) -> Option<char> {
        self.rest()
            .chars()
            .next()
            .inspect(|c| self.at += c.len_utf8())
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn span(&self, start: usize) -> Span {
        Span {
            file: self.file,
            start: start as u32,
            end: self.at as u32,
        }
    }

    fn push(&mut self, kind: Kind, start: usize) {
        self.tokens.push(Token {
            kind,
            span: self.span(start),
        });
    }

    fn invalid(&mut self, start: usize, message: impl Into<String>) {
        self.report.error(self.span(start), message);
        self.push(Kind::Invalid, start);
    }

    /// Whatever the rest of the file declared is lost.
    fn unclosed(&mut self, start: usize, what: &str) {
        self.at = self.text.len();
        self.report.incomplete = true;
        self.invalid(start, format!("this {what} is never closed"));
    }

    /// Passes white space and comments, and tells whether anything is left.
    fn skip_blanks(&mut self) -> bool {
        loop {
            self.take_while(|c| c.is_whitespace() || c == '\u{feff}');
            let start = self.at;
            if self.eat("//") || self.eat("#") {
                self.take_while(|c| c != '\n');
            } else if self.eat("/*") {
                match self.rest().find("*/") {
                    Some(length) => self.at += length + 2,
                    None => self.unclosed(start, "comment"),
                }
            } else {
                return self.at < self.text.len();
            }
        }
    }

    fn token(&mut self) {
        let start = self.at;
        let Some(first) = self.next() else { return };
        match first {
            '"' => self.quoted(start, '"', Kind::Text),
            '\'' => self.quoted(start, '\'', Kind::Text),
            '@' if self.eat("\"") => self.verbatim(start),
            '$' if self.eat("$\"") => self.quoted(start, '"', Kind::Prototype),
            '$' if self.eat("\"") => {
                self.push(Kind::OpenInterpolation, start);
                self.interpolated(start);
            }
            '0'..='9' => self.number(start),
            '{' | '}' => self.brace(start, first),
            c if c.is_alphabetic() || c == '_' => {
                self.take_while(|c| c.is_alphanumeric() || c == '_' || c == '#');
                self.push(Kind::Word, start);
                if &self.text[start..self.at] == "include" {
                    self.include_path();
                }
            }
            c => {
                let pair = PAIRS
                    .iter()
                    .find(|pair| self.text[start..].starts_with(**pair));
                self.at += usize::from(pair.is_some());
                if pair == Some(&"<<") || (pair.is_none() && "&|^~".contains(c)) {
                    self.invalid(start, "bit operators are not part of ProtoScript; for conditions use `&&` and `||`");
                } else if pair.is_some() || "()[];,.:?=<>!+-*/%".contains(c) {
                    self.push(Kind::Symbol, start);
                } else {
                    self.invalid(
                        start,
                        format!("unexpected character `{c}` (U+{:04X})", u32::from(c)),
                    );
                }
            }
        }
    }

    fn brace(&mut self, start: usize, brace: char) {
        self.push(Kind::Symbol, start);
        match self.holes.last_mut() {
            Some(open) if brace == '{' => *open += 1,
            Some(0) => {
                self.holes.pop();
                self.interpolated(start);
            }
            Some(open) => *open -= 1,
            None => {}
        }
    }

    /// Takes in any letters too, so that `12kg` is one bad number.
    fn number(&mut self, start: usize) {
        loop {
            let piece = self.take_while(|c| c.is_alphanumeric() || c == '_');
            let joins = match self.rest().as_bytes() {
                [b'.', b'0'..=b'9', ..] => true,
                [b'+' | b'-', b'0'..=b'9', ..] => piece.ends_with(['e', 'E']),
                _ => false,
            };
            if !joins {
                return self.push(Kind::Number, start);
            }
            self.at += 1;
        }
    }

    /// A path without quotes is read whole, since `lib/*.pts` would otherwise open a comment.
    fn include_path(&mut self) {
        let before = self
            .tokens
            .iter()
            .rev()
            .nth(1)
            .map(|token| &self.text[token.span.start as usize..]);
        if !before.is_none_or(|text| text.starts_with([';', '}']))
            || !self.rest().starts_with(char::is_whitespace)
        {
            return;
        }
        self.skip_blanks();
        let start = self.at;
        if (self.eat("recursive") || self.eat("lazy"))
            && self.rest().starts_with([' ', '\t', '\n', '"'])
        {
            self.push(Kind::Word, start);
            self.skip_blanks();
        } else {
            self.at = start;
        }
        if self
            .rest()
            .starts_with(|c: char| c.is_alphanumeric() || "_./\\*".contains(c))
            && !["*=", "/="]
                .iter()
                .any(|assignment| self.rest().starts_with(assignment))
        {
            let start = self.at;
            let path = self.take_while(|c| c != ';' && c != '\n');
            self.push(Kind::Text(path.trim_end().to_owned()), start);
        }
    }

    fn quoted(&mut self, start: usize, quote: char, kind: fn(String) -> Kind) {
        let mut text = String::new();
        loop {
            match self.next() {
                Some(c) if c == quote => break,
                Some('\\') => self.escape(&mut text, quote),
                None | Some('\n') if quote == '\'' => {
                    return self.invalid(start, "this character is never closed");
                }
                Some(c) => text.push(c),
                None => return self.unclosed(start, "string"),
            }
        }
        if quote == '\'' && text.chars().count() != 1 {
            self.report.error(
                self.span(start),
                "single quotes hold one character; use double quotes for a string",
            );
        }
        self.push(kind(text), start);
    }

    fn verbatim(&mut self, start: usize) {
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|c| c != '"'));
            if !self.eat("\"") {
                return self.unclosed(start, "string");
            }
            if !self.eat("\"") {
                return self.push(Kind::Text(text), start);
            }
            text.push('"');
        }
    }

    /// Reads text up to the next expression or the end of the string.
    fn interpolated(&mut self, start: usize) {
        let mut text = String::new();
        loop {
            let at = self.at;
            match self.next() {
                Some('{') if self.eat("{") => text.push('{'),
                Some('}') if self.eat("}") => text.push('}'),
                Some('}') => self.report.error(
                    self.span(at),
                    "write `}}` for a brace in an interpolated string",
                ),
                Some('{') => {
                    self.push(Kind::Text(text), start);
                    self.holes.push(0);
                    return self.push(Kind::Symbol, at);
                }
                Some('"') => {
                    self.push(Kind::Text(text), start);
                    return self.push(Kind::CloseInterpolation, at);
                }
                Some('\\') => self.escape(&mut text, '"'),
                Some(c) => text.push(c),
                None => return self.unclosed(start, "string"),
            }
        }
    }

    fn escape(&mut self, text: &mut String, quote: char) {
        let start = self.at - 1;
        let decoded = match self.next() {
            Some(c) if c == quote || "\"\\/".contains(c) => Some(c),
            Some('b') => Some('\u{8}'),
            Some('f') => Some('\u{c}'),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('t') => Some('\t'),
            Some('u') => self.unicode(),
            _ => None,
        };
        if decoded.is_none() {
            let help = r#"write `\\` for a backslash, or use a verbatim string: @"C:\data""#;
            let message = format!("`{}` is not a valid escape", &self.text[start..self.at]);
            self.report.advise(self.span(start), message, Some(help));
        }
        text.push(decoded.unwrap_or(char::REPLACEMENT_CHARACTER));
    }

    fn unicode(&mut self) -> Option<char> {
        let first = self.code_unit()?;
        let second = if (0xD800..0xDC00).contains(&first) && self.eat("\\u") {
            self.code_unit()
        } else {
            None
        };
        char::decode_utf16([first].into_iter().chain(second))
            .next()?
            .ok()
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self
            .rest()
            .get(..4)
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        self.at += 4;
        u16::from_str_radix(digits, 16).ok()
    }
}
