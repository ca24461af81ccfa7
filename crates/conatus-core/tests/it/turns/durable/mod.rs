//! What must hold on every store. These tests need only `store` and `support` from the module above.

mod approving;
mod hosting;
mod keeping;
mod recovering;

use super::{store, support};
