//! A project's tools in a registry, and reloading them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use conatus_core::tool::Tools;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::diagnostic::LoadError;
use crate::loader::Loader;

/// A project whose exports are published in a registry as one group, and can be reloaded. Clones share it.
///
/// ```no_run
/// use conatus_core::tool::Tools;
/// use conatus_protoscript::Loader;
///
/// # async fn example() -> Result<(), conatus_protoscript::LoadError> {
/// let tools = Tools::new();
/// let rules = Loader::new().publish("rules/agentkit.json", &tools, "rules").await?;
/// // After an edit:
/// if let Err(errors) = rules.reload().await {
///     eprintln!("keeping the old rules:\n{errors}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Scripts(Arc<Shared>);

struct Shared {
    loader: Loader,
    tools: Tools,
    status: Mutex<Status>,
    reloading: Arc<tokio::sync::Mutex<()>>,
}

/// What a [`Scripts`] has published, and how its last reload went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The name of its group in the registry.
    pub group: String,
    /// The manifest's path.
    pub manifest: PathBuf,
    /// The names of the tools in use.
    pub tools: Vec<String>,
    /// When those were loaded.
    pub loaded_at: Timestamp,
    /// How long that took. In JSON it is `load_time_ms`.
    #[serde(rename = "load_time_ms", serialize_with = "milliseconds")]
    pub load_time: Duration,
    /// Why the last reload failed, if it did.
    pub error: Option<LoadError>,
}

fn milliseconds<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}

impl Loader {
    /// Loads a project off the async runtime, and publishes its exports in `tools` in place of those of `group`.
    ///
    /// Other tools are left alone. If an export has the name of one, the load fails.
    pub async fn publish(self, manifest: impl AsRef<Path>, tools: &Tools, group: &str) -> Result<Scripts, LoadError> {
        let status = Mutex::new(Status {
            group: group.to_owned(),
            manifest: manifest.as_ref().to_owned(),
            tools: Vec::new(),
            loaded_at: Timestamp::now(),
            load_time: Duration::ZERO,
            error: None,
        });
        let scripts =
            Scripts(Arc::new(Shared { loader: self, tools: tools.clone(), status, reloading: Arc::default() }));
        scripts.reload().await?;
        Ok(scripts)
    }
}

impl Scripts {
    /// Loads the project afresh, with new state, and swaps its tools in all at once.
    ///
    /// A turn that has begun finishes on the old project. If the load fails, the old tools stay. Reloads run one at a
    /// time, and one that has begun finishes even if its future is dropped.
    pub async fn reload(&self) -> Result<(), LoadError> {
        let (shared, turn) = (self.0.clone(), self.0.reloading.clone().lock_owned().await);
        let reload = move || {
            let _turn = turn;
            shared.reload().inspect_err(|error| shared.status.lock().error = Some(error.clone()))
        };
        tokio::task::spawn_blocking(reload).await.unwrap_or_else(|error| {
            Err(LoadError::about(&self.status().manifest, format!("loading was interrupted: {error}")))
        })
    }

    /// The tools in use, when they were loaded, and the errors of the last reload.
    pub fn status(&self) -> Status {
        self.0.status.lock().clone()
    }
}

impl Shared {
    fn reload(&self) -> Result<(), LoadError> {
        let (started, before) = (Instant::now(), self.status.lock().clone());
        let project = self.loader.load(&before.manifest)?;
        let tools = project.tools();
        let names = tools.iter().map(|tool| tool.name().to_owned()).collect();
        self.tools.replace_group(&before.group, tools).map_err(|error| project.refused(&error))?;
        *self.status.lock() =
            Status { tools: names, loaded_at: Timestamp::now(), load_time: started.elapsed(), error: None, ..before };
        Ok(())
    }
}

impl fmt::Debug for Scripts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scripts").field(&self.status()).finish()
    }
}
