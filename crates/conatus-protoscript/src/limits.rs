//! What a project may use.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How deep blocks, expressions and JSON values may nest. It is fixed because it bounds the use of
/// the native stack.
pub(crate) const MAX_NESTING: usize = 100;
/// How many ancestors a prototype may have.
pub(crate) const MAX_ANCESTORS: usize = 1000;
/// How many bytes a dotted name may have.
pub(crate) const MAX_NAME: usize = 256;
/// How many parameters a function may have.
pub(crate) const MAX_PARAMETERS: usize = 100;
/// How many exports a manifest may list.
pub(crate) const MAX_EXPORTS: usize = 2000;

/// What a project may use. A script cannot catch passing one of these.
///
/// ```
/// use std::time::Duration;
/// use conatus_protoscript::{Limits, Loader};
///
/// let loader = Loader::new().limits(Limits { time: Duration::from_secs(5), ..Limits::default() });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in the manifest and all scripts together. The default is 4 MiB.
    ///
    /// The scripts may have a quarter as many tokens, and always about a million.
    pub source_bytes: u32,
    /// Steps in one call, or in one load. A step is one simple operation, and an operation on much
    /// data counts as many. The default is 100 million.
    pub steps: u64,
    /// Function calls in progress at once. The default is 10,000.
    pub depth: usize,
    /// Bytes of reachable data, including what earlier calls kept. It is measured whenever garbage
    /// is collected; in between, data and garbage together never pass one and a half times this.
    /// The default is 64 MiB.
    pub memory_bytes: usize,
    /// The time for one call, including its wait for earlier calls, or for one load. The default is
    /// 2 minutes.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            source_bytes: 4 << 20,
            steps: 100_000_000,
            depth: 10_000,
            memory_bytes: 64 << 20,
            time: Duration::from_secs(120),
        }
    }
}

/// When a call or a load must end.
#[derive(Clone, Default)]
pub(crate) struct Deadline {
    /// `None` if the time limit is too far off for the clock.
    pub at: Option<Instant>,
    /// Set when nobody waits for the result any more.
    pub abandoned: Option<Arc<AtomicBool>>,
}

impl Deadline {
    pub(crate) fn after(time: Duration) -> Self {
        Self {
            at: Instant::now().checked_add(time),
            abandoned: None,
        }
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.abandoned
            .as_ref()
            .is_some_and(|flag| flag.load(Ordering::Relaxed))
            || self.at.is_some_and(|at| Instant::now() >= at)
    }
}

/// The limit that stopped a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// [`Limits::steps`].
    Steps,
    /// [`Limits::depth`].
    Depth,
    /// [`Limits::memory_bytes`].
    Memory,
    /// [`Limits::time`].
    Time,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Steps => "steps",
            Self::Depth => "call depth",
            Self::Memory => "memory",
            Self::Time => "time",
        })
    }
}
