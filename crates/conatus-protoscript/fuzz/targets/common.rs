//! A scratch project, and limits small enough that a slow run is a fault.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use conatus_protoscript::{Limits, Loader};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("protoscript-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    folder
});

pub fn write(name: &str, contents: &[u8]) -> PathBuf {
    let path = FOLDER.join(name);
    std::fs::write(&path, contents).unwrap();
    path
}

/// There is no time limit to hide behind: steps and memory alone must end every script. The heap is
/// so small that garbage is collected often.
pub fn loader() -> Loader {
    let limits = Limits { steps: 20_000, depth: 200, memory_bytes: 48 << 10, time: Duration::MAX, ..Limits::default() };
    Loader::new().limits(limits).function("Host.Echo", |value: serde_json::Value| Ok::<_, String>(value))
}
