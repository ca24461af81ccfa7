//! A tool's `http`: an endpoint as a tool.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use conatus::http::{Endpoint, EndpointPart, Method};
use conatus::tool::Tool;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::finding::Level;
use super::report::{Report, refuse_secrets};
use super::templates::report_template;
use super::values::{Variable, is_secret_name, looks_like_a_key};
use crate::suggest::suggest;

/// Takes the place of an address that is not set, so that the rest is checked. It is never called.
const STAND_IN: &str = "http://unset.invalid";

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Http {
    /// `GET` by default, or `HEAD`, `POST`, `PUT`, `PATCH`, `DELETE` or `OPTIONS`.
    method: Option<String>,
    /// The address. `{name}` in its path or its query stands for an argument.
    url: Option<String>,
    /// The variable that holds the start of the address, such as `http://prometheus:9090`. `url` is
    /// then the rest, from its `/`.
    base_url_env: Option<Variable>,
    /// The variable that holds a bearer token.
    token_env: Option<Variable>,
    /// Headers, in whose values `{name}` stands for an argument.
    headers: BTreeMap<String, String>,
    /// Headers whose values are secrets, each with the variable that holds it.
    headers_env: BTreeMap<String, Variable>,
    /// The body, in whose strings `{name}` stands for an argument. By default it is the arguments
    /// that have no other place.
    body: Option<Value>,
    /// Whether the body is sent as a form, and not as JSON.
    form: bool,
    /// Other origins to which a `GET` may be redirected. No header goes along.
    redirect_to: Vec<String>,
    /// How large a response's body may be: 16 MiB by default.
    max_response_bytes: Option<NonZeroUsize>,
}

impl Http {
    pub(super) fn tool(
        &self,
        name: &str,
        description: &str,
        schema: Value,
        report: &mut Report<'_>,
    ) -> Option<Tool> {
        let at = ["tools", name, "http"];
        let made = self.endpoint(&at, report)?.tool(name, description, schema);
        let report = |error: conatus::http::EndpointError| {
            let place = [&at[..], &self.place_of(&error.part)].concat();
            report_template(&place, &error.mistake, report);
        };
        made.map_err(report).ok()
    }

    fn endpoint(&self, at: &[&str], report: &mut Report<'_>) -> Option<Endpoint> {
        let within = |key| [at, &[key]].concat();
        let method = self.method(&within("method"), report);
        let Some(url) = &self.url else {
            report.missing(
                at,
                "a `url`",
                "url = \"https://api.example.com/items/{id}\"",
            );
            return None;
        };
        refuse_key_in_query(&within("url"), url, report);
        let base = match &self.base_url_env {
            Some(_) if !url.starts_with('/') => {
                let message = "beside `base_url_env`, `url` is the rest of the address";
                report.error(&within("url"), message, "begin it with `/`");
                return None;
            }
            Some(variable) => base_url(&within("base_url_env"), variable, report),
            None => String::new(),
        };
        let mut endpoint = Endpoint::new(method?, base + url);
        let mut fixed = self.headers.clone();
        fixed.retain(|_, value| !value.contains('{'));
        refuse_secrets(&within("headers"), &fixed, "headers_env", report);
        for (name, template) in &self.headers {
            endpoint = endpoint.header(name, template);
        }
        for (name, variable) in &self.headers_env {
            let place = [at, &["headers_env", name]].concat();
            if self.token_env.is_some() && name.eq_ignore_ascii_case("authorization") {
                report.error(
                    &place,
                    "`token_env` sets this header too",
                    "remove one of them",
                );
            }
            let value = report.variable(&place, variable);
            endpoint = endpoint.secret_header(name, value.unwrap_or_default());
        }
        if let Some(variable) = &self.token_env {
            let token = report.variable(&within("token_env"), variable);
            endpoint = endpoint.token(token.unwrap_or_default());
        }
        if let Some(body) = &self.body {
            endpoint = endpoint.body(body.clone());
        }
        if self.form {
            endpoint = endpoint.form();
        }
        if let Some(bytes) = self.max_response_bytes {
            endpoint = endpoint.max_response_bytes(bytes.get());
        }
        Some(
            self.redirect_to
                .iter()
                .fold(endpoint, Endpoint::redirect_to),
        )
    }

    fn method(&self, at: &[&str], report: &mut Report<'_>) -> Option<Method> {
        let written = self.method.as_deref().unwrap_or("GET");
        let name = written.trim().to_ascii_uppercase();
        if !METHODS.contains(&&*name) {
            let message = format!("`method` cannot be \"{written}\"");
            report.error(at, message, suggest(&name, METHODS, "methods"));
            return None;
        }
        name.parse().ok()
    }

    /// The keys within this table that hold a part of its endpoint.
    fn place_of<'a>(&self, part: &'a EndpointPart) -> Vec<&'a str> {
        match part {
            EndpointPart::Url => vec!["url"],
            EndpointPart::Header(name) if self.headers.contains_key(name) => vec!["headers", name],
            EndpointPart::Header(name) if self.headers_env.contains_key(name) => {
                vec!["headers_env", name]
            }
            EndpointPart::Header(_) => vec!["token_env"],
            EndpointPart::Body(_) if self.body.is_none() => vec!["form"],
            EndpointPart::Body(keys) => {
                let keys = keys.iter().map(String::as_str);
                ["body"].into_iter().chain(keys).collect()
            }
            EndpointPart::Redirect(origin) => vec!["redirect_to", origin],
        }
    }
}

/// The address in a variable, as the start of a template. It is no secret, so results keep it.
fn base_url(at: &[&str], variable: &Variable, report: &mut Report<'_>) -> String {
    let Variable(name) = variable;
    let value = report.environment().get(name);
    let Some(value) = value.filter(|value| !value.trim().is_empty()) else {
        report.unset(at, variable);
        return STAND_IN.into();
    };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
            && !url.as_str().contains(['{', '}'])
    };
    let Some(url) = Url::parse(value.trim()).ok().filter(is_plain) else {
        let message = format!("{name} is not an address such as http://prometheus:9090");
        let help = "give it `http://` or `https://`, a host, and no user, password or query";
        report.note(Level::Unset, at, message, help);
        return STAND_IN.into();
    };
    url.as_str().trim_end_matches('/').into()
}

fn refuse_key_in_query(at: &[&str], url: &str, report: &mut Report<'_>) {
    let mut fields = url
        .split(['?', '&'])
        .filter_map(|pair| pair.split_once('='));
    if let Some((name, _)) =
        fields.find(|(name, value)| is_secret_name(name) && looks_like_a_key(value))
    {
        let message =
            format!("`{name}` would be a secret, and those are never written in this file");
        report.error(
            at,
            message,
            "send it in a header, with `token_env` or `headers_env`",
        );
    }
}
