//! Tool names: which are valid, what models call them, and the globs that choose among them.

use std::fmt;

use globset::{GlobBuilder, GlobSet};

use super::SetupError;
use crate::digest::digest;

const LONGEST: usize = 256;
const LONGEST_FOR_MODELS: usize = 64;

/// Where a tool lives. It is written `local` or `mcp::<server>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    /// In this process, or a program that it starts.
    Local,
    /// On the MCP server of this name.
    Mcp(&'a str),
}

impl<'a> Origin<'a> {
    /// The origin that a full name states.
    pub fn of(name: &'a str) -> Self {
        server_and_tool(name).map_or(Self::Local, |(server, _)| Self::Mcp(server))
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => formatter.write_str("local"),
            Self::Mcp(server) => write!(formatter, "mcp::{server}"),
        }
    }
}

fn server_and_tool(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("mcp::")?.split_once("::")
}

pub(super) fn check(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_alphanumeric() || "_-./:".contains(c);
    if name.is_empty() || name.len() > LONGEST || !name.chars().all(allowed) {
        return Err(format!(
            "a tool's name is 1 to {LONGEST} letters, digits and any of `_-./:`"
        ));
    }
    if name.starts_with("mcp__") {
        return Err(
            "names that begin with `mcp__` are what models call the tools of MCP servers"
                .to_owned(),
        );
    }
    Ok(())
}

/// A name that every provider accepts. A rewriting that two names could share ends in a hash of the
/// full name.
pub(super) fn for_model(name: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let opens_well = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    let (short, unambiguous) = match server_and_tool(name) {
        Some((server, tool)) => (
            format!("mcp__{server}__{tool}"),
            !server.contains("__") && !server.ends_with('_'),
        ),
        None => (name.to_owned(), true),
    };
    if unambiguous
        && short.len() <= LONGEST_FOR_MODELS
        && opens_well(&short)
        && short.chars().all(plain)
    {
        return short;
    }
    let hash = digest(name, 4);
    let opening = (!opens_well(&short)).then_some('_');
    let stem = opening
        .into_iter()
        .chain(short.chars().map(|c| if plain(c) { c } else { '_' }));
    format!(
        "{}_{hash}",
        stem.take(LONGEST_FOR_MODELS - hash.len() - 1)
            .collect::<String>()
    )
}

/// The candidate that `wrong` is most likely a slip for.
pub(super) fn nearest<'a>(
    wrong: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    if wrong.len() > LONGEST {
        return None;
    }
    let wrong = wrong.to_lowercase();
    candidates
        .map(|candidate| {
            (
                strsim::normalized_damerau_levenshtein(&wrong, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// A name from outside, made short and printable for a message.
pub(super) fn quoted(name: &str) -> String {
    format!(
        "`{}`",
        name.escape_debug().take(LONGEST).collect::<String>()
    )
}

/// Names and globs, such as `fs.*`, that match tool names whatever their letter case. An empty set
/// matches nothing.
#[derive(Clone, Debug, Default)]
pub struct Patterns(GlobSet);

impl Patterns {
    /// Compiles the patterns.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, SetupError> {
        let refused = |error: globset::Error| {
            SetupError::new(
                error.glob().unwrap_or("patterns"),
                format!("not a valid glob: {}", error.kind()),
            )
        };
        let mut set = GlobSet::builder();
        for pattern in patterns {
            set.add(
                GlobBuilder::new(pattern.as_ref().trim())
                    .case_insensitive(true)
                    .build()
                    .map_err(refused)?,
            );
        }
        set.build().map(Self).map_err(refused)
    }

    /// Whether any pattern matches the whole name.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}
