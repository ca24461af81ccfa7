//! The command at the limits of its machine: killed, short of open files, unread, and restarted
//! past a rate limit.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use serde_json::{Value, json};

use crate::mock::*;
use crate::offering_mcp::{answer, call, connect};
use crate::support::*;

/// The project `OPS`, with `script` as its tool `echo`.
fn with_echo(script: &str) -> String {
    OPS.replace("[\"cat\"]", &json!(["sh", "-c", script]).to_string())
}

/// An orphan is reaped by the first process of the machine, which in a container may never do so.
fn runs(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn pids(sandbox: &Sandbox, file: &str, count: usize) -> Vec<String> {
    eventually(|| {
        let pids: Vec<_> = sandbox
            .read(file)
            .split_whitespace()
            .map(String::from)
            .collect();
        (pids.len() == count).then_some(pids)
    })
}

#[test]
fn programs_and_servers_die_with_a_killed_host_and_what_they_left_on_purpose_does_not() {
    let stubborn = "trap '' TERM HUP; sleep 100 & echo $$ $! >>";
    let script = format!(
        "if grep -q service; then sleep 100 & echo $! > service; else {stubborn} programs; wait; fi"
    );
    let command = json!(["sh", "-c", format!("{stubborn} servers; wait")]);
    let server =
        format!("[mcp.deaf]\ncommand = {command}\nallow = [\"*\"]\nstartup_timeout = \"100s\"");

    let sandbox = Sandbox::with(&with_echo(&script));
    let mut host = sandbox.host(&[]);
    sandbox
        .run(&["chat", "-m", "echo service"])
        .tells(&["echo returns"]);
    let _chat = sandbox.start(&["chat", "-m", "echo slowly"]);
    for life in 1..=3 {
        let started = pids(&sandbox, "programs", 2 * life);
        assert!(
            started[2 * life - 2..].iter().all(|pid| runs(pid)),
            "life {life} runs the program"
        );
        host.process.stop(Signal::KILL);
        eventually(|| (!started.iter().any(|pid| runs(pid))).then_some(()));
        if life < 3 {
            host = sandbox.host(&[]);
        }
    }
    let service = pids(&sandbox, "service", 1).remove(0);
    assert!(
        runs(&service),
        "the service that a finished program left was killed"
    );
    kill_process(
        Pid::from_raw(service.parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();

    let sandbox = Sandbox::with(&format!("{OPS}{server}"));
    let mut host = sandbox.start(&["run", "--listen", "127.0.0.1:0"]);
    let started = pids(&sandbox, "servers", 2);
    host.stop(Signal::KILL);
    eventually(|| (!started.iter().any(|pid| runs(pid))).then_some(()));
}

#[test]
fn programs_wait_for_open_files_and_each_runs_once() {
    let project =
        with_echo("echo ran >> log; echo ran").replace("effect = \"pure\"", "effect = \"write\"");
    let sandbox = Sandbox::with(&project);
    let mut server = connect(&sandbox, &["--tool", "echo"]);
    let pid = Some(Pid::from_child(&server.child));
    let open = std::fs::read_dir(format!("/proc/{}/fd", server.child.id()))
        .unwrap()
        .count() as u64;
    let allow = |files| {
        prlimit(
            pid,
            Resource::Nofile,
            Rlimit {
                current: Some(files),
                ..getrlimit(Resource::Nofile)
            },
        )
    };
    allow(open).unwrap();
    for id in 1..=40 {
        call(&mut server, id, "echo", &json!({"text": "x"}));
    }
    server.logs("it waits until the system has room");
    assert_eq!(sandbox.read("log"), "", "no program can have started");
    allow(open + 30).unwrap();
    for _ in 1..=40 {
        let answer = answer(&mut server);
        assert_eq!(answer["content"][0]["text"], "ran", "{answer}");
    }
    assert_eq!(sandbox.read("log").lines().count(), 40);
}

#[test]
fn the_soft_limit_on_open_files_is_raised() {
    let sandbox = Sandbox::with(&with_echo("ulimit -n"));
    let script = r#"ulimit -S -n 100; ulimit -H -n 900; exec "$0" tools call echo '{"text": "x"}'"#;
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", script, env!("CARGO_BIN_EXE_conatus")])
        .current_dir(sandbox.path(""))
        .output();
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout), "900\n");
}

#[test]
fn a_rate_limit_holds_across_starts_and_commands() {
    let project = with_echo("echo ran >> log; cat").replace("effect = \"pure\"", "");
    let sandbox = Sandbox::with(&format!(
        "{project}[tools.echo.policies]\nrate_limit = {{ calls = 2, per = \"24h\" }}"
    ));
    let mut server = connect(&sandbox, &["--tool", "echo"]);
    call(&mut server, 1, "echo", &json!({"text": "x"}));
    assert_ne!(answer(&mut server)["isError"], true);
    for _ in 0..3 {
        let mut host = sandbox.host(&[]);
        for _ in 0..2 {
            sandbox.run(&["chat", "-m", "echo again"]);
        }
        host.process.stop(Signal::KILL);
    }
    sandbox.run(&["chat", "-m", "echo without a host"]);
    assert_eq!(sandbox.read("log").lines().count(), 2);
}

#[test]
fn a_tool_that_prints_the_hosts_secrets_shows_none_of_them() {
    let secrets = [
        ("MODEL_KEY", "sk-the-models-key-1"),
        ("SPARE_KEY", "sk-an-unused-models-key-2"),
        ("ANTHROPIC_API_KEY", "sk-ant-named-nowhere-3"),
        ("TOOL_KEY", "another-tools-secret-4"),
        ("GITHUB_HOOK", "a-webhooks-secret-5"),
        ("STANDARD_HOOK", "whsec_c3RhbmRhcmQtc2VjcmV0LTY="),
        ("SLACK_BOT", "xoxb-the-bots-token-7"),
        ("SLACK_SIGNING", "slacks-signing-secret-8"),
        ("MCP_TOKEN", "an-mcp-servers-token-9"),
    ];
    for has_host in [true, false] {
        let mock = Mock::new(&[&calls("read", &json!({})), &says("Done.")]);
        let other = Mock::new(&[&response(500, &json!({}))]).url;
        let rest = format!(
            r#"tools = ["read"]
            on = ["github/#", "standard/#", "slack/#"]
            [models.spare]
            name = "openai:m"
            base_url = "{other}"
            api_key_env = "SPARE_KEY"
            [tools.read]
            command = ["sh", "-c", "cat secrets .conatus/token"]
            sandbox = false
            [tools.other]
            command = ["true"]
            secret_env = ["TOOL_KEY"]
            [webhooks.github]
            kind = "github"
            secret_env = "GITHUB_HOOK"
            [webhooks.standard]
            kind = "standard"
            secret_env = "STANDARD_HOOK"
            [slack]
            bot_token_env = "SLACK_BOT"
            signing_secret_env = "SLACK_SIGNING"
            api_url = "{other}"
            [mcp.remote]
            url = "{other}"
            token_env = "MCP_TOKEN"
            allow = ["*"]"#
        );
        let mut sandbox = Sandbox::with(&(mock.project("api_key_env = \"MODEL_KEY\"") + &rest));
        for (name, value) in secrets {
            sandbox = sandbox.variable(name, value);
        }
        sandbox.write(
            "secrets",
            &secrets
                .map(|(name, value)| format!("{name}={value}\n"))
                .concat(),
        );
        sandbox.write(".conatus/token", "the-apis-token-10\n");
        let host = has_host.then(|| sandbox.host(&[]));
        sandbox.run(&["chat", "-m", "Read it."]).exits(0);

        let sent = mock.requests()[1].1["messages"].to_string();
        assert_eq!(
            sent.matches("[redacted]").count(),
            secrets.len() + 1,
            "with a host: {has_host}; {sent}"
        );
        let stored = sandbox.read(".conatus/conatus.db") + &sandbox.read(".conatus/conatus.db-wal");
        let log = host.map(|host| host.process.log()).unwrap_or_default();
        for secret in secrets
            .map(|(_, value)| value)
            .into_iter()
            .chain(["the-apis-token-10"])
        {
            assert!(!stored.contains(secret), "{secret} is in the database");
            assert!(!log.contains(secret), "{secret} is in the log");
        }
    }
}

/// A host whose standard error is a pipe that only the test reads. It is killed when this is
/// dropped.
struct Unread(Child);

impl Unread {
    /// Starts the host, and has it log about `kilobytes` of lines.
    fn after_logging(sandbox: &Sandbox, kilobytes: usize) -> Self {
        let mut host = Self(
            sandbox
                .command(&["run", "--listen", "127.0.0.1:0"])
                .spawn()
                .unwrap(),
        );
        BufReader::new(host.0.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        // Each turn logs 2,000 characters twice, and these take four bytes each.
        let lines = format!("{}\n", "🦀".repeat(2000)).repeat(kilobytes / 16);
        sandbox.write("input", &lines);
        let input = std::fs::File::open(sandbox.path("input")).unwrap();
        let chat = sandbox.command(&["chat"]).stdin(input).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&chat.stdout)
                .matches("Heard")
                .count(),
            kilobytes / 16,
            "turns answered"
        );
        host
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn a_host_whose_log_nobody_reads_works_on_and_stops() {
    let sandbox = Sandbox::with(OPS);
    let mut host = Unread::after_logging(&sandbox, 200);
    host.terminate();
    assert_eq!(eventually(|| host.0.try_wait().unwrap()).code(), Some(0));
}

#[test]
fn a_reader_who_comes_back_learns_what_was_dropped_and_gets_the_last_lines() {
    let sandbox = Sandbox::with(OPS);
    let mut host = Unread::after_logging(&sandbox, 2400);
    assert_eq!(problems(&sandbox.status()), ["log"]);
    let mut log = BufReader::new(host.0.stderr.take().unwrap());
    let notice = log
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .find(|line| line.contains("were dropped"))
        .unwrap();
    has(
        &notice,
        &["standard error was not being read", "dropped=", "since="],
    );
    host.terminate();
    has(
        &std::io::read_to_string(log).unwrap(),
        &["Stopping", "Stopped."],
    );
}

#[test]
fn a_host_whose_output_is_full_from_the_start_works_and_stops() {
    let sandbox = Sandbox::with(OPS);
    let (_unread, mut output) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&output, true).unwrap();
    while output.write(&[0; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&output, false).unwrap();
    let mut host = Unread(
        sandbox
            .command(&["run", "--listen", "127.0.0.1:0"])
            .stdout(output)
            .spawn()
            .unwrap(),
    );
    eventually(|| sandbox.path(".conatus/host.json").exists().then_some(()));
    has(
        &sandbox.run(&["chat", "-m", "Hi"]).exits(0).out,
        &["Heard: Hi"],
    );
    host.terminate();
    assert_eq!(eventually(|| host.0.try_wait().unwrap()).code(), Some(0));
}

#[test]
fn a_host_whose_folder_is_deleted_acknowledges_nothing() {
    let sandbox = Sandbox::with(OPS);
    let host = sandbox.host(&[]);
    let post = || -> (u16, Value) {
        host.post(
            "/api/percepts",
            &json!({"topic": "alerts/firing", "payload": 1}),
        )
    };
    assert_eq!(post().0, 202);
    // A reader of the host may make a file there meanwhile.
    eventually(|| std::fs::remove_dir_all(sandbox.path(".conatus")).ok());
    let (status, body) = post();
    assert_eq!(status, 503, "{body}");
    host.process.logs("was deleted or moved");
}
