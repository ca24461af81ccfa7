//! The limits that the system sets on this process.
#![cfg(unix)]

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// Soft limits on open files to try, in order. Programs inherit the limit, and some close every
/// possible file at their start, so it stays far below the billion that some systems allow. macOS
/// may refuse more than the second.
const OPEN_FILES: [u64; 2] = [65_536, 10_240];

/// Raises the soft limit on open files, which is often only 1,024, toward the hard one.
pub(crate) fn allow_more_open_files() {
    let limit = getrlimit(Resource::Nofile);
    let Some(current) = limit.current else { return };
    for wanted in OPEN_FILES {
        let wanted = wanted.min(limit.maximum.unwrap_or(u64::MAX));
        if wanted <= current
            || setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(wanted),
                    ..limit
                },
            )
            .is_ok()
        {
            return;
        }
    }
}

/// Makes a write past the limit on a file's size fail, as on a full disk. By default it ends the
/// process.
pub(crate) fn outlive_file_size_limit() -> std::io::Result<()> {
    // The handler stays when its listener is dropped.
    let _listener = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    Ok(())
}
