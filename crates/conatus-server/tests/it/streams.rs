use conatus_core::Assistant;
use conatus_core::model::{Finish, Message, Scripted};
use serde_json::json;

use crate::site::{Frame, Frames, Move, Site, hosting, ops, puppet, server, until_closed};

fn ids(frames: &[Frame]) -> Vec<u64> {
    frames.iter().filter_map(|frame| frame.id).collect()
}

fn text(frames: &[Frame]) -> String {
    frames
        .iter()
        .filter(|frame| frame.name == "text")
        .map(|frame| frame.data["text"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn a_stream_gives_the_past_and_then_text_as_it_is_written() {
    let site = Site::of(ops(Scripted::new().says("One.").says("Two and three."))).await;
    let path = site.conversation().await;
    site.turn(&path, "Hi").await.ok();
    let mut stream = site.follow(&format!("{path}/events")).await;
    let past = stream.until("turn_ended").await;
    site.turn(&path, "More").await.ok();
    let live = stream.until("turn_ended").await;
    assert_eq!(ids(&past), vec![1, 2, 3, 4]);
    assert_eq!(text(&past), String::new());
    assert_eq!(ids(&live), vec![5, 6, 7, 8]);
    assert_eq!(text(&live), "Two and three.");
}

#[tokio::test]
async fn a_stream_gives_the_events_that_another_worker_stores() {
    let cluster = crate::simulated::Simulated::default();
    let worker = || {
        let mut host = hosting(ops(Scripted::new().says("One.")));
        host.cluster(cluster.member());
        Site::start(host, server())
    };
    let site = worker().await;
    let other = worker().await;
    let path = site.conversation().await;
    let mut stream = site.follow(&format!("{path}/events")).await;
    let chat = other
        .host
        .assistant("ops")
        .unwrap()
        .open(path.rsplit('/').next().unwrap())
        .unwrap();
    chat.send("Hi").await.unwrap();
    assert_eq!(ids(&stream.until("turn_ended").await), [1, 2, 3, 4]);
    assert_eq!(site.get("/api/snapshot").await.ok()["in_cluster"], true);
}

#[tokio::test]
async fn a_stream_resumed_amid_a_reply_repeats_nothing_and_gives_no_torn_text() {
    let (model, tell) = puppet();
    let site = Site::of(ops(model)).await;
    let path = site.conversation().await;
    let events = format!("{path}/events");
    let mut first = site.follow(&events).await;
    let turn = site.turn_in_background(&path);
    assert_eq!(ids(&first.until("model_request_started").await), [1, 2]);
    tell(Move::Write("Half "));
    assert_eq!(first.next().await.unwrap().data["text"], "Half ");
    let mut second = Frames::open(
        site.request("get", &format!("{events}?after=0"))
            .header("last-event-id", "2"),
    )
    .await;
    tell(Move::Write("and half."));
    tell(Move::Finish(Finish::Stop));
    let rest = second.until("turn_ended").await;
    assert_eq!(ids(&rest), vec![3, 4]);
    assert_eq!(text(&rest), String::new());
    assert_eq!(
        rest[0].data["message"]["parts"][0]["text"],
        "Half and half."
    );
    turn.await.unwrap().ok();
}

#[tokio::test]
async fn a_reader_that_falls_behind_misses_no_event() {
    let site = Site::of(ops(Scripted::new().says("Done."))).await;
    let path = site.conversation().await;
    let mut one = site.follow(&format!("{path}/events")).await;
    let mut all = site.follow("/api/events").await;
    let conversation = site
        .host
        .assistant("ops")
        .unwrap()
        .open(path.rsplit('/').next().unwrap())
        .unwrap();
    // One commit announces them all before this thread lets a stream run.
    conversation
        .add((0..3000).map(|number| Message::user(number.to_string())))
        .await
        .unwrap();
    site.turn(&path, "Go").await.ok();
    assert_eq!(
        ids(&one.until("turn_ended").await),
        (1..=3004).collect::<Vec<_>>()
    );
    let heard = all.until("turn_ended").await;
    let missed: u64 = heard
        .iter()
        .filter_map(|frame| frame.data["missed"].as_u64())
        .sum();
    assert!(missed > 0);
    assert_eq!(
        missed as usize + heard.iter().filter(|frame| frame.name.is_empty()).count(),
        3004
    );
}

#[tokio::test]
async fn specialists_are_heard_on_request_and_never_move_the_cursor() {
    let dba = Assistant::new(Scripted::new().says("Fine.")).named("dba");
    let site = Site::of(
        ops(Scripted::new()
            .calls("ask_dba", json!({"request": "?"}))
            .says("Good."))
        .delegate(dba),
    )
    .await;
    let path = site.conversation().await;
    let mut own = site.follow(&format!("{path}/events")).await;
    let mut tree = site.follow(&format!("{path}/events?delegated=true")).await;
    site.turn(&path, "Go").await.ok();
    let own = own.until("turn_ended").await;
    let mut frames = tree.until("turn_ended").await;
    frames.extend(tree.until("turn_ended").await);
    assert_eq!(text(&own), "Good.");
    assert_eq!(text(&frames), "Fine.Good.");
    assert_eq!(ids(&frames), ids(&own));
}

#[tokio::test]
async fn a_turn_that_finishes_in_the_drain_is_answered() {
    let (model, tell) = puppet();
    let mut host = hosting(ops(model));
    host.drain(std::time::Duration::from_secs(120));
    let site = Site::start(host, server()).await;
    let path = site.conversation().await;
    let turn = site.turn_in_background(&path);
    site.event(&path, "model_request_started").await;
    let finishing = async {
        site.host.stopping().await;
        assert_eq!(site.get("/health").await.refusal().0, 503);
        tell(Move::Write("In time."));
        tell(Move::Finish(Finish::Stop));
    };
    tokio::join!(site.host.stop(), finishing);
    assert_eq!(turn.await.unwrap().ok()["answer"], "In time.");
}

#[tokio::test]
async fn stopping_ends_streams_waiting_turns_and_half_sent_requests() {
    let (model, _tell) = puppet();
    let site = Site::start(hosting(ops(model)), server()).await;
    let path = site.conversation().await;
    let half = site.raw("GET /health HTT").await;
    let mut one = site.follow(&format!("{path}/events")).await;
    let mut all = site.follow("/api/events").await;
    let turn = site.turn_in_background(&path);
    one.until("model_request_started").await;
    site.host.stop().await;
    assert_eq!(turn.await.unwrap().refusal(), (503, "turn_unfinished"));
    assert!(one.next().await.is_none());
    assert!(all.until("none").await.len() <= 2);
    assert_eq!(until_closed(half).await, "");
}

#[tokio::test]
async fn a_stream_with_turns_gives_each_past_turn_once_and_the_open_one_as_it_changes() {
    let model = Scripted::new().says("One.").says("Two.");
    let model = model.calls("restart", json!({"password": "hunter2"}));
    let site = Site::of(ops(model).tool(crate::site::restart())).await;
    let path = site.conversation().await;
    site.turn(&path, "Hi").await.ok();
    site.turn(&path, "More").await.ok();
    let turns = |frames: &[Frame]| -> Vec<_> {
        let turns = frames.iter().filter(|frame| frame.name == "turn");
        turns.map(|frame| frame.data.clone()).collect()
    };
    // The reader has had the second turn's last event, and perhaps not the frame after it.
    let mut stream = site
        .follow(&format!("{path}/events?turns=true&after=8"))
        .await;
    let mut second = stream.next().await.unwrap().data;
    assert_eq!(second["update"], "turn");
    second.as_object_mut().unwrap().remove("update");
    assert_eq!(second, site.get(&format!("{path}/turns/2")).await.ok());
    assert_eq!(second["rounds"][0]["reply"]["parts"][0]["text"], "Two.");

    site.turn(&path, "Restart").await.ok();
    let live = stream.until("approval_requested").await;
    assert_eq!(ids(&live), [9, 10, 11, 12]);
    assert_eq!(turns(&live).len(), 3);
    let waiting = stream.next().await.unwrap().data;
    assert_eq!(waiting["calls"][0]["approvals"][0]["tool"], "restart");
    let third = format!("{path}/turns/3");
    for shown in [waiting, site.get(&third).await.ok()] {
        assert!(!shown.to_string().contains("hunter2"), "{shown}");
    }
    let whole = site.get(&format!("{third}?redact=false")).await.ok();
    assert_eq!(whole["calls"][0]["arguments"]["password"], "hunter2");

    let mut stream = site.follow(&format!("{path}/events?turns=true")).await;
    assert_eq!(turns(&stream.until("approval_requested").await).len(), 2);
    let missing = site.get(&format!("{path}/turns/4")).await;
    assert_eq!(missing.refusal(), (404, "not_found"));
}
