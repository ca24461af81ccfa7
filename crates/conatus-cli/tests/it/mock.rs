//! A Chat Completions server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<(String, Value)>>>,
}

/// A response that never comes.
pub(crate) const SILENCE: &str = "";

impl Mock {
    /// A server that gives its responses in order, and then repeats the last.
    pub(crate) fn new(responses: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let seen = mock.seen.clone();
        let responses: Vec<String> = responses.iter().map(|&each| each.into()).collect();
        std::thread::spawn(move || {
            let mut kept = Vec::new();
            for (number, stream) in listener.incoming().flatten().enumerate() {
                seen.lock().unwrap().push(read_request(&stream).unwrap());
                match responses[number.min(responses.len() - 1)].as_str() {
                    SILENCE => kept.push(stream),
                    response => {
                        let _ = (&stream).write_all(response.as_bytes());
                    }
                }
            }
        });
        mock
    }

    /// A server that takes any number of requests at once, and answers each as `respond` does,
    /// given its last message.
    pub(crate) fn answering(respond: impl Fn(&Value) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let seen = mock.seen.clone();
        let serve = Arc::new(move |mut stream: TcpStream| {
            let Ok((head, body)) = read_request(&stream) else {
                return;
            };
            let last = body["messages"]
                .as_array()
                .and_then(|messages| messages.last())
                .cloned()
                .unwrap_or_default();
            let wants_stream = body["stream"] == true;
            seen.lock().unwrap().push((head, body));
            let response = respond(&last);
            stream
                .write_all(
                    if wants_stream {
                        response
                    } else {
                        in_one_piece(response)
                    }
                    .as_bytes(),
                )
                .ok();
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        mock
    }

    /// A server that answers with `status` until the switch is on.
    pub(crate) fn failing(status: u16) -> (Self, Switch) {
        let is_back = Switch::default();
        let switch = is_back.clone();
        let failure = response(status, &json!({"error": {"message": "Not today."}}));
        (
            Self::answering(move |_| {
                if is_back.is_on() {
                    says("Handled.")
                } else {
                    failure.clone()
                }
            }),
            switch,
        )
    }

    pub(crate) fn request_count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    /// The head and the body of each request so far.
    pub(crate) fn requests(&self) -> Vec<(String, Value)> {
        self.seen.lock().unwrap().clone()
    }

    /// A project with one agent on this server. `settings` join the model's table.
    pub(crate) fn project(&self, settings: &str) -> String {
        format!(
            "[models.default]\nname = \"openai:m\"\nbase_url = \"{}\"\n{settings}\n[agents.a]\n",
            self.url
        )
    }
}

/// Lets a test change what a server does.
#[derive(Clone, Default)]
pub(crate) struct Switch(Arc<AtomicBool>);

impl Switch {
    pub(crate) fn turn_on(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn wait(&self) {
        while !self.is_on() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn read_request(stream: &TcpStream) -> std::io::Result<(String, Value)> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok((head, serde_json::from_slice(&body).unwrap_or_default()))
}

/// What a whole [`stream`] says, for a client that asked for none. Any other response stays as it
/// is.
fn in_one_piece(streamed: String) -> String {
    let data = streamed
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
    let chunks: Vec<Value> = data.collect();
    let [first, last] = chunks.as_slice() else {
        return streamed;
    };
    let choice = json!({"message": first["choices"][0]["delta"], "finish_reason": last["choices"][0]["finish_reason"]});
    response(200, &json!({"choices": [choice], "usage": last["usage"]}))
}

pub(crate) fn response(status: u16, body: &Value) -> String {
    format!(
        "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n{body}"
    )
}

/// A stream with this delta. Without a `finish` it is cut off.
pub(crate) fn stream(delta: &Value, finish: Option<&str>) -> String {
    stream_costing(
        delta,
        finish,
        &json!({"prompt_tokens": 7, "completion_tokens": 3}),
    )
}

/// An answer with this `usage`, which may be null.
pub(crate) fn says_costing(text: &str, usage: &Value) -> String {
    stream_costing(&json!({"content": text}), Some("stop"), usage)
}

fn stream_costing(delta: &Value, finish: Option<&str>, usage: &Value) -> String {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
    let end =
        finish.map(|finish| json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}));
    let end = end
        .map(|end| format!("data: {end}\n\ndata: [DONE]\n\n"))
        .unwrap_or_default();
    format!(
        "{head}data: {}\n\n{end}",
        json!({"choices": [{"index": 0, "delta": delta}]})
    )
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
