//! The lines of a chat: edited on a terminal, or read as they come from a pipe.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use conatus::Signals;
use conatus::store::Folder;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::failure::{Result, or_stop};

pub(super) enum Line {
    Text(String),
    /// Ctrl+C at the prompt.
    Interrupted,
    End,
}

pub(super) struct Input {
    editor: Option<Arc<Mutex<DefaultEditor>>>,
    history: PathBuf,
}

impl Input {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let history = folder.join("history");
        if !io::stdin().is_terminal() {
            return Ok(Self {
                editor: None,
                history,
            });
        }
        // The prompt goes to the terminal itself, so that standard output holds answers alone.
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .max_history_size(1000)?
            .history_ignore_space(true);
        let mut editor = DefaultEditor::with_config(config.build())?;
        editor.load_history(&history).ok();
        Ok(Self {
            editor: Some(Arc::new(Mutex::new(editor))),
            history,
        })
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.editor.is_some()
    }

    /// The next line that is not blank. It joins the history.
    pub(super) async fn message(&mut self, signals: &mut Signals) -> Result<Line> {
        loop {
            match self.answer("> ", signals).await? {
                Line::Text(text) if text.trim().is_empty() => {}
                Line::Text(text) => {
                    if let Err(error) = self.remember(&text).await {
                        tracing::warn!(
                            "The history was not saved in {}: {error}",
                            self.history.display()
                        );
                    }
                    return Ok(Line::Text(text.trim().into()));
                }
                other => return Ok(other),
            }
        }
    }

    pub(super) async fn answer(
        &mut self,
        prompt: &'static str,
        signals: &mut Signals,
    ) -> Result<Line> {
        let editor = self.editor.clone();
        let reading = spawn_blocking(move || match editor {
            Some(editor) => editor.blocking_lock().readline(prompt),
            None => io::stdin()
                .lines()
                .next()
                .ok_or(ReadlineError::Eof)?
                .map_err(Into::into),
        });
        match or_stop(signals, async { Ok(reading.await?) }).await? {
            Ok(text) => Ok(Line::Text(text.trim_start_matches('\u{feff}').into())),
            Err(ReadlineError::Interrupted) => Ok(Line::Interrupted),
            Err(ReadlineError::Eof) => Ok(Line::End),
            Err(error) => Err(error.into()),
        }
    }

    async fn remember(&self, text: &str) -> rustyline::Result<()> {
        let Some(editor) = &self.editor else {
            return Ok(());
        };
        if let Some(folder) = self.history.parent().filter(|folder| !folder.exists()) {
            std::fs::create_dir_all(folder)?;
            Folder::make_private(folder);
        }
        Folder::private_file()
            .create(true)
            .truncate(false)
            .open(&self.history)?;
        let mut editor = editor.lock().await;
        editor.add_history_entry(text)?;
        editor.append_history(&self.history)
    }
}
