//! Assistants and their turns. What needs a store is in the behaviour suite.

mod answering;
mod asking_people;
mod cancelling;
mod delegating;
mod embedding;
mod erasing;
mod following;
mod importing;
mod large_texts;
mod many_tools;
mod picky_model;
mod reading;
mod refusals;
mod replaying;
mod summaries;
mod viewing;

use crate::behaviour::support;
use crate::store;
