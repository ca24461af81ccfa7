//! One module for each command, or for a few that belong together.

mod approvals;
mod ask;
mod backtest;
mod chat;
mod check;
mod clearing;
mod dead_letters;
mod eval;
mod follow_ups;
mod init;
mod log;
mod login;
mod mcp;
mod migrate;
mod narration;
mod notes;
mod people;
mod reload;
mod run;
mod status;
mod tools;
mod transfer;
mod usage;

use clap::CommandFactory;
use conatus::Signals;

pub(crate) use self::backtest::BacktestCommand;
pub(crate) use self::clearing::OneConversation;
pub(crate) use self::eval::EvalCommand;
pub(crate) use self::follow_ups::FollowUpsCommand;
pub(crate) use self::init::InitCommand;
pub(crate) use self::login::LoginCommand;
pub(crate) use self::migrate::MigrateCommand;
pub(crate) use self::notes::NotesCommand;
use crate::args::{Arguments, Command};
use crate::failure::{Result, or_stop};
use crate::{project, terminal};

/// Runs a command. Those that have turns or a host to wind down take the signals, and the others
/// end at one.
pub(crate) async fn dispatch(command: Command, mut signals: Signals) -> Result {
    match command {
        Command::Run(arguments) => run::run(arguments, signals).await,
        Command::Chat(arguments) => chat::chat(arguments, &mut signals).await,
        Command::Approvals(arguments) => approvals::approvals(arguments, &mut signals).await,
        Command::Mcp(arguments) => mcp::mcp(arguments, &mut signals).await,
        Command::Status(arguments) => or_stop(&mut signals, status::status(arguments)).await,
        Command::Usage(arguments) => or_stop(&mut signals, usage::usage(arguments)).await,
        Command::Ask(arguments) => or_stop(&mut signals, ask::ask(arguments)).await,
        Command::Tools(arguments) => or_stop(&mut signals, tools::tools(arguments)).await,
        Command::Token(arguments) => or_stop(&mut signals, people::token(arguments)).await,
        Command::Log(arguments) => or_stop(&mut signals, log::log(arguments)).await,
        Command::Notes(arguments) => or_stop(&mut signals, notes::notes(arguments)).await,
        Command::FollowUps(arguments) => {
            or_stop(&mut signals, follow_ups::follow_ups(arguments)).await
        }
        Command::Login(arguments) => or_stop(&mut signals, login::login(arguments)).await,
        Command::Logout(arguments) => or_stop(&mut signals, login::logout(arguments)).await,
        Command::Reset(arguments) => or_stop(&mut signals, clearing::reset(arguments)).await,
        Command::Erase(arguments) => or_stop(&mut signals, clearing::erase(arguments)).await,
        Command::Export(arguments) => or_stop(&mut signals, transfer::export(arguments)).await,
        Command::Import(arguments) => or_stop(&mut signals, transfer::import(arguments)).await,
        Command::Eval(arguments) => or_stop(&mut signals, eval::eval(arguments)).await,
        Command::Replay(arguments) => or_stop(&mut signals, transfer::replay(arguments)).await,
        Command::Backtest(arguments) => or_stop(&mut signals, backtest::backtest(arguments)).await,
        Command::Reload { place, output } => {
            or_stop(&mut signals, reload::reload(&place, output)).await
        }
        Command::Migrate(arguments) => or_stop(&mut signals, migrate::migrate(arguments)).await,
        Command::Backup { to, place } => transfer::backup(&place, to).await,
        Command::DeadLetters(arguments) => {
            or_stop(&mut signals, dead_letters::dead_letters(arguments)).await
        }
        Command::Init(arguments) => init::init(arguments),
        Command::Check { path, mcp, output } => {
            or_stop(&mut signals, check::check(&path, mcp, output)).await
        }
        Command::Schema => terminal::print(format!("{:#}", project::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "conatus", &mut script);
            terminal::write(&String::from_utf8_lossy(&script))
        }
    }
}
