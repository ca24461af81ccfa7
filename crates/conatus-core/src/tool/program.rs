//! Programs as tools: JSON on standard input, the result on standard output, failure by exit status.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::{fmt, io};

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::{Invocation, ToolError, redact};

/// The variables that a program gets from this process: enough to find other programs and to read text.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "SYSTEMROOT", "TEMP"];

const KEPT_OF_STDERR: usize = 8 * 1024;

/// The exit status by which a program says that trying again may work: `EX_TEMPFAIL`.
const TEMPORARY_FAILURE: i32 = 75;

/// A program to start: its words, its folder and its environment. No shell reads the words.
///
/// ```
/// use conatus_core::tool::{Program, Tool};
///
/// let program = Program::new(["./restart.sh", "--gently"]).dir("ops").env("REGION", "eu");
/// let schema = serde_json::json!({"type": "object", "properties": {"service": {"type": "string"}}});
/// assert!(Tool::program("restart", "Restart a service.", schema, program).check().is_ok());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Program {
    words: Vec<OsString>,
    dir: Option<PathBuf>,
    env: Vec<(OsString, OsString)>,
    secrets: Vec<String>,
    max_output: usize,
}

impl Program {
    /// The program and its arguments. A name with no `/` is looked for on `PATH`; any other starts from the folder.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let words = command.into_iter().map(Into::into).collect();
        Self { words, dir: None, env: Vec::new(), secrets: Vec::new(), max_output: 16 << 20 }
    }

    /// Sets the working folder.
    pub fn dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.dir = Some(folder.into());
        self
    }

    /// Sets a variable. Otherwise the program gets only `PATH`, `HOME`, `USER`, `LANG`, `LC_ALL`, `TZ` and `TMPDIR`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets a variable whose value is removed from whatever the program prints.
    pub fn secret(mut self, name: impl Into<OsString>, value: impl Into<String>) -> Self {
        let value = value.into();
        self.secrets.extend(Some(value.trim().to_owned()).filter(|secret| !secret.is_empty()));
        self.env(name, value)
    }

    /// Sets how many bytes of output a call may have, 16 MiB by default. Past that the program is killed.
    pub fn max_output(mut self, bytes: usize) -> Self {
        self.max_output = bytes;
        self
    }

    /// The values given to [`secret`](Self::secret).
    pub fn secrets(&self) -> &[String] {
        &self.secrets
    }

    /// Starts the program in a process group of its own, with all three standard streams piped.
    pub fn spawn(&self) -> io::Result<(Child, ProcessGroup)> {
        self.spawn_with([])
    }

    fn spawn_with<'a>(&self, env: impl IntoIterator<Item = (&'a str, &'a str)>) -> io::Result<(Child, ProcessGroup)> {
        let (name, arguments) = self.words.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
        let folder = self.dir.as_deref().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let is_path = Path::new(name).components().count() > 1;
        let mut command = Command::new(if is_path { std::path::absolute(folder.join(name))? } else { name.into() });
        command.args(arguments).current_dir(folder).env_clear();
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(self.env.iter().cloned()).envs(env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        #[cfg(unix)]
        command.process_group(0);
        let child = command.spawn().map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot start `{}` in `{}`: {error}", name.display(), folder.display()),
            )
        })?;
        let group = ProcessGroup(child.id());
        Ok((child, group))
    }

    pub(super) async fn run(self: Arc<Self>, call: Invocation) -> Result<Value, ToolError> {
        let about = [
            ("CONATUS_TOOL", Some(&*call.tool)),
            ("CONATUS_AGENT", Some(&*call.agent)),
            ("CONATUS_CORRELATION_ID", Some(&*call.correlation_id)),
            ("CONATUS_IDEMPOTENCY_KEY", call.idempotency_key.as_deref()),
        ];
        let (mut child, mut group) =
            self.spawn_with(about.into_iter().filter_map(|(name, value)| Some((name, value?))))?;
        let exchanged = self.exchange(&mut child, format!("{}\n", call.arguments)).await;
        let interrupted = |error: ToolError| if call.effect.is_safe_to_repeat() { error } else { error.uncertain() };
        let (status, stdout, stderr) = exchanged.map_err(|error| interrupted(error.into()))?;
        // What a program leaves running on purpose, such as a service that it restarted, is not ours to end.
        group.0 = None;
        if status.success() {
            let mut printed = String::from_utf8_lossy(&stdout).into_owned();
            // A secret that is itself JSON could not be found once it was parsed.
            let structured: Vec<_> =
                self.secrets.iter().filter(|secret| secret.starts_with(['{', '['])).cloned().collect();
            redact::conceal_in(&mut printed, &structured);
            return Ok(parse(&printed));
        }
        let mut said =
            String::from_utf8_lossy(if stderr.trim_ascii().is_empty() { &stdout } else { &stderr }).into_owned();
        redact::conceal_in(&mut said, &self.secrets);
        let said = said[said.ceil_char_boundary(said.len().saturating_sub(KEPT_OF_STDERR))..].trim();
        let error = ToolError::failed(format!(
            "the program failed ({status}){}{said}",
            if said.is_empty() { "" } else { ": " }
        ));
        Err(match status.code() {
            Some(TEMPORARY_FAILURE) => error.detail("exit_code", TEMPORARY_FAILURE).retryable(),
            Some(code) => error.detail("exit_code", code),
            None => interrupted(error),
        })
    }

    /// Feeds and reads the program at once, until it exits. A process that it started may hold the pipes open for
    /// ever, so after the exit only what is already in them is read.
    async fn exchange(&self, child: &mut Child, input: String) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the program has no pipes"));
        };
        // A program need not read its input, so a broken pipe is no failure.
        let mut feed = pin!(async move { stdin.write_all(input.as_bytes()).await.is_ok() });
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let (mut feeding, mut has_output, mut has_errors) = (true, true, true);
        let mut status = None;
        loop {
            if output.len() > self.max_output {
                return Err(io::Error::other(format!("the program printed more than {} bytes", self.max_output)));
            }
            if let Some(status) = status {
                return Ok((status, output, errors));
            }
            if errors.len() > 4 * KEPT_OF_STDERR {
                errors.drain(..errors.len() - 2 * KEPT_OF_STDERR);
            }
            tokio::select! {
                _ = &mut feed, if feeding => feeding = false,
                read = stdout.read_buf(&mut output), if has_output => has_output = read? > 0,
                read = stderr.read_buf(&mut errors), if has_errors => has_errors = read? > 0,
                exited = child.wait() => {
                    status = Some(exited?);
                    read_rest(&mut stdout, &mut output).await?;
                    read_rest(&mut stderr, &mut errors).await?;
                }
            }
        }
    }
}

