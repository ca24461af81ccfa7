//! Requests to stop. They are caught so that turns are closed and the programs of tools end with
//! the command.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal as Listener, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

use crate::failure::{Failure, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Interrupt,
    Terminate,
}

/// Keeps the signals that arrive from the moment it is made.
#[cfg(unix)]
pub(crate) struct Signals(Listener, Listener, Option<Listener>);
#[cfg(windows)]
pub(crate) struct Signals(CtrlC, CtrlBreak);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        {
            // A closed terminal ends the command. Under `nohup` there is none, and hangups stay
            // ignored.
            let hangup = io::IsTerminal::is_terminal(&io::stderr())
                .then(|| signal(SignalKind::hangup()))
                .transpose()?;
            Ok(Self(
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
                hangup,
            ))
        }
        #[cfg(windows)]
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    pub(crate) async fn next(&mut self) -> Signal {
        #[cfg(unix)]
        let hangup = async { self.2.as_mut()?.recv().await };
        #[cfg(windows)]
        let hangup = async { None::<()> };
        tokio::select! {
            Some(()) = hangup => Signal::Terminate,
            _ = self.0.recv() => Signal::Interrupt,
            _ = self.1.recv() => Signal::Terminate,
        }
    }

    /// Runs `work`, and drops it at a signal.
    pub(crate) async fn or_stop<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            _ = self.next() => Err(Failure::INTERRUPTED),
        }
    }
}
