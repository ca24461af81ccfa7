//! The OpenAPI document. `Site` holds every JSON request and response of the other tests to it.

use conatus_core::model::Scripted;
use serde_json::{Value, json};

use crate::site::{Frames, Site, ops, restart, restarting};

const EVENTS: &str = "/api/conversations/{id}/events";

fn frame_schema<'a>(site: &'a Site, path: &str, method: &str) -> &'a Value {
    let response = &site.openapi["paths"][path][method]["responses"]["200"];
    &response["content"]["text/event-stream"]["x-event-data"]
}

#[tokio::test]
async fn the_frames_of_streams_are_as_documented() {
    let site = Site::of(ops(restarting()).tool(restart().approval(None))).await;
    let path = site.conversation().await;
    let mut own = site.follow(&format!("{path}/events?turns=true")).await;
    let mut all = site.follow("/api/events").await;
    site.turn(&path, "Go").await.ok();

    let frames = own.until("turn_ended").await;
    for update in ["event", "text", "turn"] {
        let is_there = frames.iter().any(|frame| frame.data["update"] == update);
        assert!(is_there, "no {update} in {frames:?}");
    }
    for frame in frames {
        site.conforms(&frame.data, frame_schema(&site, EVENTS, "get"));
    }
    for frame in all.until("turn_ended").await {
        site.conforms(&frame.data, frame_schema(&site, "/api/events", "get"));
    }

    let route = "/v1/chat/completions";
    let request = site.request("post", route).json(&json!({
        "model": "ops",
        "messages": [{"role": "user", "content": "Go"}],
        "stream": true,
        "stream_options": {"include_usage": true},
    }));
    let mut chunks = Frames::open(request).await.until("").await;
    assert_eq!(chunks.pop().unwrap().data, "[DONE]");
    for chunk in chunks {
        site.conforms(&chunk.data, frame_schema(&site, route, "post"));
    }
}

#[tokio::test]
#[should_panic(expected = "is not as documented")]
async fn an_event_that_lacks_a_field_of_its_kind_is_not_as_documented() {
    let site = Site::of(ops(Scripted::new().says("Done."))).await;
    let path = site.conversation().await;
    site.turn(&path, "Go").await.ok();
    let mut event = site.event(&path, "turn_ended").await;
    event.as_object_mut().unwrap().remove("stop_reason");
    site.conforms(&event, &json!({"$ref": "#/components/schemas/Event"}));
}

#[tokio::test]
async fn a_route_has_the_parameters_and_the_status_of_its_handler() {
    let site = Site::of(ops(Scripted::new())).await;
    let paths = &site.openapi["paths"];
    let parameters = paths[EVENTS]["get"]["parameters"].as_array().unwrap();
    let names: Vec<_> = parameters
        .iter()
        .map(|parameter| &parameter["name"])
        .collect();
    assert_eq!(
        names,
        [
            "id",
            "after",
            "limit",
            "redact",
            "delegated",
            "turns",
            "Last-Event-ID"
        ]
    );
    assert_eq!(parameters[2]["schema"]["type"], "integer");
    assert!(paths["/api/percepts"]["post"]["responses"]["202"].is_object());

    for (path, operations) in paths.as_object().unwrap() {
        for operation in operations.as_object().unwrap().values() {
            let (_, success) = operation["responses"]
                .as_object()
                .unwrap()
                .iter()
                .next()
                .unwrap();
            assert_ne!(success["content"], json!({}), "{path} gives nothing");
        }
    }
}

#[tokio::test]
async fn names_and_descriptions_make_sense_outside_rust() {
    let site = Site::of(ops(Scripted::new())).await;
    let schemas = &site.openapi["components"]["schemas"];
    for name in schemas.as_object().unwrap().keys() {
        // The second of two types with one name gets a number.
        assert!(
            !name.ends_with(|last: char| last.is_ascii_digit()),
            "{name}"
        );
    }
    let text = site.openapi.to_string();
    for rust in ["```", "Self::", "crate::", "[`"] {
        assert!(!text.contains(rust), "the document has {rust}");
    }
    let redacted = schemas["Export"]["properties"]["redacted"]["description"].as_str();
    assert!(
        redacted.unwrap().starts_with("Whether redaction took"),
        "{redacted:?}"
    );
}
