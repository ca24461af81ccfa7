//! All that the command writes. Whatever comes from a model, a tool or a file leaves as inert text.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::outlet::{ERRORS, OUTPUT};

const ERASE_LINE: &str = "\r\x1b[2K";

/// Whether the cursor is amid a reply's text, or on a [`status`]. A note from any thread starts on
/// a clean line.
static IS_MID_REPLY: AtomicBool = AtomicBool::new(false);
static HAS_STATUS: AtomicBool = AtomicBool::new(false);

/// Escapes what could steer a terminal or turn a line around. JSON keeps its meaning, since the
/// escapes are its own.
pub(crate) fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for character in text.chars().filter(|character| *character != '\r') {
        let steers = character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if steers && !matches!(character, '\n' | '\t') {
            write!(cleaned, "\\u{:04x}", u32::from(character)).ok();
        } else {
            cleaned.push(character);
        }
    }
    cleaned
}

/// At most `most` characters of `text`, on one line.
pub(crate) fn one_line(text: &str, most: usize) -> String {
    let text = text.trim();
    let (kept, mark) = text
        .char_indices()
        .nth(most)
        .map_or((text, ""), |(end, _)| (&text[..end], "…"));
    format!("{}{mark}", kept.replace('\n', "\\n"))
}

/// Writes to standard output. A reader that has gone away ends the command quietly.
pub(crate) fn write(text: &str) -> Result {
    if OUTPUT.is_open() {
        OUTPUT.send(&clean(text));
        return Ok(());
    }
    let mut out = io::stdout().lock();
    out.write_all(clean(text).as_bytes())
        .and_then(|()| out.flush())
        .map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::Exit(0),
            _ => Failure::failed(format!("cannot write to standard output: {error}")),
        })
}

pub(crate) fn print(line: impl Display) -> Result {
    write(&format!("{line}\n"))
}

/// Prints one JSON value: indented for a person, on one line for a program.
pub(crate) fn print_json(value: &impl Serialize) -> Result {
    print(if io::stdout().is_terminal() {
        serde_json::to_string_pretty(value)?
    } else {
        serde_json::to_string(value)?
    })
}

/// Prints rows under a heading, in columns.
pub(crate) fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result {
    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or_default()
    };
    let widths: [usize; N] = std::array::from_fn(|column| {
        if column + 1 < N {
            width(column).min(200)
        } else {
            0
        }
    });
    for row in &rows {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        print(cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// Writes a line to standard error.
pub(crate) fn note(line: impl Display) {
    end_line();
    write_error(&clean(&format!("{line}\n")));
}

/// Does `work`, and says what it is if it does not end at once.
pub(crate) async fn announcing<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = tokio::time::timeout(std::time::Duration::from_millis(500), &mut work).await {
        return done;
    }
    note(what);
    work.await
}

/// Like [`note`], and faint on a terminal.
pub(crate) fn aside(line: impl Display) {
    if is_rich() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
        end_line();
        write_error(&format!("\x1b[2m{}\x1b[0m\n", clean(&line.to_string())));
    } else {
        note(line);
    }
}

/// Shows a line that the next output replaces, where the terminal allows it and no reply is being
/// typed.
pub(crate) fn status(line: &str) {
    if is_rich() && !IS_MID_REPLY.load(Relaxed) {
        write_error(&format!("{ERASE_LINE}{}", clean(line)));
        HAS_STATUS.store(true, Relaxed);
    }
}

pub(crate) fn clear_status() {
    if HAS_STATUS.swap(false, Relaxed) {
        write_error(ERASE_LINE);
    }
}

fn end_line() {
    clear_status();
    if IS_MID_REPLY.swap(false, Relaxed) {
        write("\n").ok();
    }
}

/// Whether standard error is a terminal that can redraw a line.
pub(crate) fn is_rich() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

fn write_error(text: &str) {
    if ERRORS.is_open() {
        ERRORS.send(text);
    } else {
        io::stderr().lock().write_all(text.as_bytes()).ok();
    }
}

/// `1 turn`, `2 turns`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A moment in the reader's time zone.
pub(crate) fn local_time(at: jiff::Timestamp) -> String {
    at.to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%F %T")
        .to_string()
}

/// A reply's text as it arrives. Only a terminal gets it early: a pipe could not take a discarded
/// part back.
pub(crate) struct Typing {
    is_live: bool,
    shown: String,
}

impl Typing {
    pub(crate) fn new(wanted: bool) -> Self {
        Self {
            is_live: wanted && io::stdout().is_terminal(),
            shown: String::new(),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_live
    }

    pub(crate) fn add(&mut self, text: &str) {
        if self.is_live && !text.is_empty() {
            clear_status();
            write(text).ok();
            IS_MID_REPLY.store(!text.ends_with('\n'), Relaxed);
            self.shown += text;
        }
    }

    /// Ends the reply's last line, and gives what was shown of it.
    pub(crate) fn end(&mut self) -> String {
        end_line();
        std::mem::take(&mut self.shown)
    }

    pub(crate) fn discard(&mut self) {
        let above = if self.end().is_empty() {
            "what had come"
        } else {
            "the text above"
        };
        aside(format!(
            "The reply broke off, so {above} is discarded and the model is asked again."
        ));
    }
}

/// A path as one word of a shell's command.
pub(crate) fn quoted(path: &std::path::Path) -> String {
    let text = path.display().to_string();
    let is_plain = text
        .chars()
        .all(|letter| letter.is_alphanumeric() || "/._-:".contains(letter));
    if is_plain {
        text
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}
