use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use conatus_core::tool::{Effect, ErrorCode, Prepared, Tool, ToolError, Tools};
use conatus_mcp::Server;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex};
use tokio::task::JoinHandle;

/// A client that speaks the protocol by hand.
struct Wire {
    input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    served: JoinHandle<std::io::Result<()>>,
}

impl Wire {
    async fn open(server: Server) -> Self {
        let (input, reads) = duplex(1 << 16);
        let (writes, output) = duplex(1 << 16);
        let served = tokio::spawn(server.serve(reads, writes));
        let mut wire = Self {
            input,
            output: BufReader::new(output).lines(),
            served,
        };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        assert_eq!(
            wire.ask("initialize", hello).await["result"]["capabilities"]["tools"]["listChanged"],
            true
        );
        wire.send(json!({"method": "notifications/initialized"}))
            .await;
        wire
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.input
            .write_all(format!("{message}\r\n").as_bytes())
            .await
            .unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    async fn next(&mut self) -> Value {
        serde_json::from_str(&self.output.next_line().await.unwrap().unwrap()).unwrap()
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"id": 1, "method": method, "params": params}))
            .await;
        self.next().await
    }

    async fn text(&mut self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments}))
            .await["result"]["content"][0]["text"]
            .take()
    }
}

fn registry() -> (Tools, Arc<AtomicU32>) {
    let tools = Tools::new();
    let paid = Arc::new(AtomicU32::new(0));
    let schema = json!({"properties": {"cents": {"type": "integer"}}});
    let echo = Tool::dynamic("echo", "Echo.", schema.clone(), |call| async {
        Ok(call.arguments)
    });
    let count = paid.clone();
    let pay = Tool::dynamic("pay", "Pay.", schema, move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        async { Ok("paid".into()) }
    });
    let hang = Tool::new("hang", "Wait.", |(): ()| {
        std::future::pending::<Result<(), ToolError>>()
    });
    tools
        .replace_group(
            "all",
            [
                echo.effect(Effect::Pure),
                pay.effect(Effect::External),
                hang,
            ],
        )
        .unwrap();
    (tools, paid)
}

#[tokio::test(start_paused = true)]
async fn only_the_toolbox_is_offered_and_calls_take_the_pipeline() {
    let toolbox = registry().0.bind("editor").allow(["echo"]);
    let toolbox = toolbox.authorize(|call| {
        if call.arguments()["cents"] == 13 {
            Err("unlucky".into())
        } else {
            Ok(())
        }
    });
    let mut wire = Wire::open(Server::new(toolbox)).await;

    let listed = wire.ask("tools/list", json!({})).await["result"]["tools"].take();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(&listed[0]["annotations"]["readOnlyHint"], &json!(true));
    let reply = wire
        .ask(
            "tools/call",
            json!({"name": "echo", "arguments": {"cents": "5"}}),
        )
        .await;
    assert_eq!(reply["result"]["structuredContent"], json!({"cents": 5}));
    assert_eq!(
        wire.text("echo", json!({"cents": 13})).await,
        "Tool denied: unlucky"
    );
    assert_eq!(
        wire.ask("tools/call", json!({"name": "echo", "arguments": {"x": 1}}))
            .await["result"]["isError"],
        true
    );
    assert_eq!(
        wire.ask("tools/call", json!({"name": "pay"})).await["error"]["code"],
        -32602
    );

    wire.input.write_all(b"not json\n\n").await.unwrap();
    assert_eq!(wire.text("echo", json!({})).await, "{}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_needs_approval_is_refused_without_an_approver() {
    let (tools, paid) = registry();
    let mut wire = Wire::open(Server::new(tools.bind("editor"))).await;
    assert!(
        wire.text("pay", json!({}))
            .await
            .as_str()
            .unwrap()
            .starts_with("Tool denied: `pay` needs")
    );
    assert_eq!(paid.load(Ordering::Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn only_an_approval_runs_the_call() {
    let (tools, paid) = registry();
    let server = Server::new(tools.bind("editor")).approver(|call: Prepared| async move {
        match call.arguments()["cents"].as_i64() {
            Some(1) => Ok(()),
            Some(2) => Err(ToolError::denied("too much")),
            Some(3) => std::future::pending().await,
            _ => panic!("broken"),
        }
    });
    let mut wire = Wire::open(server).await;
    assert_eq!(wire.text("pay", json!({"cents": "1"})).await, "paid");
    assert_eq!(
        wire.text("pay", json!({"cents": 2})).await,
        "Tool denied: too much"
    );
    assert_eq!(
        wire.text("pay", json!({"cents": 3})).await,
        ToolError::approval_expired().for_model()
    );
    assert_eq!(
        wire.text("pay", json!({"cents": 4})).await,
        "Tool denied: asking for approval failed"
    );
    assert_eq!(paid.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_long_call_reports_progress_and_can_be_cancelled() {
    let tools = registry().0;
    let mut wire = Wire::open(Server::new(tools.bind("editor"))).await;
    let progress = wire
        .ask(
            "tools/call",
            json!({"name": "hang", "_meta": {"progressToken": "p"}}),
        )
        .await;
    assert_eq!(progress["params"]["progressToken"], "p");
    wire.send(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}))
        .await;
    assert_eq!(tools.tool_stats()["hang"].errors[&ErrorCode::Cancelled], 1);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_input_ends_the_server_and_its_calls() {
    let tools = registry().0;
    let mut wire = Wire::open(Server::new(tools.bind("editor"))).await;
    wire.send(json!({"id": 2, "method": "tools/call", "params": {"name": "hang"}}))
        .await;
    drop(wire.input);
    wire.served.await.unwrap().unwrap();
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(tools.tool_stats()["hang"].errors[&ErrorCode::Cancelled], 1);
}

#[tokio::test(start_paused = true)]
async fn only_changes_that_the_client_can_see_are_announced() {
    let tools = registry().0;
    let mut wire = Wire::open(Server::new(tools.bind("editor").deny(["hang"]))).await;
    tools.unpublish("hang", "1.0.0");
    assert_eq!(wire.ask("ping", json!({})).await["id"], 1);
    tools.unpublish("pay", "1.0.0");
    assert_eq!(
        wire.next().await["method"],
        "notifications/tools/list_changed"
    );
}
