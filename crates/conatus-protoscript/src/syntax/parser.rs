//! The parser's place among the tokens, its limit on nesting, and how it goes on after an error.

use super::lexer::{Kind, Token, tokenize};
use super::{Item, Name};
use crate::diagnostic::{Report, Span};
use crate::limits::{MAX_NAME, MAX_NESTING};

/// Parses as much of a file as makes sense, and reports the rest.
pub(crate) fn parse(
    file: u32,
    text: &str,
    tokens_left: &mut usize,
    report: &mut Report,
) -> Vec<Item> {
    let tokens = tokenize(file, text, *tokens_left, report);
    *tokens_left -= tokens.len() - 1;
    Parser {
        text,
        tokens,
        at: 0,
        depth: 0,
        report,
    }
    .file()
}

/// A syntax error that is already in the report.
pub(super) struct Reported;
pub(super) type Parsed<T> = Result<T, Reported>;

pub(super) struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    at: usize,
    depth: usize,
    pub report: &'a mut Report,
}

impl<'a> Parser<'a> {
    pub(super) fn token(&self, ahead: usize) -> &Token {
        &self.tokens[(self.at + ahead).min(self.tokens.len() - 1)]
    }

    /// The text of a word, number or symbol. It is empty for other tokens, so a string is never
    /// taken for a keyword.
    pub(super) fn peek(&self, ahead: usize) -> &'a str {
        let Token { kind, span } = self.token(ahead);
        match kind {
            Kind::Word | Kind::Number | Kind::Symbol => {
                &self.text[span.start as usize..span.end as usize]
            }
            _ => "",
        }
    }

    pub(super) fn is_word(&self, ahead: usize) -> bool {
        matches!(self.token(ahead).kind, Kind::Word)
    }

    pub(super) fn at_end(&self) -> bool {
        matches!(self.token(0).kind, Kind::End)
    }

    pub(super) fn span(&self) -> Span {
        self.token(0).span
    }

    /// From `start` to the last token taken.
    pub(super) fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.at.saturating_sub(1)].span)
    }

    pub(super) fn advance(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.peek(0) == text;
        self.at += usize::from(found);
        found
    }

    pub(super) fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) {
            Ok(())
        } else {
            self.expected(&format!("`{text}`"))
        }
    }

    /// A `;` missing at the end of a line or block is reported, and then taken as read.
    pub(super) fn semicolon(&mut self) -> Parsed<()> {
        if self.eat(";") {
            return Ok(());
        }
        let last = self.tokens[self.at.saturating_sub(1)].span;
        let gap = self
            .text
            .get(last.end as usize..self.span().start as usize)
            .unwrap_or_default();
        if gap.contains('\n') || self.peek(0) == "}" || self.at_end() {
            self.report.error(
                Span {
                    start: last.end,
                    ..last
                },
                "expected `;`",
            );
            return Ok(());
        }
        self.expected("`;`")
    }

    pub(super) fn expected<T>(&mut self, wanted: &str) -> Parsed<T> {
        let found = match self.token(0).kind {
            Kind::Invalid => return Err(Reported),
            Kind::End if self.at > 0 && self.tokens[self.at - 1].kind == Kind::Invalid => {
                return Err(Reported);
            }
            Kind::End => "the end of the file".to_owned(),
            Kind::Word | Kind::Number | Kind::Symbol => format!("`{}`", self.peek(0)),
            _ => "a string".to_owned(),
        };
        self.report
            .error(self.span(), format!("expected {wanted}, found {found}"));
        Err(Reported)
    }

    pub(super) fn unsupported<T>(&mut self, feature: &str, instead: &str) -> Parsed<T> {
        self.report.advise(
            self.span(),
            format!("ProtoScript has no {feature}"),
            Some(instead),
        );
        Err(Reported)
    }

    /// Refuses the C# keywords that would otherwise be misread as the name of a type or function.
    pub(super) fn refuse_foreign_keyword(&mut self) -> Parsed<()> {
        let instead = match self.peek(0) {
            "switch" if self.peek(1) == "(" => "use `if` and `else if`",
            "using" if self.is_word(1) || self.peek(1) == "(" => {
                "the built-in types need no import"
            }
            "class" | "struct" | "interface" if self.is_word(1) => "declare a `prototype`",
            "enum" if self.is_word(1) => {
                "declare a prototype for each member: `prototype Colour#Red : Colour;`"
            }
            "async" | "await" if self.is_word(1) => {
                "every call runs to its end before the next statement"
            }
            _ => return Ok(()),
        };
        self.unsupported(&format!("`{}`", self.peek(0)), instead)
    }

    pub(super) fn word(&mut self) -> Parsed<Name> {
        if !self.is_word(0) {
            return self.expected("a name");
        }
        let name = Name {
            text: self.peek(0).to_owned(),
            span: self.span(),
        };
        self.advance();
        self.bounded(name)
    }

    pub(super) fn name(&mut self) -> Parsed<Name> {
        let mut name = self.word()?;
        while self.eat(".") {
            let next = self.word()?;
            name = self.bounded(Name {
                text: name.text + "." + &next.text,
                span: name.span.to(next.span),
            })?;
        }
        Ok(name)
    }

    fn bounded(&mut self, name: Name) -> Parsed<Name> {
        if name.text.len() > MAX_NAME {
            self.report.error(
                name.span,
                format!("a name can have at most {MAX_NAME} bytes"),
            );
            return Err(Reported);
        }
        Ok(name)
    }

    pub(super) fn type_name(&mut self) -> Parsed<Name> {
        let name = self.name()?;
        match self.peek(0) {
            "<" => self.unsupported(
                "generics",
                "a `Collection` holds anything, and a `JsonObject` maps keys to values",
            ),
            "[" => self.unsupported("array types", "use a `Collection`, written `[a, b]`"),
            _ => Ok(name),
        }
    }

    /// How many tokens the dotted name that starts `ahead` has: none if there is no name.
    pub(super) fn name_length(&self, ahead: usize) -> usize {
        let mut length = usize::from(self.is_word(ahead));
        while length > 0 && self.peek(ahead + length) == "." && self.is_word(ahead + length + 1) {
            length += 2;
        }
        length
    }

    /// Items with commas between them, up to and including `close`.
    pub(super) fn separated<T>(
        &mut self,
        close: &str,
        item: fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if self.peek(0) != close && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    /// Every cycle of the grammar passes through here.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            self.report.error(
                self.span(),
                format!("nesting is limited to {MAX_NESTING} levels"),
            );
            return Err(Reported);
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses one statement or declaration, or else passes over it.
    pub(super) fn recovering<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Option<T> {
        let start = self.at;
        let parsed = parse(self).ok();
        if parsed.is_none() {
            self.skip_from(start);
        }
        parsed
    }

    fn skip_from(&mut self, start: usize) {
        let failed_at = std::mem::replace(&mut self.at, start);
        let mut header_semicolons = if self.peek(0) == "for" { 2 } else { 0 };
        let mut braces = 0_usize;
        while !self.at_end() {
            let text = self.peek(0);
            if text == "}" && braces == 0 && self.at > start {
                return;
            }
            self.advance();
            match text {
                "{" => braces += 1,
                "}" => braces = braces.saturating_sub(1),
                ";" if braces == 0 && header_semicolons > 0 => {
                    header_semicolons -= 1;
                    continue;
                }
                ";" => {}
                _ => continue,
            }
            let goes_on = matches!(
                self.peek(0),
                "else" | "catch" | "finally" | ";" | ")" | "," | "]" | "."
            ) || matches!(self.token(0).kind, Kind::Text(_));
            if braces == 0 && self.at > failed_at && !goes_on {
                return;
            }
        }
    }
}
