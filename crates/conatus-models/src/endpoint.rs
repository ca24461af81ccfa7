//! From a base URL, as people write it, to the address of a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use conatus_core::model::ModelError;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::preset::{Api, Preset, Vendor};

const LOOPBACK: &str = "127.0.0.1";
const OLLAMA_PORT: u16 = 11434;

/// The latest generally available version of Azure's dated API.
const AZURE_API_VERSION: &str = "2024-10-21";

/// Errors do not quote the text, since it may hold a credential.
pub(crate) fn parse(preset: &Preset, text: &str) -> Result<Url, ModelError> {
    let text = text.trim();
    let url = if preset.api == Api::Ollama && !text.contains("://") {
        ollama_host(text)
    } else {
        http_url(text)
    };
    url.ok_or_else(|| {
        let name = preset.name;
        ModelError::new(format!(
            "the base URL for `{name}` is not valid: it should start with https:// or http://, and name a host"
        ))
    })
}

fn http_url(text: &str) -> Option<Url> {
    // The standard would take `v1` for the host of `http:///v1`, and the key would be sent there.
    let (_, rest) = text.split_once("://")?;
    if rest.starts_with(['/', '\\']) {
        return None;
    }
    let url = Url::parse(text).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// `OLLAMA_HOST` is also the address that the server binds, so it may lack a scheme, a host or a
/// port.
fn ollama_host(text: &str) -> Option<Url> {
    let address = if text.starts_with(':') {
        format!("{LOOPBACK}{text}")
    } else {
        text.to_owned()
    };
    // Under the scheme `http`, port 80 could not be told from no port.
    let port = Url::parse(&format!("tcp://{address}")).ok()?.port();
    let mut url = http_url(&format!("http://{address}"))?;
    url.set_port(port.or(Some(OLLAMA_PORT))).ok()?;
    let is_any_address = match url.host()? {
        Host::Ipv4(address) => address.is_unspecified(),
        Host::Ipv6(address) => address.is_unspecified(),
        Host::Domain(_) => false,
    };
    if is_any_address {
        url.set_host(Some(LOOPBACK)).ok()?;
    }
    Some(url)
}

/// The scheme, host and port. No other part is ever shown, since it may hold a credential.
pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// The user and password of `url`, as the value of an `Authorization` header.
pub(crate) fn credentials(url: &Url) -> Option<String> {
    let user = url.username();
    let password = url.password().unwrap_or_default();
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
    let given = base.path().trim_end_matches('/');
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
    let mut url = base.clone();
    url.set_path(&path);
    url.set_fragment(None);
    // The user and password travel in a header. Removing them fails only where there is no host.
    let _ = url.set_password(None);
    let _ = url.set_username("");
    if dated && !base.query_pairs().any(|(name, _)| name == "api-version") {
        let version = api_version.unwrap_or(AZURE_API_VERSION);
        url.query_pairs_mut().append_pair("api-version", version);
    }
    if stream && preset.api == Api::Gemini {
        url.query_pairs_mut().append_pair("alt", "sse");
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
