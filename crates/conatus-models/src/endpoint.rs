//! From a base URL, as people write it, to the address of a request.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use conatus_core::model::ModelError;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::preset::{Api, Preset, Vendor};

const OLLAMA_PORT: u16 = 11434;

/// The latest generally available version of Azure's dated API.
const AZURE_API_VERSION: &str = "2024-10-21";

/// Errors do not quote the text, since it may hold a credential.
pub(crate) fn parse(preset: &Preset, text: &str) -> Result<Url, ModelError> {
    let text = text.trim();
    let url =
        if preset.api == Api::Ollama && !text.contains("://") { ollama_host(text) } else { Url::parse(text).ok() };
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        let name = preset.name;
        ModelError::new(format!("the base URL for `{name}` is not valid: it should start with https:// or http://"))
    })
}

/// `OLLAMA_HOST` is also the address that the server binds, so it may lack a scheme, a host or a port.
fn ollama_host(text: &str) -> Option<Url> {
    let host = if text.starts_with(':') { "127.0.0.1" } else { "" };
    // A scheme with no default port shows whether one was written.
    let port = Url::parse(&format!("bare://{host}{text}")).ok()?.port();
    let mut url = Url::parse(&format!("http://{host}{text}")).ok()?;
    url.set_port(port.or(Some(OLLAMA_PORT))).ok()?;
    if address(&url).is_some_and(|address| address.is_unspecified()) {
        url.set_host(Some("127.0.0.1")).ok()?;
    }
    Some(url)
}

/// Takes the user and password out of `url`, and gives them as the value of an `Authorization` header.
pub(crate) fn take_credentials(url: &mut Url) -> Option<String> {
    let written = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok()?;
    let decoded: Vec<u8> = percent_decode_str(&written).collect();
    (written != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || address(url).is_some_and(|address| address.is_loopback())
}

fn address(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

/// The address to post to. `api_version` serves a dated Azure URL that names none.
pub(crate) fn address_of(preset: &Preset, base: &Url, model: &str, stream: bool, api_version: Option<&str>) -> Url {
    let mut url = base.clone();
    let given = base.path().trim_end_matches('/');
    let dated = preset.vendor == Vendor::Azure && given.contains("/deployments/");
    let method = if stream { "streamGenerateContent" } else { "generateContent" };
    let path = match (preset.api, preset.vendor) {
        (Api::Chat, Vendor::Azure) if !dated => join(given, "/openai/v1/chat/completions"),
        (Api::Responses, Vendor::Azure) if !given.ends_with("/responses") => join(given, "/openai/v1/responses"),
        (Api::Chat, _) => join(given, "/chat/completions"),
        (Api::Responses, _) => join(given, "/responses"),
        (Api::Ollama, _) => join(given.trim_end_matches("/v1"), "/api/chat"),
        (Api::Anthropic, _) => join(given, "/v1/messages"),
        (Api::Gemini, _) => {
            let versioned = given.split('/').any(|segment| segment.starts_with("v1"));
            let models = join(given, if versioned { "/models" } else { "/v1beta/models" });
            format!("{models}/{}:{method}", model.trim_start_matches("models/"))
        }
    };
    url.set_path(&path);
    if dated && !base.query_pairs().any(|(name, _)| name == "api-version") {
        url.query_pairs_mut().append_pair("api-version", api_version.unwrap_or(AZURE_API_VERSION));
    }
    if stream && preset.api == Api::Gemini {
        url.query_pairs_mut().append_pair("alt", "sse");
    }
    url
}

/// Appends whatever part of `path` the base does not already end with.
fn join(base: &str, path: &str) -> String {
    let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    let shared = ends.rfind(|&end| base.ends_with(&path[..end])).unwrap_or(0);
    format!("{base}{}", &path[shared..])
}
