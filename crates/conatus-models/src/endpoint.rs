//! From a base URL, as people write it, to the address of a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use conatus_core::model::ModelError;
use percent_encoding::percent_decode_str;

use crate::preset::{Api, Preset, Vendor};
use crate::url::Url;

const OLLAMA_PORT: u16 = 11434;

/// The latest generally available version of Azure's dated API.
const AZURE_API_VERSION: &str = "2024-10-21";

/// Errors do not quote the text, since it may hold a credential.
pub(crate) fn parse(preset: &Preset, text: &str) -> Result<Url, ModelError> {
    let text = text.trim();
    let url = if preset.api == Api::Ollama && !text.contains("://") {
        ollama_host(text)
    } else {
        Url::parse(text)
    };
    url.ok_or_else(|| {
        let name = preset.name;
        ModelError::new(format!(
            "the base URL for `{name}` is not valid: it should start with https:// or http://, and have a host in ASCII"
        ))
    })
}

/// `OLLAMA_HOST` is also the address that the server binds, so it may lack a scheme, a host or a
/// port.
fn ollama_host(text: &str) -> Option<Url> {
    let host = if text.starts_with(':') {
        "127.0.0.1"
    } else {
        ""
    };
    let mut url = Url::parse(&format!("http://{host}{text}"))?;
    url.port.get_or_insert(OLLAMA_PORT);
    if url.ip().is_some_and(|ip| ip.is_unspecified()) {
        url.host = "127.0.0.1".into();
    }
    Some(url)
}

/// The user and password of `url`, as the value of an `Authorization` header.
pub(crate) fn credentials(url: &Url) -> Option<String> {
    let (user, password) = url.userinfo.split_once(':').unwrap_or((&url.userinfo, ""));
    let decoded: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
    (decoded != b":").then(|| format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}

/// The address to post to. `api_version` serves a dated Azure URL that names none.
pub(crate) fn address_of(
    preset: &Preset,
    base: &Url,
    model: &str,
    stream: bool,
    api_version: Option<&str>,
) -> Url {
    let mut url = base.clone();
    let given = base.path.trim_end_matches('/');
    let dated = preset.vendor == Vendor::Azure && given.contains("/deployments/");
    let method = if stream {
        "streamGenerateContent"
    } else {
        "generateContent"
    };
    let path = match (preset.api, preset.vendor) {
        (Api::Chat, Vendor::Azure) if !dated => join(given, "/openai/v1/chat/completions"),
        (Api::Responses, Vendor::Azure) if !given.ends_with("/responses") => {
            join(given, "/openai/v1/responses")
        }
        (Api::Chat, _) => join(given, "/chat/completions"),
        (Api::Responses, _) => join(given, "/responses"),
        (Api::Ollama, _) => join(given.trim_end_matches("/v1"), "/api/chat"),
        (Api::Anthropic, _) => join(given, "/v1/messages"),
        (Api::Gemini, _) => {
            let versioned = given.split('/').any(|segment| segment.starts_with("v1"));
            let models = join(
                given,
                if versioned {
                    "/models"
                } else {
                    "/v1beta/models"
                },
            );
            format!("{models}/{}:{method}", model.trim_start_matches("models/"))
        }
    };
    url.path = path;
    if dated && !base.has_parameter(|name| name == "api-version") {
        url.add_parameter("api-version", api_version.unwrap_or(AZURE_API_VERSION));
    }
    if stream && preset.api == Api::Gemini {
        url.add_parameter("alt", "sse");
    }
    url
}

/// Appends whatever part of `path` the base does not already end with.
fn join(base: &str, path: &str) -> String {
    let mut ends = path
        .match_indices('/')
        .map(|(at, _)| at)
        .chain([path.len()]);
    let shared = ends.rfind(|&end| base.ends_with(&path[..end])).unwrap_or(0);
    format!("{base}{}", &path[shared..])
}
