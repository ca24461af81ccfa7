//! Capabilities: shared modules that every context offers, with no change to the kernel.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::{Context, Error, Result};

/// A module that all agents of a host share, found by its type with [`Context::capability`].
pub trait Capability: Any + Send + Sync {
    /// Runs before each attempt of each agent. An error or a panic fails that attempt.
    fn attach(&self, cx: &mut Context) -> Result {
        let _ = cx;
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Capabilities(Vec<(&'static str, Arc<dyn Capability>)>);

impl Capabilities {
    pub(crate) fn add_or_replace<C: Capability>(&mut self, capability: C) {
        self.0
            .retain(|(_, other)| !(&**other as &dyn Any).is::<C>());
        self.0
            .push((std::any::type_name::<C>(), Arc::new(capability)));
    }

    pub(crate) fn get<C: Capability>(&self) -> Option<Arc<C>> {
        let (_, found) = self
            .0
            .iter()
            .find(|(_, capability)| (&**capability as &dyn Any).is::<C>())?;
        (found.clone() as Arc<dyn Any + Send + Sync>)
            .downcast()
            .ok()
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    pub(crate) fn attach(&self, cx: &mut Context) -> Result {
        for (_, capability) in &self.0 {
            catch_unwind(AssertUnwindSafe(|| capability.attach(cx)))
                .map_err(|panic| Error::from_panic(&*panic))??;
        }
        Ok(())
    }
}
