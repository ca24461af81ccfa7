//! A Chat Completions server on loopback, which gives its responses in order and then repeats the last.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<(String, Value)>>>,
}

/// A response that never comes.
pub(crate) const SILENCE: &str = "";

impl Mock {
    pub(crate) fn new(responses: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, responses): (_, Vec<String>) =
            (mock.seen.clone(), responses.iter().map(|&each| each.into()).collect());
        std::thread::spawn(move || {
            let mut kept = Vec::new();
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let (mut reader, mut head) = (BufReader::new(&stream), String::new());
                while reader.read_line(&mut head).unwrap() > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                reader.read_exact(&mut body).unwrap();
                seen.lock().unwrap().push((head, serde_json::from_slice(&body).unwrap_or_default()));
                match responses[number.min(responses.len() - 1)].as_str() {
                    SILENCE => kept.push(stream),
                    response => _ = (&stream).write_all(response.as_bytes()),
                }
            }
        });
        mock
    }

    /// The head and the body of each request so far.
    pub(crate) fn requests(&self) -> Vec<(String, Value)> {
        self.seen.lock().unwrap().clone()
    }

    /// A project with one agent on this server. `settings` join the model's table.
    pub(crate) fn project(&self, settings: &str) -> String {
        format!("[models.default]\nname = \"openai:m\"\nbase_url = \"{}\"\n{settings}\n[agents.a]\n", self.url)
    }
}

pub(crate) fn response(status: u16, body: &Value) -> String {
    format!("HTTP/1.1 {status} X\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n{body}")
}

/// A stream with this delta. Without a `finish` it is cut off.
pub(crate) fn stream(delta: &Value, finish: Option<&str>) -> String {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 3});
    let end =
        finish.map(|finish| json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}));
    let end = end.map(|end| format!("data: {end}\n\ndata: [DONE]\n\n")).unwrap_or_default();
    format!("{head}data: {}\n\n{end}", json!({"choices": [{"index": 0, "delta": delta}]}))
}

pub(crate) fn says(text: &str) -> String {
    stream(&json!({"content": text}), Some("stop"))
}

pub(crate) fn calls(tool: &str, arguments: &Value) -> String {
    let function = json!({"name": tool, "arguments": arguments.to_string()});
    stream(
        &json!({"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]}),
        Some("tool_calls"),
    )
}
