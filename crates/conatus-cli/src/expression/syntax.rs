//! Parsing an expression, within bounds that keep the parser and the evaluator on their stacks.

use cel::common::ast::SourceInfo;
use cel::{IdedExpr, ParseError};

use super::{LANGUAGE, Mistake};

const MOST_CHARACTERS: usize = 2000;
const MOST_NESTING: u16 = 24;

/// The expression's tree, and the place of each of its nodes.
pub(super) fn parse(text: &str) -> Result<(IdedExpr, SourceInfo), Mistake> {
    if text.trim().is_empty() {
        return Err(Mistake::new(
            0,
            "it is empty",
            "write an expression, or remove it",
        ));
    }
    if let Some((offset, _)) = text.char_indices().nth(MOST_CHARACTERS) {
        return Err(Mistake::new(
            offset,
            format!("it is longer than {MOST_CHARACTERS} characters"),
            "shorten it",
        ));
    }
    let parser = LANGUAGE
        .parser()
        .max_recursion_depth(MOST_NESTING)
        .enable_ident_escape_syntax(true);
    parser.parse_with_source_info(text).map_err(|found| {
        // The limit cuts the parse short, which makes other errors of what is left.
        let too_deep = found
            .errors
            .iter()
            .find(|error| error.msg.contains("Recursion limit"));
        match (too_deep, found.errors.first()) {
            (Some(error), _) => nests_too_deeply(offset_of(error, text)),
            (None, Some(error)) => explain(error, text),
            (None, None) => Mistake::new(0, "it cannot be read", ""),
        }
    })
}

pub(super) fn nests_too_deeply(offset: usize) -> Mistake {
    Mistake::new(
        offset,
        "it nests too deeply",
        format!("keep brackets and chains to {MOST_NESTING} levels"),
    )
}

/// The parser's own messages list its grammar's tokens, and quote text that may be a secret.
fn explain(error: &ParseError, text: &str) -> Mistake {
    let offset = offset_of(error, text);
    if !error.msg.starts_with("Syntax error") {
        return Mistake::new(offset, &error.msg, "");
    }
    let rest = &text[offset..];
    let word = rest
        .split(|letter: char| !letter.is_alphanumeric())
        .next()
        .unwrap_or_default();
    let follows_not = text[..offset]
        .split([' ', '('])
        .rfind(|word| !word.is_empty())
        == Some("not");
    let help = match rest.chars().next() {
        None => {
            return Mistake::new(
                offset,
                "it ends too soon",
                "finish it, and close each bracket",
            );
        }
        Some('"' | '\'') if error.msg.contains("token recognition") => {
            "close the quote, and write `\\\\` for each backslash within it"
        }
        Some('“' | '”' | '‘' | '’') => "write plain quotes",
        Some('=') => "compare with `==`, or with `.matches(…)` for a regular expression",
        Some('&' | '|') => "join two conditions with `&&` or `||`",
        _ if follows_not || ["and", "or", "not"].contains(&word.to_lowercase().as_str()) => {
            "write `&&` for and, `||` for or, and `!` for not"
        }
        _ => "the language is CEL: see https://cel.dev",
    };
    Mistake::new(offset, "it has a syntax error", help)
}

/// The parser counts lines and characters from 1.
fn offset_of(error: &ParseError, text: &str) -> usize {
    let (line, column) = error.pos;
    let before = |place: isize| usize::try_from(place).unwrap_or_default().saturating_sub(1);
    let start: usize = text
        .split_inclusive('\n')
        .take(before(line))
        .map(str::len)
        .sum();
    text[start..]
        .char_indices()
        .nth(before(column))
        .map_or(text.len(), |(offset, _)| start + offset)
}
