//! What an agent is, and everything that its handler can do.

mod agent_ref;
mod capability;
mod context;
mod knowledge;
mod mail;
mod mape;
mod outgoing;
mod steps;
mod tools;

pub use agent_ref::{AgentRef, Target};
pub(crate) use capability::Capabilities;
pub use capability::Capability;
pub use context::Context;
pub use knowledge::Knowledge;
pub use mape::{Mape, MapeK};
pub(crate) use outgoing::Outgoing;

use crate::{BoxFuture, Percept, Result};

/// Something that perceives and acts. It handles one percept at a time, so it needs no lock.
///
/// `self` is scratch: it is built anew after a panic, a timeout, a restart or a long idle time.
/// What must last belongs in [`Context::knowledge`].
///
/// ```
/// use conatus_core::{Agent, Context, Percept, Result};
///
/// struct Greeter;
///
/// impl Agent for Greeter {
///     async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
///         cx.reply(format!("Hello, {}!", percept.payload::<String>()?));
///         Ok(())
///     }
/// }
/// ```
pub trait Agent: Send + 'static {
    /// Handles one percept.
    ///
    /// On success, its changes to knowledge, its sends and its reply take effect together. On an
    /// error or a panic none does, and the retry policy decides what follows.
    fn perceive(
        &mut self,
        percept: &Percept,
        cx: &mut Context,
    ) -> impl Future<Output = Result> + Send;
}

pub(crate) trait DynAgent: Send {
    fn perceive<'a>(
        &'a mut self,
        percept: &'a Percept,
        cx: &'a mut Context,
    ) -> BoxFuture<'a, Result>;
}

impl<A: Agent> DynAgent for A {
    fn perceive<'a>(
        &'a mut self,
        percept: &'a Percept,
        cx: &'a mut Context,
    ) -> BoxFuture<'a, Result> {
        // The block puts off the call itself until the poll, where a panic is caught.
        Box::pin(async move { Agent::perceive(self, percept, cx).await })
    }
}
