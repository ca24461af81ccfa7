//! A Restate server and a balancer of a test's own, through `scripts/cluster-rig`.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

pub(crate) struct Rig {
    folder: tempfile::TempDir,
    port: u16,
    /// The public key with which Restate signs its calls.
    pub(crate) key: String,
}

impl Rig {
    pub(crate) fn new() -> Self {
        static PORT: AtomicU16 = AtomicU16::new(20_000);
        let mut rig = Self {
            folder: tempfile::tempdir().unwrap(),
            port: PORT.fetch_add(20, Relaxed),
            key: String::new(),
        };
        rig.key = rig.up();
        rig
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port + 3)
    }

    /// Where a worker is to listen. The balancer has the numbers 0 and 1.
    pub(crate) fn worker(&self, number: u16) -> String {
        format!(
            "127.0.0.1:{}",
            self.port + if number < 2 { 1 + number } else { 2 + number }
        )
    }

    /// Starts again what has been killed.
    pub(crate) fn up(&self) -> String {
        self.run("up", &self.port.to_string(), "")
    }

    /// Makes the balancer the latest deployment, or else one worker.
    pub(crate) fn register(&self, worker: Option<u16>) {
        self.run(
            "register",
            &self.port.to_string(),
            &worker
                .map(|number| self.worker(number)[10..].to_owned())
                .unwrap_or_default(),
        );
    }

    pub(crate) fn kill(&self) {
        self.run("kill", "", "");
    }

    fn run(&self, action: &str, argument: &str, to: &str) -> String {
        let mut command = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../scripts/cluster-rig"
        ));
        let output = command
            .arg(action)
            .arg(self.folder.path())
            .arg(argument)
            .env("TO", to)
            .env(
                "RESTATE_WORKER__INVOKER__CONCURRENT_INVOCATIONS_LIMIT",
                "60",
            )
            .stderr(Stdio::inherit())
            .output();
        let output = output.unwrap();
        assert!(output.status.success(), "the rig could not do `{action}`");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.kill();
    }
}
