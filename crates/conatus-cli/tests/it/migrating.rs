//! `migrate`. The ignored tests need a real server: `scripts/test-postgres` runs those in
//! `on_postgres`, and `scripts/test-cluster` those in `clustering`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use conatus::event::Event;
use conatus::sqlite::SqliteStore;
use conatus::store::{Batch, Store, Table};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::formats::{finish_unattended, unattended};
use crate::ops_assistant::{decide, example};
use crate::support::*;

fn migrate(sandbox: &Sandbox, from: &str, to: &str) -> Ran {
    sandbox.run(&["migrate", "--from", from, "--to", to])
}

fn files(sandbox: &Sandbox, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| Some((path.clone(), fs::read(path).ok()?));
    paths.filter_map(read).collect()
}

/// Moves the data of format 1 to `to`, where its work is then finished.
fn format_1_goes_on(sandbox: &Sandbox, to: &str) {
    fs::rename(sandbox.path(".conatus"), sandbox.path("old 100% #1?")).unwrap();
    let before = files(sandbox, "old 100% #1?");
    let moved = migrate(sandbox, "old 100% #1?", to).exits(0);
    has(&moved.out, &["dead_letters", "Migrated", "checked"]);
    moved.tells(&["Counting", "Copying", "Checking"]);
    assert!(files(sandbox, "old 100% #1?") == before);
    assert_eq!(sandbox.entry("inbox-1")["waiting_for"], "turn");
    assert_eq!(sandbox.json(&["log", "--search", "hello"])["total"], 1);
    let letters = sandbox.json(&["dead-letters", "--search", "broken"]);
    assert_eq!(letters["total"], 2);
    finish_unattended(sandbox);
}

#[test]
fn the_waiting_work_of_format_1_goes_on_in_another_folder() {
    format_1_goes_on(&unattended(), ".conatus");
}

#[test]
fn a_running_host_is_refused_and_what_a_killed_one_left_keeps_its_bytes() {
    let sandbox = example();
    let mut host = sandbox.host(&[]);
    let approval = sandbox.pending();
    let running = migrate(&sandbox, ".conatus", "new");
    running.exits(1).tells(&["running host"]);
    assert!(!sandbox.path("new").exists());
    host.process.stop(Signal::KILL);

    let before = files(&sandbox, ".conatus");
    assert!(!sandbox.read(".conatus/conatus.db-wal").is_empty());
    sandbox.write("new/restate", "http://127.0.0.1:1");
    migrate(&sandbox, ".conatus", "new").exits(0);
    assert!(files(&sandbox, ".conatus") == before);
    let moved = sandbox.json(&["approvals", "--data", "new"]);
    assert_eq!(moved["items"], json!([approval]));
}

#[test]
fn each_mistake_is_named_without_a_password() {
    let sandbox = Sandbox::with(OPS);
    for folder in [".conatus", "used"] {
        let chat = ["chat", "--agent", "ops", "-m", "hello", "--data", folder];
        sandbox.run(&chat).exits(0);
    }
    sandbox.write("worker/database", "{}");
    let ingress = "http://ann:hunter2@127.0.0.1:1";
    for (from, to, status, cause) in [
        (".conatus", "used", 1, "holds other data"),
        (".conatus", "./.conatus/", 2, "the same store"),
        ("absent", "new", 1, "no Conatus data"),
        ("worker", "new", 1, "are in PostgreSQL"),
        (".conatus", "mysql://ann:hunter2@db/shop", 2, "--to: write"),
        ("postgres:/ann:hunter2@db", "new", 2, "--from: write"),
        ("host=db password=hunter2", "new", 2, "--from: write"),
        (
            ".conatus",
            "postgres://ann:hunter2@127.0.0.1:1/shop",
            1,
            "the target cannot be used",
        ),
        (ingress, ingress, 2, "one Restate cluster"),
    ] {
        let refused = migrate(&sandbox, from, to).exits(status).tells(&[cause]);
        assert!(!refused.err.contains("hunter2"), "{}", refused.err);
    }
    assert!(!sandbox.path("absent").exists() && !sandbox.path("new").exists());
}

