//! Reads the file of a conversation.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use conatus_core::event::Event;
use conatus_core::store::StoreError;

use super::file_error::{failed, if_present};
use super::name;

/// A stretch of this many bytes is read through, not searched.
const STRETCH: u64 = 4096;

/// Where the next event of a conversation goes.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail {
    /// The highest sequence, or 0.
    pub(super) sequence: u64,
    /// The offset after the line of that event. Beyond it are at most blank lines and a torn one.
    pub(super) end: u64,
    /// Whether that line lacks its line break.
    pub(super) open: bool,
}

pub(super) fn events(
    folder: &Path,
    id: &str,
    after: u64,
    limit: usize,
) -> Result<Vec<Event>, StoreError> {
    let Some(mut log) = Log::open(folder, id, after)? else {
        return Ok(Vec::new());
    };
    let mut events = Vec::new();
    while events.len() < limit
        && let Some(event) = log.next()?
    {
        if event.sequence > after {
            events.push(event);
        }
    }
    Ok(events)
}

/// Reads only the end of the file, however long it is.
pub(super) fn tail(folder: &Path, id: &str) -> Result<Tail, StoreError> {
    let Some(mut log) = Log::open(folder, id, u64::MAX)? else {
        return Ok(Tail::default());
    };
    while log.next()?.is_some() {}
    Ok(log.tail)
}

struct Log<'a> {
    id: &'a str,
    path: PathBuf,
    file: BufReader<File>,
    offset: u64,
    /// As far as it has been read.
    tail: Tail,
}

impl<'a> Log<'a> {
    /// Opens it at the start, or shortly before the last event whose sequence is at most
    /// `sequence`.
    fn open(folder: &Path, id: &'a str, sequence: u64) -> Result<Option<Self>, StoreError> {
        let path = folder.join(name::log(id));
        let Some(file) = if_present(File::open(&path)).map_err(failed(&path))? else {
            return Ok(None);
        };
        let length = file.metadata().map_err(failed(&path))?.len();
        let mut log = Self {
            id,
            path,
            file: BufReader::new(file),
            offset: 0,
            tail: Tail::default(),
        };

        // Steps back from the end, where most reads are, by ever longer strides, and then halves.
        let mut low = 0;
        let mut high = length;
        let mut stride = STRETCH;
        while sequence > 0 && high - low > STRETCH {
            let probe = high.saturating_sub(stride).max(low.midpoint(high));
            stride = stride.saturating_mul(2);
            log.go_to_line_after(probe)?;
            match log.next() {
                Ok(Some(event)) if event.sequence <= sequence => low = probe,
                _ => high = probe,
            }
        }
        log.go_to_line_after(low)?;
        Ok(Some(log))
    }

    fn go_to_line_after(&mut self, offset: u64) -> Result<(), StoreError> {
        self.tail = Tail::default();
        self.offset = self
            .file
            .seek(SeekFrom::Start(offset))
            .map_err(failed(&self.path))?;
        if offset > 0 {
            self.offset += self.file.skip_until(b'\n').map_err(failed(&self.path))? as u64;
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Event>, StoreError> {
        loop {
            let mut line = Vec::new();
            self.offset += self
                .file
                .read_until(b'\n', &mut line)
                .map_err(failed(&self.path))? as u64;
            let open = !line.ends_with(b"\n");
            let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            if open && is_torn(json) {
                return Ok(None);
            }
            if json.trim_ascii().is_empty() {
                continue;
            }
            let event: Event = serde_json::from_slice(json).map_err(|cause| {
                let cause = cause.to_string();
                self.damaged(
                    cause
                        .rsplit_once(" at line ")
                        .map_or(&cause, |(cause, _)| cause),
                )
            })?;
            if *event.conversation != *self.id {
                return Err(self.damaged(&format!(
                    "the event is of conversation {:?}",
                    event.conversation
                )));
            }
            if event.sequence <= self.tail.sequence {
                return Err(self.damaged(&format!("event {} is out of order", event.sequence)));
            }
            self.tail = Tail {
                sequence: event.sequence,
                end: self.offset,
                open,
            };
            return Ok(Some(event));
        }
    }

    /// Names the line that was just read. A search does not know its number, so this counts from
    /// the start.
    fn damaged(&mut self, cause: &str) -> StoreError {
        let mut line = 0;
        let mut offset = 0;
        self.file.rewind().ok();
        while offset < self.offset
            && let Ok(length @ 1..) = self.file.skip_until(b'\n')
        {
            line += 1;
            offset += length as u64;
        }
        StoreError::Invalid(format!(
            "`{}` is damaged at line {line}: {cause}",
            self.path.display()
        ))
    }
}

/// Whether these bytes are JSON that stops early. A power cut can leave zeros where the rest should
/// be.
fn is_torn(line: &[u8]) -> bool {
    let written = line.split(|byte| *byte == 0).next().unwrap_or_default();
    serde_json::from_slice::<serde_json::Value>(written).is_err_and(|cause| cause.is_eof())
}
