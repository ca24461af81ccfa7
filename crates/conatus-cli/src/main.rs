//! The `conatus` command. It reads `conatus.toml`, and uses nothing that the `conatus` crate does
//! not offer everyone.

mod args;
mod card;
mod commands;
mod data;
mod expression;
mod failure;
mod finding;
mod logging;
mod outcome;
mod outlet;
mod project;
mod secrets;
mod session;
mod story;
mod suggest;
mod system;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use conatus::Signals;
use serde_json::json;

use crate::args::{Arguments, LogFormat};
use crate::failure::Result;

/// A busy host frees on one thread much of what it allocates on another, at which the system's
/// allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let status = run_and_report(Arguments::parse());
    outlet::flush();
    status
}

fn run_and_report(arguments: Arguments) -> ExitCode {
    let prints_json = arguments.command.prints_json();
    let log_format = arguments.log_format;
    let Err(failure) = execute(arguments) else {
        return ExitCode::SUCCESS;
    };
    if let Some(message) = failure.message() {
        if prints_json {
            terminal::print_json(&json!({"error": {"message": message, "retryable": false}})).ok();
        }
        match log_format {
            LogFormat::Text => terminal::note(format!("error: {message}")),
            LogFormat::Json => {
                terminal::note(
                    json!({"timestamp": jiff::Timestamp::now(), "level": "ERROR", "message": message}),
                );
            }
        }
    }
    ExitCode::from(failure.status())
}

fn execute(
    Arguments {
        command,
        log_format,
    }: Arguments,
) -> Result {
    #[cfg(unix)]
    system::allow_more_open_files();
    secrets::keep_usual_variables();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        let signals = Signals::listen()?;
        #[cfg(unix)]
        system::outlive_file_size_limit()?;
        logging::start(log_format, &command)?;
        commands::dispatch(command, signals).await
    });
    // A thread that still waits for standard input must not keep the process.
    runtime.shutdown_timeout(Duration::from_millis(200));
    result
}