#[test]
fn the_projects_secrets_do_not_become_search_terms_in_the_target() {
    let hook = "[webhooks.pager]\nkind = 'github'\nsecret_env = 'PAGER'\n";
    let sandbox = Sandbox::with(&format!("{OPS}{hook}"));
    sandbox.write(".env", "DB_PASSWORD=tr0ub4dor3\nPAGER=c0rrecth0rse\n");
    let host = sandbox.host(&[]);
    let secrets = ["tr0ub4dor3", "c0rrecth0rse", &host.token.clone()];
    let message = format!("pelican {}", secrets.join(" "));
    sandbox.run(&["chat", "-m", &message]).exits(0);
    drop(host);

    let elsewhere = Sandbox::empty();
    let [project, data] = ["", ".conatus"].map(|name| sandbox.path(name).display().to_string());
    migrate(&elsewhere, &data, "beside").exits(0);
    fs::rename(&data, elsewhere.path("moved")).unwrap();
    let named = [
        "migrate",
        "--from",
        "moved",
        "--to",
        "named",
        "--project",
        &project,
    ];
    elsewhere.run(&named).exits(0);
    for target in ["beside", "named"] {
        let found = |word| elsewhere.json(&["log", "--data", target, "--search", word]);
        assert_eq!(found("pelican")["total"], 1);
        for secret in secrets {
            assert_eq!(found(secret)["total"], 0, "{secret} in {target}");
        }
    }
    let unknown = migrate(&elsewhere, "moved", "unknown");
    unknown.exits(0).tells(&["--project"]);
}

mod on_postgres {
    use super::*;
    use crate::on_postgres::database;

    const VARIABLE: &str = "CONATUS_DATABASE_URL";

    #[test]
    #[ignore = "it needs a PostgreSQL server"]
    fn the_ops_assistant_moves_to_two_workers_and_restarts_its_service_once() {
        let url = database("DATABASE");
        let sandbox = example();
        let mut host = sandbox.host(&[]);
        let approval = sandbox.pending();
        assert_eq!(host.process.stop(Signal::TERM), Some(0));
        let moved = migrate(&sandbox, ".conatus", &url).exits(0);
        let password = url.split([':', '@']).nth(2).unwrap();
        assert!(!format!("{moved:?}").contains(password));

        let sandbox = sandbox.variable(VARIABLE, &url);
        let [one, mut other] = [".conatus", "other"].map(|data| sandbox.host(&["--data", data]));
        assert_eq!(sandbox.pending(), approval);
        let running = migrate(&sandbox, &url, "back");
        running.exits(1).tells(&["a worker is running"]);
        assert_eq!(other.process.stop(Signal::KILL), None);
        assert_eq!(decide(&one, &approval, "approve"), 200);
        one.process.logs("Done: restarted checkout");
        sandbox.status_once(|status| status["ok"] == true);
        assert_eq!(sandbox.read("restarts.log").lines().count(), 1);
    }

    #[test]
    #[ignore = "it needs a PostgreSQL server"]
    fn the_waiting_work_of_format_1_goes_on() {
        let url = database("SOCKET");
        format_1_goes_on(&unattended().variable(VARIABLE, &url), &url);
    }

    #[test]
    #[ignore = "it needs a PostgreSQL server"]
    fn a_killed_migration_is_finished_by_the_next() {
        const ROWS: u32 = 8000;
        let to = &*database("SOCKET");
        let sandbox = Sandbox::with(OPS);
        sandbox.run(&["chat", "--agent", "ops", "-m", "restart db"]);
        let mut batch = Batch::default();
        for number in 0..ROWS {
            batch.put(Table("own"), number.to_string(), "null");
        }
        // Closing the store waits for the commit.
        drop(
            SqliteStore::open(sandbox.path(".conatus"))
                .unwrap()
                .commit(batch),
        );

        let mut killed = sandbox.start(&["migrate", "--from", ".conatus", "--to", to]);
        while !killed.log().contains("Copying") {
            let ended = killed.child.try_wait().unwrap();
            assert!(ended.is_none(), "{}", killed.log());
        }
        killed.stop(Signal::KILL);
        let export = repository("crates/conatus-cli/tests/formats/1/waiting.json");
        for command in [
            &["run", "--listen", "127.0.0.1:0"][..],
            &["import", &export],
        ] {
            let sandbox = Sandbox::with(OPS).variable(VARIABLE, to);
            sandbox.run(command).exits(1).tells(&["has not finished"]);
        }
        let again = ["migrate", "--from", ".conatus", "--to", to];
        let moved = sandbox.json(&again);
        assert_eq!(moved["rows"]["own"], ROWS);
        assert_eq!(moved["already"], false);
        assert_eq!(sandbox.json(&again)["already"], true);
    }

    #[test]
    #[ignore = "it needs a PostgreSQL server"]
    fn every_feature_goes_there_and_back() {
        let url = database("SOCKET");
        let office = Office::with_work();
        migrate(&office.sandbox, ".conatus", &url).exits(0);
        let mut worker = office.sandbox.host(&["--database", &url]);
        office.works_on(&worker);
        assert_eq!(worker.process.stop(Signal::TERM), Some(0));
        migrate(&office.sandbox, &url, "back").exits(0);
        office.has_come_back();
    }
}

