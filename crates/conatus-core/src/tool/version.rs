//! Versions of a tool, and the selectors that choose one.

use semver::VersionReq;

/// Ordered as SemVer orders versions, with labels below them all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ToolVersion {
    Label(String),
    Numbered(semver::Version),
}

impl ToolVersion {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        if let Ok(version) = lower.parse() {
            return Ok(Self::Numbered(version));
        }
        let is_label = !lower.is_empty()
            && lower
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
        if is_label && !is_numeric_prefix(&lower) {
            return Ok(Self::Label(lower));
        }
        Err(format!(
            "{text:?} is neither a version such as 1.2.0 nor a label such as nightly"
        ))
    }
}

/// Whether the text is like `1` or `1.2`, which select a range.
fn is_numeric_prefix(text: &str) -> bool {
    text.split('.').count() <= 2 && text.split('.').all(|part| part.parse::<u64>().is_ok())
}

#[derive(Clone, Debug, Default)]
pub(super) enum Selector {
    #[default]
    Any,
    Exactly(ToolVersion),
    Range(VersionReq),
}

impl Selector {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let refused =
            || format!("{text:?} is not a version selector such as 1.2.0, 1.2, 1.* or ^1.2");
        let text = text.trim();
        let prefix = text.trim_end_matches(".*");
        let range = match text {
            "" | "*" => return Ok(Self::Any),
            _ if text.starts_with('^') => text.to_ascii_lowercase(),
            _ if is_numeric_prefix(prefix) => format!("{prefix}.*"),
            _ => {
                return ToolVersion::parse(text)
                    .map(Self::Exactly)
                    .map_err(|_| refused());
            }
        };
        range.parse().map(Self::Range).map_err(|_| refused())
    }

    pub(super) fn accepts(&self, version: &ToolVersion) -> bool {
        match (self, version) {
            (Self::Any, ToolVersion::Numbered(version)) => version.pre.is_empty(),
            (Self::Any, ToolVersion::Label(_)) => true,
            (Self::Exactly(wanted), _) => wanted == version,
            (Self::Range(range), ToolVersion::Numbered(version)) => range.matches(version),
            (Self::Range(_), ToolVersion::Label(_)) => false,
        }
    }
}