#[cfg(unix)]
async fn read_rest(pipe: &mut (impl AsyncRead + std::os::fd::AsFd + Unpin), into: &mut Vec<u8>) -> io::Result<usize> {
    let waiting = rustix::io::ioctl_fionread(&*pipe)?;
    pipe.take(waiting).read_to_end(into).await
}

#[cfg(not(unix))]
async fn read_rest(pipe: &mut (impl AsyncRead + Unpin), into: &mut Vec<u8>) -> io::Result<usize> {
    pipe.read_to_end(into).await
}

/// JSON is the value that it spells, and anything else is text. So is a number, like `1.10`, that JSON would respell.
fn parse(output: &str) -> Value {
    let text = output.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    match serde_json::from_str::<Value>(text) {
        Ok(Value::Number(number)) if number.to_string() != text.trim() => text.into(),
        Ok(value) if !is_rounded(&value) => value,
        _ => text.into(),
    }
}

/// Whether it holds a number too large to have been read exactly.
fn is_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= 2_f64.powi(53)),
        Value::Array(items) => items.iter().any(is_rounded),
        Value::Object(fields) => fields.values().any(is_rounded),
        _ => false,
    }
}

impl fmt::Debug for Program {
    /// Shows the program's name alone: arguments and variables may hold credentials.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Program").field("name", &self.words.first()).finish_non_exhaustive()
    }
}

/// A started [`Program`] and every process that it starts. Dropping this kills them all, on Unix.
#[derive(Debug)]
pub struct ProcessGroup(Option<u32>);

impl ProcessGroup {
    /// Asks the processes to end, with `SIGTERM`.
    pub fn terminate(&self) {
        #[cfg(unix)]
        self.signal(rustix::process::Signal::TERM);
    }

    /// Ends the processes, with `SIGKILL`.
    pub fn kill(&self) {
        #[cfg(unix)]
        self.signal(rustix::process::Signal::KILL);
    }

    /// Whether they have all ended and been reaped.
    pub fn is_empty(&self) -> bool {
        #[cfg(unix)]
        return self.leader().is_none_or(|leader| rustix::process::test_kill_process_group(leader).is_err());
        #[cfg(not(unix))]
        true
    }

    #[cfg(unix)]
    fn leader(&self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(self.0?.try_into().ok()?)
    }

    #[cfg(unix)]
    fn signal(&self, signal: rustix::process::Signal) {
        // This fails only if they have all gone.
        let _ = self.leader().map(|leader| rustix::process::kill_process_group(leader, signal));
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}
