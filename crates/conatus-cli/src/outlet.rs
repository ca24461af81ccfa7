//! Standard output and standard error behind queues, so that a reader who stops reading cannot stop
//! a host.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

/// The bytes that may wait for one stream's reader.
const CAPACITY: usize = 2 << 20;

/// A pipe takes this much at once, so a slow reader shows progress even within a long line.
const CHUNK: usize = 4096;

/// How long the writer lets lines gather once it has caught up. A busy host then pays for one write
/// and one wake in this time, and not for one of each a line.
const GATHERING: Duration = Duration::from_millis(1);

/// At the end, a reader who takes nothing for this long is given up on. So is any reader after the
/// longer time.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_FLUSH: Duration = Duration::from_secs(15);

/// How long a line of standard output waits for the log lines before it, which keeps their order on
/// a terminal.
const ORDERING: Duration = Duration::from_millis(200);

/// How long a dropped line counts as recent.
const RECENT: Duration = Duration::from_mins(5);

pub(crate) static OUTPUT: Outlet = Outlet::new();
pub(crate) static ERRORS: Outlet = Outlet::new();

/// Log lines that were lost because nobody read standard error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dropped {
    pub(crate) lines: u64,
    /// When the first of them was.
    pub(crate) since: Timestamp,
    /// When the first was that followed a calm of [`RECENT`].
    pub(crate) lately_since: Timestamp,
    last: Instant,
}

impl Dropped {
    /// The count after one more line.
    fn after(earlier: Option<Self>) -> Self {
        let now = Timestamp::now();
        Self {
            lines: earlier.map_or(0, |earlier| earlier.lines) + 1,
            since: earlier.map_or(now, |earlier| earlier.since),
            lately_since: earlier
                .filter(Self::is_recent)
                .map_or(now, |earlier| earlier.lately_since),
            last: Instant::now(),
        }
    }

    pub(crate) fn is_recent(&self) -> bool {
        self.last.elapsed() < RECENT
    }
}

/// One stream's queue.
pub(crate) struct Outlet {
    is_open: AtomicBool,
    state: Mutex<State>,
    queued: Condvar,
    written: Condvar,
}

struct State {
    /// A line stays here until all of it is written.
    lines: VecDeque<Box<str>>,
    bytes: usize,
    dropped: Option<Dropped>,
    /// The lines that were dropped since the reader was last told.
    untold: u64,
    /// Whether the reader is being told, which may queue a line.
    is_telling: bool,
}

/// From now on, both streams are written by threads of their own. `tell` is given the number of
/// lines of standard error that were dropped, once there is room to say so.
pub(crate) fn open(tell: fn(u64)) -> io::Result<()> {
    ERRORS.start(
        "conatus-stderr",
        |chunk| io::stderr().write_all(chunk),
        tell,
    )?;
    let print = |chunk: &[u8]| {
        ERRORS.flush(ORDERING, ORDERING);
        io::stdout()
            .write_all(chunk)
            .and_then(|()| io::stdout().flush())
    };
    OUTPUT.start("conatus-stdout", print, |_| {})
}

/// Waits until all that is queued has been written, for as long as somebody reads it.
pub(crate) fn flush() {
    ERRORS.flush(PATIENCE, LONGEST_FLUSH);
    OUTPUT.flush(PATIENCE, LONGEST_FLUSH);
}

impl Outlet {
    const fn new() -> Self {
        let state = State {
            lines: VecDeque::new(),
            bytes: 0,
            dropped: None,
            untold: 0,
            is_telling: false,
        };
        Self {
            is_open: AtomicBool::new(false),
            state: Mutex::new(state),
            queued: Condvar::new(),
            written: Condvar::new(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }

    pub(crate) fn dropped(&self) -> Option<Dropped> {
        self.state.lock().dropped
    }

    /// Queues `line`, or drops it if the queue is full. It never waits for the reader.
    pub(crate) fn send(&self, line: &str) {
        let mut state = self.state.lock();
        if state.bytes >= CAPACITY {
            state.dropped = Some(Dropped::after(state.dropped));
            state.untold += 1;
            return;
        }
        state.bytes += line.len();
        state.lines.push_back(line.into());
        self.queued.notify_one();
    }

    fn start(
        &'static self,
        name: &str,
        write: fn(&[u8]) -> io::Result<()>,
        tell: fn(u64),
    ) -> io::Result<()> {
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                loop {
                    self.write_next(write, tell);
                    if self.state.lock().bytes < CHUNK {
                        std::thread::sleep(GATHERING);
                    }
                }
            })?;
        self.is_open.store(true, Ordering::Release);
        Ok(())
    }

    fn write_next(&self, write: fn(&[u8]) -> io::Result<()>, tell: fn(u64)) {
        let (count, text) = {
            let mut state = self.state.lock();
            self.queued
                .wait_while(&mut state, |state| state.lines.is_empty());
            state.next_lines()
        };
        for chunk in text.as_bytes().chunks(CHUNK) {
            // If the stream is closed, there is nobody to tell.
            if write(chunk).is_err() {
                break;
            }
            self.written.notify_all();
        }
        let untold = self.state.lock().pop(count);
        if untold > 0 {
            tell(untold);
            self.state.lock().is_telling = false;
        }
        self.written.notify_all();
    }

    fn flush(&self, patience: Duration, longest: Duration) {
        let began = Instant::now();
        let mut state = self.state.lock();
        while (!state.lines.is_empty() || state.is_telling) && began.elapsed() < longest {
            if self.written.wait_for(&mut state, patience).timed_out() {
                return;
            }
        }
    }
}

impl State {
    /// The whole lines that fit one chunk, or else the first alone: their number and their text.
    fn next_lines(&self) -> (usize, String) {
        let mut text = String::new();
        let mut count = 0;
        for line in &self.lines {
            if count > 0 && text.len() + line.len() > CHUNK {
                break;
            }
            text.push_str(line);
            count += 1;
        }
        (count, text)
    }

    /// Removes the lines that have been written, and gives the number of dropped lines to tell of
    /// now.
    fn pop(&mut self, count: usize) -> u64 {
        let written = self.lines.drain(..count);
        self.bytes -= written.map(|line| line.len()).sum::<usize>();
        // With half of the queue free, the notice is sure of a place, and does not follow every
        // line.
        self.is_telling = self.untold > 0 && self.bytes <= CAPACITY / 2;
        if self.is_telling {
            std::mem::take(&mut self.untold)
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_wait_share_a_write_and_none_is_cut() {
        static WRITES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
        let outlet = Outlet::new();
        let lines: Vec<_> = (0..400).map(|number| format!("{number:099}\n")).collect();
        for line in &lines {
            outlet.send(line);
        }
        while outlet.state.lock().bytes > 0 {
            let write = |chunk: &[u8]| {
                WRITES.lock().push(chunk.into());
                Ok(())
            };
            outlet.write_next(write, |_| {});
        }
        let writes = WRITES.lock();
        assert_eq!(writes.len(), 10);
        assert!(writes.iter().all(|chunk| chunk.ends_with(b"\n")));
        assert_eq!(writes.concat(), lines.concat().as_bytes());
    }
}
