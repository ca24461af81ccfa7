//! How agents find each other and work together: a [`Directory`], a [`Blackboard`], and Contract
//! Net on top of them.
//!
//! Society is a [`Capability`], switched on with [`HostBuilder::society`]. Its state is rows in the
//! host's store. It is written on the crate's public items alone, as your own capability would be.
//!
//! ```
//! use conatus_core::{Host, Result};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result {
//! let mut host = Host::builder();
//! host.society();
//! let host = host.start().await?;
//! host.blackboard().post("Weather", "rain").await?;
//! assert_eq!(host.blackboard().read::<String>("weather").await?.as_deref(), Some("rain"));
//! # Ok(()) }
//! ```

mod access;
mod blackboard;
mod contract;
mod directory;
mod known_agents;
mod tools;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use access::Access;
pub use blackboard::{Blackboard, Change, ChangeKind, Fact, Lease, Version};
pub use contract::{Bid, Breach, Call, Contracting, Contractor, Outcome, Settlement};
pub use directory::{Directory, Entry};
use known_agents::KnownAgents;
use parking_lot::RwLock;

use crate::{Capability, Error, Host, HostBuilder, Records, Result, Service};

/// Writers of one key take turns. Without that, each of them would try again after every other
/// one's commit.
const KEY_LOCKS: usize = 256;

/// The capability behind [`Context::blackboard`](crate::Context::blackboard) and
/// [`Context::directory`](crate::Context::directory). Clones share it.
#[derive(Clone)]
pub struct Society(Arc<SocietyState>);

struct SocietyState {
    known_agents: OnceLock<Arc<KnownAgents>>,
    /// For tools, which work on the host's rows whoever calls them. They may outlive the host, and
    /// its store must not.
    records: RwLock<Option<Records>>,
    key_locks: [tokio::sync::Mutex<()>; KEY_LOCKS],
    contract_net: AtomicBool,
}

/// A request that the society refuses, and would refuse again. An [`Error`] that holds one is
/// permanent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SocietyError {
    /// The host was built without this method of [`HostBuilder`].
    #[error("this host was built without `HostBuilder::{0}`")]
    Off(&'static str),
    /// The request is past a limit, or of the wrong shape.
    #[error("{0}")]
    Invalid(String),
}

impl Capability for Society {}

impl Society {
    /// The society of `host`, which is added unless it is there.
    pub(crate) fn add_to(host: &mut HostBuilder) -> Self {
        if let Some(society) = host.find_capability::<Self>() {
            return Self::clone(&society);
        }
        let society = Self::new();
        host.capability(society.clone());
        host.service(DirectoryFiller(society.clone()));
        society
    }

    fn new() -> Self {
        Self(Arc::new(SocietyState {
            known_agents: OnceLock::new(),
            records: RwLock::new(None),
            key_locks: std::array::from_fn(|_| tokio::sync::Mutex::new(())),
            contract_net: AtomicBool::new(false),
        }))
    }

    fn learn_agents(&self, host: &Host) {
        self.0
            .known_agents
            .get_or_init(|| Arc::new(KnownAgents::of(host)));
    }

    fn key_lock(&self, key: &str) -> &tokio::sync::Mutex<()> {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        &self.0.key_locks[hasher.finish() as usize % KEY_LOCKS]
    }
}

impl std::fmt::Debug for Society {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Society").finish_non_exhaustive()
    }
}

/// Fills the directory before any agent runs.
struct DirectoryFiller(Society);

impl Service for DirectoryFiller {
    const SUPPORTS_AGENTS: bool = true;

    async fn start(&mut self, host: &Host) -> Result {
        self.0.learn_agents(host);
        let fill = |tx| directory::fill(tx, host.agents());
        host.records().transact(fill).await?;
        *self.0.0.records.write() = Some(host.records().clone());
        Ok(())
    }

    async fn stop(&mut self) -> Result {
        *self.0.0.records.write() = None;
        Ok(())
    }
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::from(SocietyError::Invalid(problem.into())).permanent()
}

fn off(switch: &'static str) -> Error {
    Error::from(SocietyError::Off(switch)).permanent()
}

/// The form in which texts that ignore case are compared. It goes letter by letter, so that a
/// prefix stays a prefix.
fn fold(text: &str) -> String {
    text.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// Checks a key, pattern, role or skill, and returns it [folded](fold).
fn label(what: &str, text: &str) -> Result<String> {
    const LONGEST: usize = 512;
    if text.trim().is_empty() {
        return Err(invalid(format!("a {what} cannot be blank")));
    }
    let folded = Some(text)
        .filter(|text| text.len() <= LONGEST)
        .map(fold)
        .filter(|folded| folded.len() <= LONGEST);
    let folded = folded.ok_or_else(|| invalid(format!("a {what} is at most {LONGEST} bytes")))?;
    if text.contains(char::is_control) {
        return Err(invalid(format!(
            "the {what} {text:?} has a control character"
        )));
    }
    Ok(folded)
}
