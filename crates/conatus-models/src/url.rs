//! The parts of an HTTP address. The `url` crate would add some thirty crates to every build, for
//! names that are not ASCII.

use std::net::IpAddr;

use http::Uri;
use http::uri::Authority;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'{')
    .add(b'}');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.add(b'?');

/// It has no `Debug` or `Display`, since any part but the origin may hold a credential.
#[derive(Clone)]
pub(crate) struct Url {
    is_secure: bool,
    /// `user:password` as it was written, or nothing.
    pub(crate) userinfo: String,
    /// In lower case.
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    pub(crate) path: String,
    pub(crate) query: String,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split('#').next()?.split_once("://")?;
        let is_secure = ["http", "https"]
            .iter()
            .position(|known| scheme.eq_ignore_ascii_case(known))?
            == 1;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (userinfo, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let host = server
            .parse::<Authority>()
            .ok()?
            .host()
            .to_ascii_lowercase();
        let port = match server.get(host.len()..).filter(|_| !host.is_empty())? {
            "" | ":" => None,
            port => Some(port.strip_prefix(':')?.parse().ok()?),
        };
        Some(Self {
            is_secure,
            userinfo: userinfo.into(),
            host,
            port,
            path: path.into(),
            query: query.into(),
        })
    }

    /// The scheme, the host, and the port unless it is the usual one.
    pub(crate) fn origin(&self) -> String {
        let (scheme, usual) = if self.is_secure {
            ("https", 443)
        } else {
            ("http", 80)
        };
        let port = self
            .port
            .filter(|port| *port != usual)
            .map(|port| format!(":{port}"));
        format!("{scheme}://{}{}", self.host, port.unwrap_or_default())
    }

    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    pub(crate) fn has_parameter(&self, wanted: impl Fn(&str) -> bool) -> bool {
        form_urlencoded::parse(self.query.as_bytes()).any(|(name, _)| wanted(&name))
    }

    pub(crate) fn add_parameter(&mut self, name: &str, value: &str) {
        form_urlencoded::Serializer::for_suffix(&mut self.query, 0).append_pair(name, value);
    }

    /// The address for a request, which has no user or password.
    pub(crate) fn to_uri(&self) -> Result<Uri, http::uri::InvalidUri> {
        let path = utf8_percent_encode(&self.path, ESCAPED_IN_PATH);
        let query = utf8_percent_encode(&self.query, ESCAPED);
        format!(
            "{}{path}{}{query}",
            self.origin(),
            if self.query.is_empty() { "" } else { "?" }
        )
        .parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_write_it_or_refused() {
        let cases = [
            (
                "HTTPS://API.Example.COM:443/v1#top",
                Some("https://api.example.com/v1"),
            ),
            (
                "http://user:p@ss w@[::1]:8080/a b/é?key=a@b/c d",
                Some("http://[::1]:8080/a%20b/%C3%A9?key=a@b/c%20d"),
            ),
            ("http://host:?a", Some("http://host/?a")),
            ("https://host:80", Some("https://host:80/")),
            ("http://user:pass/word@host", None),
            ("http://host:65536", None),
            ("http://api.example.com\\.other", None),
            ("http://:80", None),
            ("http:///v1", None),
            ("http://hôte", None),
            ("ftp://host", None),
        ];
        for (text, wanted) in cases {
            assert_eq!(
                Url::parse(text)
                    .map(|url| url.to_uri().unwrap().to_string())
                    .as_deref(),
                wanted,
                "{text}"
            );
        }
    }
}
