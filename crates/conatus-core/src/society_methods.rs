//! The methods by which hosts and handlers reach the society.
//!
//! Rust lets only a type's own crate give it methods, which is why `society` is in this crate.
//! That module itself uses nothing but public items.

use serde::Serialize;

use crate::society::{Blackboard, Call, Directory, Society};
use crate::{Context, Host, HostBuilder, Result};

impl HostBuilder {
    /// Adds the directory and the blackboard. Each call returns the same society, which has
    /// [tools](Society::tools).
    pub fn society(&mut self) -> Society {
        Society::add_to(self)
    }

    /// Adds the [society](Self::society), and the agent `contract-net`, which keeps the deadlines
    /// of contracts.
    pub fn contract_net(&mut self) -> &mut Self {
        Society::add_contract_net_to(self);
        self
    }
}

impl Context {
    /// The blackboard. Each operation is a recorded [step](Self::step), made in this instance's
    /// name.
    pub fn blackboard(&mut self) -> Blackboard<'_> {
        Blackboard::in_handler(self)
    }

    /// The directory. Each operation is a recorded [step](Self::step).
    pub fn directory(&mut self) -> Directory<'_> {
        Directory::in_handler(self)
    }

    /// Offers `task` to the [contractors](crate::society::Contractor) that `call` invites, and
    /// returns the contract's id at once.
    ///
    /// This instance later gets a [`Settlement`](crate::society::Settlement). It is not invited
    /// itself, and neither are assistants. The call is a step, and the host needs
    /// [`HostBuilder::contract_net`].
    pub async fn call_for_bids(&mut self, call: Call, task: impl Serialize) -> Result<String> {
        call.offer(self, task).await
    }
}

impl Host {
    /// The blackboard. Its operations fail unless the host has the [`Society`] capability.
    pub fn blackboard(&self) -> Blackboard<'static> {
        Blackboard::of(self)
    }

    /// The directory. Its operations fail unless the host has the [`Society`] capability.
    pub fn directory(&self) -> Directory<'static> {
        Directory::of(self)
    }
}