mod clustering {
    use super::*;
    use crate::clustering::{Rig, worker};

    fn start(office: &Office, rig: &Rig, from: &str, to: &str) -> Running {
        let listen = rig.worker(0);
        let as_worker = ["--restate-listen", &listen, "--restate-key", &rig.key];
        let command = [&["migrate", "--from", from, "--to", to], &as_worker[..]].concat();
        office.sandbox.start(&command)
    }

    fn ends(mut command: Running, status: i32) -> String {
        let ended = command.child.wait().unwrap();
        assert_eq!(ended.code(), Some(status), "{}", command.log());
        command.log()
    }

    /// Moves the office's work from `from` to Restate, uses it there, and moves it on to `to`.
    fn passes_through_restate(office: &Office, from: &str, to: &str) {
        let rig = Rig::new();
        let there = start(office, &rig, from, &rig.url());
        rig.register(Some(0));
        ends(there, 0);
        let mut worker = worker(&office.sandbox, &rig, 0).serving();
        office.works_on(&worker);
        let move_on = || start(office, &rig, &rig.url(), to);
        has(&ends(move_on(), 1), &["a worker is running"]);
        assert_eq!(worker.process.stop(Signal::TERM), Some(0));
        ends(move_on(), 0);
    }

    #[test]
    #[ignore = "it needs a Restate server"]
    fn every_feature_goes_there_and_back() {
        let office = Office::with_work();
        passes_through_restate(&office, ".conatus", "back");
        office.has_come_back();
    }

    #[test]
    #[ignore = "it needs a Restate server and a PostgreSQL server"]
    fn every_feature_goes_straight_from_one_kind_of_cluster_to_the_other() {
        let office = Office::with_work();
        let [before, after] = ["SOCKET"; 2].map(crate::on_postgres::database);
        migrate(&office.sandbox, ".conatus", &before).exits(0);
        passes_through_restate(&office, &before, &after);

        let mut worker = office
            .sandbox
            .host(&["--database", &after, "--data", "after"]);
        office.approve(&worker, "after", "web");
        assert_eq!(worker.process.stop(Signal::TERM), Some(0));
        assert_eq!(office.sandbox.read("restarts").lines().count(), 2);
        migrate(&office.sandbox, &after, "back").exits(0);
        office.has_kept_its_records(&office.sandbox.host(&["--data", "back"]));
    }
}

/// More than one page has, and one that is too long for an index.
fn odd_ids() -> impl Iterator<Item = String> {
    let short = (0..20).map(|number| format!("ö:{number}"));
    short.chain(["long".repeat(700)])
}

/// Adds logs with gaps, as retention leaves them. One has more events than a page.
#[tokio::main]
async fn add_odd_logs(sandbox: &Sandbox) {
    let store = SqliteStore::open(sandbox.path(".conatus")).unwrap();
    let id = store.logs(None, 1).await.unwrap().remove(0);
    let sample = store.events(&id, 0, 1).await.unwrap().remove(0);
    let mut batch = Batch::default();
    for (number, id) in odd_ids().enumerate() {
        for sequence in 1..=if number == 3 { 140 } else { 4 } {
            batch.append(Event::new(&*id, sequence, sample.at, sample.kind.clone()));
        }
        batch.forget(&id, 1..=1).forget(id, 3..=3);
    }
    store.commit(batch).await.unwrap();
}

#[tokio::main]
async fn odd_logs(sandbox: &Sandbox, folder: &str) -> Vec<Event> {
    let store = SqliteStore::open_read_only(sandbox.path(folder)).unwrap();
    let mut events = Vec::new();
    for id in odd_ids() {
        events.extend(store.events(&id, 0, usize::MAX).await.unwrap());
    }
    events
}

const OFFICE: &str = r#"
[models.default]
name = "scripted:replies.json"

[agents.ops]
tools = ["restart"]
on = ["alerts/*"]
memory = true
follow_ups = true

[tools.restart]
command = ["sh", "-c", "cat >> restarts; echo restarted"]
parameters = { service = "string" }
approval = { approvers = ["oncall"] }

[people.oncall]
role = "approver"

[notify.team]
command = ["sh", "-c", "test -e up && cat >> notices"]
on = ["waiting"]
"#;

/// A project with memory, follow-ups, people and notices, for a round trip from `.conatus` through a
/// cluster to the folder `back`.
struct Office {
    sandbox: Sandbox,
    token: String,
}

