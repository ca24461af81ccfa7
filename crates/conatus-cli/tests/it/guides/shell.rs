//! The reader's terminal. Commands run in `sh`, and keep its folder and variables.
//!
//! A command must succeed, unless its comment says otherwise, as `# Exits with status 1.` does.
//! `conatus run` goes to the background, on a free port that stands for the one on the page, and
//! `kill %1` or `kill -9 %1` ends the first that was started. While a host runs, a command that
//! only reads is repeated until it prints what the page shows.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Result, curl, project, shown};

const PATIENCE: Duration = Duration::from_secs(30);
const DEFAULT_ADDRESS: &str = "127.0.0.1:6060";
const DATABASE_VARIABLE: &str = "CONATUS_DATABASE_URL";

pub(super) struct Shell {
    /// What `export CONATUS_DATABASE_URL=…` sets, in place of the page's URL.
    pub(super) database: Option<String>,
    hosts: Vec<Host>,
    /// Each id that the page has shown, with the real one.
    ids: Vec<(String, String)>,
    /// Holds the reader's folder, `work`, and beside it what the shell keeps between commands.
    home: TempDir,
}

struct Host {
    process: Child,
    shown_address: String,
    address: String,
}

impl Drop for Host {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Shell {
    pub(super) fn new() -> Result<Self> {
        let home = tempfile::tempdir()?;
        let path = |name| home.path().join(name);
        fs::create_dir(path("work"))?;
        fs::create_dir(path("bin"))?;
        let program = std::env::var_os("TEST_CONATUS");
        let program = program.unwrap_or(env!("CARGO_BIN_EXE_conatus").into());
        std::os::unix::fs::symlink(program, path("bin/conatus"))?;
        fs::write(path("folder"), path("work").display().to_string())?;
        fs::write(path("variables"), "export PATH=\"$HOME/bin:$PATH\"")?;
        Ok(Self {
            database: None,
            hosts: Vec::new(),
            ids: Vec::new(),
            home,
        })
    }

    /// Where `name` is, seen from the current folder.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        let folder = fs::read_to_string(self.home.path().join("folder")).unwrap();
        PathBuf::from(folder.trim_end()).join(name)
    }

    pub(super) fn write(&self, name: &str, text: &str) -> Result {
        let path = self.path(name);
        fs::create_dir_all(path.parent().ok_or("a file needs a name")?)?;
        Ok(fs::write(path, text)?)
    }

    pub(super) fn serves(&self, url: &str) -> bool {
        (self.hosts.iter()).any(|host| url.starts_with(&format!("http://{}/", host.address)))
    }

    /// Whether `.env` or an exported variable has a URL, other than that of the test's database.
    pub(super) fn has_url_in_variable(&self) -> bool {
        let is_tests = |line: &str| self.database.as_ref().is_some_and(|url| line.contains(url));
        [self.path(".env"), self.home.path().join("variables")]
            .iter()
            .filter_map(|file| fs::read_to_string(file).ok())
            .any(|text| (text.lines()).any(|line| line.contains("://") && !is_tests(line)))
    }

