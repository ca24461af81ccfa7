//! Places that events are copied to once they are stored.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Event;

/// Gets each event once it is stored, in the order of its conversation. A closure is a sink.
///
/// A sink is called on the turn's task, so it should be quick. If it fails or panics, that is
/// logged and the turn goes on. It gets the true arguments: call [`Event::redacted`] before you
/// write them anywhere.
///
/// ```
/// use conatus_core::event::Event;
/// use conatus_core::{Assistant, model::Scripted};
///
/// let assistant = Assistant::new(Scripted::new()).sink(|event: &Event| println!("{}", event.redacted()));
/// ```
pub trait Sink: Send + Sync + 'static {
    /// Takes one event.
    fn record(&self, event: &Event) -> io::Result<()>;
}

impl<F: Fn(&Event) + Send + Sync + 'static> Sink for F {
    fn record(&self, event: &Event) -> io::Result<()> {
        self(event);
        Ok(())
    }
}

/// Keeps every event, for a test to look at. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemorySink(Arc<Mutex<Vec<Event>>>);

impl MemorySink {
    /// An empty sink.
    pub fn new() -> Self {
        Self::default()
    }

    /// The events so far.
    pub fn events(&self) -> Vec<Event> {
        self.0.lock().clone()
    }
}

impl Sink for MemorySink {
    fn record(&self, event: &Event) -> io::Result<()> {
        self.0.lock().push(event.clone());
        Ok(())
    }
}

/// Writes each event as one line of JSON, redacted.
pub struct JsonLinesSink(Mutex<Box<dyn Write + Send>>);

impl JsonLinesSink {
    /// Writes to `out`.
    pub fn new(out: impl Write + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(out)))
    }

    /// Appends to a file. A new file is private to its owner.
    pub fn append(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut options = std::fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.create(true).append(true).open(path).map(Self::new)
    }
}

impl Sink for JsonLinesSink {
    fn record(&self, event: &Event) -> io::Result<()> {
        let mut line = String::new();
        // JSON escapes only the lowest control characters, and a terminal obeys some of the others.
        for character in serde_json::to_string(&event.redacted())?.chars() {
            if character.is_control() {
                line.push_str(&format!("\\u{:04x}", u32::from(character)));
            } else {
                line.push(character);
            }
        }
        line.push('\n');
        let mut out = self.0.lock();
        out.write_all(line.as_bytes())?;
        out.flush()
    }
}

/// Writes each event to standard error as one line of text, redacted.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsoleSink;

impl Sink for ConsoleSink {
    fn record(&self, event: &Event) -> io::Result<()> {
        writeln!(
            io::stderr().lock(),
            "{} {}",
            event.conversation,
            event.redacted()
        )
    }
}