impl Office {
    /// It has a note, a follow-up, the id of a delivery, a token, a payload that was set aside, an
    /// approval that waits, and a notice of that which nobody has taken.
    fn with_work() -> Self {
        let sandbox = Sandbox::with(OFFICE);
        let calling = |when: &str, tool: &str, arguments: Value| {
            let call = json!({"call": tool, "arguments": arguments});
            json!({"when": when, "replies": [call, {"say": "{{result}}"}]})
        };
        let replies = json!({"scripts": [
            calling(r"restart (?<service>\w+)", "restart", json!({"service": "{{match.service}}"})),
            calling("^note (?<text>.+)", "remember", json!({"text": "{{match.text}}"})),
            calling("^recall (?<query>.+)", "recall", json!({"query": "{{match.query}}"})),
            calling("^remind", "follow_up", json!({"after": "2h", "message": "Look again."})),
            {"replies": [{"say": "Heard."}]},
        ]});
        sandbox.write("replies.json", &replies.to_string());
        let token = sandbox.run(&["token", "oncall"]).exits(0).out.trim().into();
        let office = Self { sandbox, token };
        let mut host = office.sandbox.host(&[]);
        office.say("note Pelicans eat at noon.");
        office.say("remind me");
        let padding = "line ".repeat(8000);
        host.alert("large", &json!(format!("{padding} albatross {padding}")));
        office.sandbox.reaches("large", "answered");
        host.alert("first", &json!("restart db"));
        office.sandbox.pending();
        assert_eq!(host.process.stop(Signal::TERM), Some(0));
        office.sandbox.write("up", "");
        add_odd_logs(&office.sandbox);
        office
    }

    fn say(&self, message: &str) -> String {
        self.sandbox.run(&["chat", "-m", message]).exits(0).out
    }

    /// Approves what waits as a person, and waits until `service` has been restarted.
    fn approve(&self, host: &Host, data: &str, service: &str) {
        let approvals = self.sandbox.json(&["approvals", "--data", data]);
        let path = format!("/api/approvals/{}", text(&approvals["items"][0]["id"]));
        let headers = [("authorization", &*format!("Bearer {}", self.token))];
        let (status, body) = host.post_with(&path, &headers, r#"{"decision": "approve"}"#);
        assert_eq!(status, 200, "{body}");
        eventually(|| {
            self.sandbox
                .read("restarts")
                .contains(service)
                .then_some(())
        });
    }

    /// Uses each feature on a worker whose folder is `.conatus`, and leaves another approval.
    fn works_on(&self, worker: &Host) {
        let sandbox = &self.sandbox;
        eventually(|| sandbox.read("notices").contains("restart").then_some(()));
        self.approve(worker, ".conatus", "db");
        has(&self.say("recall pelicans"), &["eat at noon"]);
        assert_eq!(sandbox.json(&["log", "--search", "albatross"])["total"], 1);
        self.say("note Herons eat at one.");
        let found = sandbox.json(&["log", "--search", "herons"]);
        assert_eq!(found["total"], 1);
        sandbox
            .run(&["erase", text(&found["items"][0]["id"])])
            .exits(0);
        assert_eq!(sandbox.json(&["notes"])["total"], 1);
        self.say("remind me again");
        sandbox.run(&["reload"]).exits(0);
        sandbox.reaches("first", "answered");
        worker.alert("second", &json!("restart web"));
        eventually(|| sandbox.read("notices").contains("web").then_some(()));
    }

    fn has_come_back(&self) {
        let host = self.sandbox.host(&["--data", "back"]);
        self.approve(&host, "back", "web");
        assert_eq!(self.sandbox.read("restarts").lines().count(), 2);
        self.has_kept_its_records(&host);
    }

    /// `host` runs on the folder `back`.
    fn has_kept_its_records(&self, host: &Host) {
        let logs = odd_logs(&self.sandbox, "back");
        assert!(logs.len() > 140 && logs == odd_logs(&self.sandbox, ".conatus"));
        let read = |command: &[&str]| self.sandbox.json(&[command, &["--data", "back"]].concat());
        assert_eq!(read(&["notes", "--search", "pelican"])["total"], 1);
        assert_eq!(read(&["log", "--search", "albatross"])["total"], 1);
        assert_eq!(read(&["log", "--search", "herons"])["total"], 0);
        assert_eq!(read(&["follow-ups"])["items"].as_array().unwrap().len(), 2);
        let repeat = json!({"topic": "alerts/firing", "id": "first", "payload": "restart db"});
        assert_eq!(host.post("/api/percepts", &repeat).1["duplicate"], true);
    }
}