    fn sh(&self, script: &str) -> Command {
        let mut sh = Command::new("sh");
        sh.args(["-c", &format!("exec 2>&1; . ~/variables; {script}")])
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.home.path())
            .env("USER", "oncall");
        sh
    }

    /// The exit status and the output of a command.
    pub(super) fn run(&self, command: &str) -> Result<(i32, String)> {
        let script = format!(
            "curl() {{ printf '%s\\0' \"$@\"; }}
            trap 'export -p > ~/variables; pwd > ~/folder' EXIT
            set -a
            {command}"
        );
        let output = self.sh(&script).output()?;
        let printed = String::from_utf8(output.stdout)?;
        if command.starts_with("curl ") {
            return curl::send(self, &printed);
        }
        Ok((output.status.code().unwrap_or(-1), printed))
    }

    /// Runs a line of a page, and sees that it prints `output`.
    pub(super) fn enter(&mut self, line: &str, output: &str) -> Result {
        let (command, comment) = line.split_once("  # ").unwrap_or((line, ""));
        let command = command.trim_end();
        project::stays_here(self, command)?;
        if command.starts_with("conatus run") {
            return self.start(command, output);
        }
        if let Some((signal, job)) = command.split_once(" %")
            && signal.starts_with("kill")
        {
            return self.kill(signal, job.parse()?);
        }
        let expected = match comment.split_once("status ") {
            Some((_, rest)) => rest.trim_end_matches('.').parse().unwrap_or(0),
            None => 0,
        };
        let real = self.real(command);
        let repeats = !self.hosts.is_empty() && only_reads(command);
        let ids = until_ok(repeats, || {
            let (status, printed) = self.run(&real)?;
            if status != expected {
                return Err(format!("`{command}` ended with status {status}:\n{printed}").into());
            }
            self.compare(command, output, printed)
        })?;
        self.ids.extend(ids);
        Ok(())
    }

    /// A command with the real ids, addresses and database in place of the page's.
    fn real(&self, command: &str) -> String {
        if command.starts_with(&format!("export {DATABASE_VARIABLE}=")) {
            let url = self.database.as_deref().unwrap_or_default();
            return format!("export {DATABASE_VARIABLE}='{url}'");
        }
        let mut command = command.to_owned();
        for (shown, real) in self.ids.iter().rev() {
            command = command.replace(shown, real);
        }
        for host in self.hosts.iter().rev() {
            command = command.replace(&host.shown_address, &host.address);
        }
        command
    }

    fn compare(
        &self,
        command: &str,
        output: &str,
        mut printed: String,
    ) -> Result<Vec<(String, String)>> {
        for host in &self.hosts {
            printed = printed.replace(&host.address, &host.shown_address);
        }
        shown::find(output, &printed)
            .ok_or_else(|| format!("`{command}` printed\n{printed}\nand not{output}").into())
    }

    fn start(&mut self, command: &str, output: &str) -> Result {
        let command = command.trim_end_matches([' ', '&']);
        let mut words = command.split(' ').skip_while(|word| *word != "--listen");
        let shown_address = words.nth(1).unwrap_or(DEFAULT_ADDRESS);
        let rest = command.replace(&format!("--listen {shown_address}"), "");
        let log = self.home.path().join(format!("log-{}", self.hosts.len()));
        let mut process = self.sh(&format!("exec {rest} --listen 127.0.0.1:0"));
        let mut host = Host {
            process: process.stdout(File::create(&log)?).spawn()?,
            shown_address: shown_address.into(),
            address: String::new(),
        };
        host.address = until_ok(true, || {
            let printed = fs::read_to_string(&log)?;
            let address = (printed.split_once("Dashboard: http://"))
                .and_then(|(_, rest)| rest.split_once('/'))
                .ok_or_else(|| format!("`{command}` did not start:\n{printed}"))?;
            Ok(address.0.into())
        })?;
        self.hosts.push(host);
        let ids = until_ok(true, || {
            self.compare(command, output, fs::read_to_string(&log)?)
        })?;
        self.ids.extend(ids);
        Ok(())
    }

    fn kill(&mut self, kill: &str, job: usize) -> Result {
        let signal = match kill {
            "kill" => Signal::TERM,
            "kill -9" => Signal::KILL,
            _ => return Err(format!("`{kill}` is neither `kill` nor `kill -9`").into()),
        };
        let host = (self.hosts.get_mut(job.wrapping_sub(1))).ok_or("there is no such job")?;
        if host.process.try_wait()?.is_some() {
            return Err("that job has ended already".into());
        }
        kill_process(Pid::from_child(&host.process), signal)?;
        host.process.wait()?;
        // A shell uses the numbers of its last jobs again once they have ended.
        while let Some(host) = self.hosts.last_mut()
            && host.process.try_wait()?.is_some()
        {
            self.hosts.pop();
        }
        Ok(())
    }
}

fn only_reads(command: &str) -> bool {
    const READERS: &str = "status log usage approvals notes follow-ups dead-letters";
    const CHANGES: &str = "approve deny answer add correct delete cancel retry discard";
    let among = |list: &str, word: &str| list.split(' ').any(|item| item == word);
    match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["conatus", name] => among(READERS, name),
        ["conatus", name, action, ..] => among(READERS, name) && !among(CHANGES, action),
        ["curl", ref words @ ..] => {
            !(words.iter()).any(|word| among("-X -d --data --data-binary --json", word))
        }
        [program, ..] => among("cat grep tail wc", program),
        [] => false,
    }
}

/// Tries once or, if it `repeats`, until another process has had time to bring it about.
fn until_ok<T>(repeats: bool, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        let result = attempt();
        if result.is_ok() || !repeats || began.elapsed() > PATIENCE {
            return result;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}
