//! Programs as tools: JSON on standard input, the result on standard output, failure by exit
//! status.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::secrets::blot_out;
use super::{Invocation, ProcessGroup, Secret, Tool, ToolError, process, redact};
use crate::digest::digest;

/// The variables that a program gets from this process: enough to find other programs and to read
/// text.
const INHERITED: [&str; 9] = [
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "SYSTEMROOT",
    "TEMP",
];

const KEPT_OF_STDERR: usize = 8 * 1024;

/// The waits between attempts to start a program while the system has no room for it.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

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
    /// Keeps them out of other tools' results.
    held: Vec<Secret>,
    max_output: usize,
}

impl Program {
    /// The program and its arguments. A name with no `/` is looked for on `PATH`; any other starts
    /// from the folder.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let words = command.into_iter().map(Into::into).collect();
        Self {
            words,
            dir: None,
            env: Vec::new(),
            secrets: Vec::new(),
            held: Vec::new(),
            max_output: 16 << 20,
        }
    }

    /// Sets the working folder.
    pub fn dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.dir = Some(folder.into());
        self
    }

    /// Sets a variable. Otherwise the program gets only `PATH`, `HOME`, `USER`, `LANG`, `LC_ALL`,
    /// `TZ` and `TMPDIR`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets a variable whose value is removed from whatever the program prints and, as a
    /// [`Secret`], from what other tools give.
    pub fn secret(mut self, name: impl Into<OsString>, value: impl Into<String>) -> Self {
        let value = value.into();
        if !value.trim().is_empty() {
            self.secrets.push(value.trim().to_owned());
        }
        self.held.push(Secret::new(&value));
        self.env(name, value)
    }

    /// Sets how many bytes of output a call may have, 16 MiB by default. Past that the program is
    /// killed.
    pub fn max_output(mut self, bytes: usize) -> Self {
        self.max_output = bytes;
        self
    }

    /// The values given to [`secret`](Self::secret).
    pub fn secrets(&self) -> &[String] {
        &self.secrets
    }

    /// A digest of its words and variables, for [`Tool::identity`]. It leaves out the folder and the
    /// values of secrets, so that a project can move and a key can be replaced.
    pub fn identity(&self) -> String {
        let is_secret = |value: &str| self.secrets.iter().any(|secret| secret == value.trim());
        let words: Vec<_> = self
            .words
            .iter()
            .map(|word| word.to_string_lossy())
            .collect();
        let mut variables = BTreeMap::new();
        for (name, value) in &self.env {
            let value = Some(value.to_string_lossy()).filter(|value| !is_secret(value));
            variables.insert(name.to_string_lossy(), value);
        }
        digest(json!([words, variables]).to_string(), 16)
    }

    /// Starts the program in a process group of its own, with all three standard streams piped.
    pub fn spawn(&self) -> io::Result<(Child, ProcessGroup)> {
        process::spawn(self.command(&[])?).map_err(|error| self.cannot_start(&error))
    }

    /// Like [`spawn`](Self::spawn), but waits for as long as the system is out of open files,
    /// processes or memory.
    pub async fn spawn_when_possible(&self) -> io::Result<(Child, ProcessGroup)> {
        self.spawn_with(&[]).await
    }

    async fn spawn_with(&self, env: &[(&str, &str)]) -> io::Result<(Child, ProcessGroup)> {
        let mut pause = FIRST_PAUSE;
        loop {
            let shortage = match process::spawn(self.command(env)?) {
                Err(error) if process::is_shortage(&error) => error,
                started => return started.map_err(|error| self.cannot_start(&error)),
            };
            if pause == FIRST_PAUSE {
                tracing::warn!(
                    "{}; it waits until the system has room",
                    self.cannot_start(&shortage)
                );
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn folder(&self) -> &Path {
        self.dir
            .as_deref()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."))
    }

    fn command(&self, env: &[(&str, &str)]) -> io::Result<Command> {
        let (name, arguments) = self
            .words
            .split_first()
            .ok_or_else(|| io::Error::other("the command is empty"))?;
        let folder = self.folder();
        let is_path = Path::new(name).components().count() > 1;
        let mut command = Command::new(if is_path {
            std::path::absolute(folder.join(name))?
        } else {
            name.into()
        });
        command.args(arguments).current_dir(folder).env_clear();
        command.envs(
            INHERITED
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command
            .envs(self.env.iter().cloned())
            .envs(env.iter().copied());
        Ok(command)
    }

    fn cannot_start(&self, cause: &io::Error) -> io::Error {
        let name = self
            .words
            .first()
            .map(|name| name.to_string_lossy())
            .unwrap_or_default();
        io::Error::new(
            cause.kind(),
            format!(
                "cannot start `{name}` in `{}`: {cause}",
                self.folder().display()
            ),
        )
    }

    /// Starts the program for a call.
    pub(super) async fn start(&self, call: &Invocation) -> io::Result<StartedProgram> {
        let mut about = vec![
            ("CONATUS_TOOL", &*call.tool),
            ("CONATUS_AGENT", &*call.agent),
            ("CONATUS_CORRELATION_ID", &*call.correlation_id),
        ];
        if let Some(key) = &call.idempotency_key {
            about.push(("CONATUS_IDEMPOTENCY_KEY", key));
        }
        let (child, group) = self.spawn_with(&about).await?;
        Ok(StartedProgram {
            group,
            child,
            max_output: self.max_output,
        })
    }
}

/// A program that has been started for a call, and has yet to get its arguments. Dropping it kills
/// its group.
pub(super) struct StartedProgram {
    group: ProcessGroup,
    child: Child,
    max_output: usize,
}

impl StartedProgram {
    pub(super) async fn finish(
        mut self,
        tool: &Tool,
        call: Invocation,
    ) -> Result<Value, ToolError> {
        // A secret is found only if it is whole, so more is kept than will be shown.
        let kept = KEPT_OF_STDERR + tool.concealer().longest().max(KEPT_OF_STDERR);
        let exchanged = self.exchange(format!("{}\n", call.arguments), kept).await;
        let interrupted = |error: ToolError| {
            if call.effect.is_safe_to_repeat() {
                error
            } else {
                error.uncertain()
            }
        };
        let (status, stdout, stderr) = exchanged.map_err(|error| interrupted(error.into()))?;
        // What a program leaves running on purpose, such as a service that it restarted, is not
        // ours to end.
        self.group.release();
        if status.success() {
            let mut printed = String::from_utf8_lossy(&stdout).into_owned();
            // A secret that is itself JSON could not be found once it was parsed.
            let mut structured = tool.concealer().find(&printed);
            structured.retain(|secret| printed[secret.clone()].starts_with(['{', '[']));
            blot_out(&mut printed, structured);
            return Ok(parse(&printed));
        }
        let said = String::from_utf8_lossy(if stderr.trim_ascii().is_empty() {
            &stdout
        } else {
            &stderr
        });
        let said = redact::last_bytes(&said, KEPT_OF_STDERR, tool, &call.arguments);
        let said = said.trim();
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

    /// Feeds and reads the program at once, until it exits. A process that it started may hold the
    /// pipes open for ever, so after the exit only what is already in them is read. Of standard
    /// error, at least the last `kept` bytes are given.
    async fn exchange(
        &mut self,
        input: String,
        kept: usize,
    ) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let child = &mut self.child;
        let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the program has no pipes"));
        };
        // A program need not read its input, so a broken pipe is no failure.
        let mut feed = pin!(async move { stdin.write_all(input.as_bytes()).await.is_ok() });
        let mut output = Vec::new();
        let mut errors = Vec::new();
        let mut feeding = true;
        let mut has_output = true;
        let mut has_errors = true;
        let mut status = None;
        loop {
            if output.len() > self.max_output {
                return Err(io::Error::other(format!(
                    "the program printed more than {} bytes",
                    self.max_output
                )));
            }
            if let Some(status) = status {
                return Ok((status, output, errors));
            }
            if errors.len() > 2 * kept {
                errors.drain(..errors.len() - kept);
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
async fn read_rest(
    pipe: &mut (impl AsyncRead + std::os::fd::AsFd + Unpin),
    into: &mut Vec<u8>,
) -> io::Result<usize> {
    let waiting = rustix::io::ioctl_fionread(&*pipe)?;
    pipe.take(waiting).read_to_end(into).await
}

#[cfg(not(unix))]
async fn read_rest(pipe: &mut (impl AsyncRead + Unpin), into: &mut Vec<u8>) -> io::Result<usize> {
    pipe.read_to_end(into).await
}

/// JSON is the value that it spells, and anything else is text. So is a number, like `1.10`, that
/// JSON would respell.
fn parse(output: &str) -> Value {
    let text = output
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    match serde_json::from_str::<Value>(text) {
        Ok(Value::Number(number)) if number.to_string() != text.trim() => text.into(),
        Ok(value) if !is_rounded(&value) => value,
        _ => text.into(),
    }
}

/// Whether it holds a number too large to have been read exactly.
fn is_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64()
                && number
                    .as_f64()
                    .is_some_and(|float| float.abs() >= 2_f64.powi(53))
        }
        Value::Array(items) => items.iter().any(is_rounded),
        Value::Object(fields) => fields.values().any(is_rounded),
        _ => false,
    }
}

impl fmt::Debug for Program {
    /// Shows the program's name alone: arguments and variables may hold credentials.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Program")
            .field("name", &self.words.first())
            .finish_non_exhaustive()
    }
}
