//! What a tool is given beside its arguments: values that it finds by their type, and its caller.

use std::any::Any;
use std::sync::Arc;

use super::{Invocation, Prepared};
use crate::Address;

/// A call has few, so a list is quicker than a map.
#[derive(Clone, Debug, Default)]
pub(super) struct Extensions(Vec<Arc<dyn Any + Send + Sync>>);

impl Prepared {
    /// Hands `value` to the tool and its middleware, in place of any other of its type. The model
    /// never sees it, and it is not stored.
    pub fn with_extension<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.extensions.0.push(Arc::new(value));
        self
    }
}

impl Invocation {
    /// The address of the conversation that made the call, if an assistant made it. A percept that
    /// is sent there is that conversation's next turn.
    pub fn conversation(&self) -> Option<Address> {
        let id = self.conversation_id.as_deref()?;
        Some(Address::keyed(&self.agent, id))
    }

    /// The value of this type that came with the call, if one did.
    ///
    /// A call by an assistant or an agent comes with its [`Records`](crate::Records).
    pub fn extension<T: Any>(&self) -> Option<&T> {
        let mut latest_first = self.extensions.0.iter().rev();
        latest_first.find_map(|value| value.downcast_ref())
    }

    /// Adds a value for the rest of the pipeline, as middleware can, in place of any other of its
    /// type.
    pub fn set_extension<T: Any + Send + Sync>(&mut self, value: T) {
        self.extensions.0.push(Arc::new(value));
    }
}
