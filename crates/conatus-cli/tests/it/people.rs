//! `[people]`: their tokens, and whose name a decision from the command bears.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const PEOPLE: &str = r#"
[people.oncall]
role = "approver"
[people.backup]
role = "Approver"
[people.support]
role = "viewer"
token_env = "SUPPORT_TOKEN"
"#;

fn project() -> String {
    let rule = "approval = { approvers = [\"oncall\"] }";
    OPS.replace("effect = \"external\"", rule) + PEOPLE
}

fn team() -> Sandbox {
    Sandbox::with(&project()).variable("SUPPORT_TOKEN", "the-token-of-support")
}

fn make_token(sandbox: &Sandbox, name: &str) -> String {
    sandbox.run(&["token", name]).exits(0).out.trim().into()
}

/// Whether the host takes the token for anybody's.
fn works(host: &Host, token: &str) -> bool {
    let headers = [("authorization", &*format!("Bearer {token}"))];
    host.post_with("/api/percepts", &headers, "{}").0 != 401
}

#[test]
fn a_decision_needs_the_approvers_token_with_and_without_a_host() {
    for has_host in [false, true] {
        let mut sandbox = team();
        let _host = has_host.then(|| sandbox.host(&[]));
        let [oncall, backup] = ["oncall", "backup"].map(|name| make_token(&sandbox, name));
        sandbox.run(&["chat", "-m", "restart web"]).exits(0);
        let id = sandbox.pending()["id"].take();
        let approve = ["approvals", "approve", text(&id)];
        let claiming = [&approve[..], &["--by", "oncall"]].concat();
        // The user's name at this terminal is `oncall` too.
        sandbox
            .run(&approve)
            .exits(1)
            .tells(&["the token of oncall", "`api` is not among the approvers"]);
        sandbox
            .run(&claiming)
            .exits(1)
            .tells(&["set CONATUS_TOKEN"]);
        for (token, refusal) in [
            (&*backup, "`backup` is not among the approvers"),
            ("the-token-of-support", "is a viewer"),
        ] {
            sandbox = sandbox.variable("CONATUS_TOKEN", token);
            sandbox.run(&approve).exits(1).tells(&[refusal]);
            sandbox.run(&claiming).exits(1);
        }
        assert_eq!(sandbox.read("restarts"), "");
        sandbox = sandbox.variable("CONATUS_TOKEN", &oncall);
        sandbox.run(&approve).exits(0);
        eventually(|| Some(()).filter(|()| !sandbox.read("restarts").is_empty()));
    }
}

#[test]
fn an_unknown_or_revoked_token_decides_nothing_with_and_without_a_host() {
    for has_host in [false, true] {
        let mut sandbox = Sandbox::with(&format!("{OPS}{PEOPLE}"))
            .variable("SUPPORT_TOKEN", "the-token-of-support");
        let _host = has_host.then(|| sandbox.host(&[]));
        let revoked = make_token(&sandbox, "oncall");
        sandbox.run(&["token", "oncall", "--revoke"]).exits(0);
        sandbox.run(&["chat", "-m", "restart web"]).exits(0);
        let id = sandbox.pending()["id"].take();
        for token in ["a-token-of-nobody", &revoked] {
            sandbox = sandbox.variable("CONATUS_TOKEN", token);
            for verdict in ["approve", "deny"] {
                let ran = sandbox.run(&["approvals", verdict, text(&id)]);
                ran.exits(1).tells(&["token"]);
            }
        }
        assert_eq!(sandbox.pending()["id"], id);
    }
}

#[test]
fn without_a_host_the_servers_own_token_decides_and_without_people_any_does() {
    for (people, file, written, by) in [
        (PEOPLE, ".conatus/token", "the-given-token\n", "by api"),
        (PEOPLE, ".env", "CONATUS_TOKEN=the-given-token", "by api"),
        ("", ".conatus/token", "another-token\n", "by oncall"),
    ] {
        let sandbox = Sandbox::with(&format!("{OPS}{people}"))
            .variable("SUPPORT_TOKEN", "the-token-of-support")
            .variable("CONATUS_TOKEN", "the-given-token");
        sandbox.run(&["chat", "-m", "restart web"]).exits(0);
        sandbox.write(file, written);
        let id = sandbox.pending()["id"].take();
        let ran = sandbox.run(&["approvals", "approve", text(&id)]);
        ran.exits(0).tells(&[by]);
    }
}

#[test]
fn a_token_lasts_until_it_is_revoked_or_its_person_leaves() {
    let sandbox = team();
    let [oncall, backup] = ["oncall", "backup"].map(|name| make_token(&sandbox, name));
    sandbox
        .run(&["token", "nobody"])
        .exits(2)
        .tells(&["[people.nobody]"]);
    let mut host = sandbox.host(&[]);
    assert!(works(&host, &oncall) && works(&host, &backup));
    assert_eq!(
        sandbox.json(&["token", "oncall", "--revoke"]),
        json!({"revoked": 1})
    );
    assert!(!works(&host, &oncall) && works(&host, &backup));
    host.process.stop(Signal::TERM);
    for file in std::fs::read_dir(sandbox.path(".conatus")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(&backup));
    }

    sandbox.write(
        "conatus.toml",
        &project().replace("people.backup", "people.other"),
    );
    sandbox.host(&[]).process.stop(Signal::TERM);
    sandbox.write("conatus.toml", &project());
    assert!(!works(&sandbox.host(&[]), &backup));
}

#[test]
fn mistakes_among_the_people_are_named() {
    for (from, to, status, told) in [
        ("role = \"viewer\"", "", 2, "a `role`"),
        ("\"viewer\"", "\"owner\"", 2, "approver"),
        ("people.backup", "people.OnCall", 2, "the same name"),
        ("[\"oncall\"]", "[\"oncal\"]", 0, "not one of the [people]"),
        ("[\"oncall\"]", "[\"support\"]", 0, "is a viewer"),
    ] {
        let sandbox = team();
        sandbox.write("conatus.toml", &project().replace(from, to));
        let ran = sandbox.run(&["check"]).exits(status);
        has(&(ran.out + &ran.err), &[told]);
    }
    let unset = Sandbox::with(&project());
    unset
        .run(&["run", "--listen", "127.0.0.1:0"])
        .exits(2)
        .tells(&["SUPPORT_TOKEN"]);
}
