//! Schedules, script files and the JSON Lines store, through their public API.

mod jsonl;
