//! The MAPE-K loop: Monitor, Analyze, Plan and Execute, over the agent's Knowledge.

use crate::{Agent, Context, Kind, Percept, Result};

/// The four phases of a self-managing agent. Each hands a typed value to the next, and all share
/// [`Context::knowledge`]. Register it wrapped in [`Mape`].
///
/// ```
/// use conatus_core::{Context, Host, Mape, MapeK, Result};
///
/// struct Thermostat;
///
/// impl MapeK for Thermostat {
///     type Observation = f64;
///     type Analysis = bool;
///     type Plan = &'static str;
///
///     async fn monitor(&mut self, cx: &mut Context) -> Result<f64> {
///         Ok(cx.knowledge().get_or_default("degrees")?)
///     }
///
///     async fn analyze(&mut self, degrees: f64, _: &mut Context) -> Result<bool> {
///         Ok(degrees < 19.0)
///     }
///
///     async fn plan(&mut self, is_cold: bool, _: &mut Context) -> Result<&'static str> {
///         Ok(if is_cold { "on" } else { "off" })
///     }
///
///     async fn execute(&mut self, heating: &'static str, cx: &mut Context) -> Result {
///         cx.knowledge().set("heating", heating);
///         Ok(())
///     }
/// }
///
/// Host::builder().agent("thermostat", || Mape(Thermostat)).every(std::time::Duration::from_secs(60));
/// ```
pub trait MapeK: Send + 'static {
    /// What Monitor observes.
    type Observation: Send;
    /// What Analyze concludes.
    type Analysis: Send;
    /// What Plan decides to do.
    type Plan: Send;

    /// Observes the managed system.
    fn monitor(
        &mut self,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Self::Observation>> + Send;

    /// Works out what the observation means.
    fn analyze(
        &mut self,
        observation: Self::Observation,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Self::Analysis>> + Send;

    /// Decides what to do about it.
    fn plan(
        &mut self,
        analysis: Self::Analysis,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Self::Plan>> + Send;

    /// Does it.
    fn execute(
        &mut self,
        plan: Self::Plan,
        cx: &mut Context,
    ) -> impl Future<Output = Result> + Send;

    /// Takes a percept that is not a tick, usually into knowledge for the next cycle. By default it
    /// is only traced.
    fn notice(
        &mut self,
        percept: &Percept,
        cx: &mut Context,
    ) -> impl Future<Output = Result> + Send {
        tracing::debug!(agent = %cx.address(), topic = percept.topic(), "not a tick, so no cycle runs");
        async { Ok(()) }
    }
}

/// An agent that runs a [`MapeK`] cycle on every tick. A failing phase fails the tick, and a retry
/// begins at Monitor.
#[derive(Debug, Default)]
pub struct Mape<M>(pub M);

impl<M: MapeK> Agent for Mape<M> {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        if percept.kind() != Kind::Tick {
            return self.0.notice(percept, cx).await;
        }
        tracing::debug!(agent = %cx.address(), "the MAPE-K cycle begins");
        let observation = self.0.monitor(cx).await?;
        let analysis = self.0.analyze(observation, cx).await?;
        let plan = self.0.plan(analysis, cx).await?;
        self.0.execute(plan, cx).await?;
        tracing::debug!(agent = %cx.address(), "the MAPE-K cycle ends");
        Ok(())
    }
}
