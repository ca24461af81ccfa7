//! Enough of `curl` for the manual, so that the tests do not need it installed.

use std::fs;

use super::Result;
use super::shell::Shell;

/// Sends the request that `words` describe, and gives curl's exit status and output.
pub(super) fn send(shell: &Shell, words: &str) -> Result<(i32, String)> {
    let mut words = words.split_terminator('\0');
    let mut url = "";
    let mut method = None;
    let mut body = None;
    let mut headers = Vec::new();
    let mut fails = false;
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(format!("`{word}` needs a value"));
        match word {
            "-s" | "-sS" => {}
            "-f" | "-fsS" | "--fail" => fails = true,
            "-X" => method = Some(value()?),
            "-H" => headers.push(value()?),
            "-d" | "--data" | "--data-binary" => body = Some(value()?),
            "--json" => {
                body = Some(value()?);
                headers.push("Content-Type: application/json");
            }
            _ if word.starts_with('-') => return Err(format!("curl's `{word}` is unknown").into()),
            _ => url = word,
        }
    }
    if !shell.serves(url) {
        return Err(format!("no host of this page serves {url}").into());
    }

    let method = method.unwrap_or(if body.is_some() { "POST" } else { "GET" });
    let client = conatus_http::Route::to(&url.parse()?).client()?.build()?;
    let mut request = client.request(method.parse()?, url);
    if let Some(body) = body {
        request = request.body(match body.strip_prefix('@') {
            Some(file) => fs::read_to_string(shell.path(file))?,
            None => body.into(),
        });
        let is_type = |header: &&str| header.to_lowercase().starts_with("content-type:");
        if !headers.iter().any(is_type) {
            headers.push("Content-Type: application/x-www-form-urlencoded");
        }
    }
    for header in headers {
        let (name, value) = header.split_once(':').ok_or("a header needs a colon")?;
        request = request.header(name, value.trim());
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        let response = request.send().await?;
        let failed = fails && !response.status().is_success();
        Ok((if failed { 22 } else { 0 }, response.text().await?))
    })
}
