//! A list of models, tried in order.

use std::fmt;
use std::sync::Arc;

use super::{Delta, Model, ModelError, OnDelta, Reply, Request};
use crate::BoxFuture;

/// Asks each model in turn until one replies. Every request starts again from the first.
///
/// A model is passed over on any error, once its own retries are spent. If it had begun to stream,
/// the reader gets [`Delta::Discard`]. If all fail, the error gives each cause.
///
/// ```
/// use conatus_core::model::{Fallback, ModelError, Scripted};
///
/// let down = Scripted::new().replies(ModelError::retryable("overloaded"));
/// let model = Fallback::new(down).or(Scripted::new().says("Hello."));
/// ```
#[derive(Clone)]
pub struct Fallback {
    models: Vec<Arc<dyn Model>>,
}

impl Fallback {
    /// Starts the list with the preferred model, whose name it takes.
    pub fn new(first: impl Model) -> Self {
        Self {
            models: vec![Arc::new(first)],
        }
    }

    /// Adds a model to try when those before it fail.
    #[must_use]
    pub fn or(mut self, next: impl Model) -> Self {
        self.models.push(Arc::new(next));
        self
    }
}

impl Model for Fallback {
    fn name(&self) -> &str {
        self.models[0].name()
    }

    fn reply<'a>(
        &'a self,
        request: Request<'a>,
        mut on_delta: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let mut errors = Vec::new();
            for model in &self.models {
                match attempt(model, request, &mut on_delta).await {
                    Ok(mut reply) => {
                        reply.model.get_or_insert_with(|| model.name().into());
                        return Ok(reply);
                    }
                    Err(error) => {
                        tracing::warn!(model = model.name(), %error, "a model failed");
                        errors.push(error);
                    }
                }
            }
            Err(ModelError::of_all(errors))
        })
    }

    fn alternatives(&self) -> &[Arc<dyn Model>] {
        &self.models
    }
}

/// Asks one model. If it fails after it has begun to stream, the reader is told to discard that.
pub(crate) async fn attempt(
    model: &dyn Model,
    request: Request<'_>,
    on_delta: &mut Option<OnDelta<'_>>,
) -> Result<Reply, ModelError> {
    let Some(on_delta) = on_delta else {
        return model.reply(request, None).await;
    };
    let mut shown = false;
    let mut pass_on = |delta: Delta<'_>| {
        shown = delta != Delta::Discard;
        on_delta(delta);
    };
    let reply = model.reply(request, Some(&mut pass_on)).await;
    if reply.is_err() && shown {
        on_delta(Delta::Discard);
    }
    reply
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.models.iter().map(|model| model.name()))
            .finish()
    }
}
