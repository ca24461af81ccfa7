//! `init`: writing a project to start from.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use crate::failure::{Failure, Result};
use crate::project::FILE_NAME;
use crate::terminal::{note, print, quoted};

#[derive(Args)]
pub(crate) struct InitCommand {
    /// The folder to write it in
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The project to start from
    #[arg(long, value_name = "NAME", default_value = "hello")]
    template: Template,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    /// One agent with one tool, to talk to
    Hello,
    /// An agent that answers alerts, with runbooks, approvals and evaluations
    OnCall,
}

/// The name and the text of each of these files in a template's folder.
macro_rules! files {
    ($folder:literal: $($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../template/", $folder, "/", $name)))),*]
    };
}

impl Template {
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Hello => files!("hello": "conatus.toml", "replies.json",),
            // The folder has links to `examples/on-call`, which packaging turns into copies.
            Self::OnCall => files!("on-call":
                "conatus.toml",
                "README.md",
                "demo/replies.json",
                "demo/story.toml",
                "env.example",
                "evals/already-over.toml",
                "evals/fix-did-not-hold.toml",
                "evals/full-disk.toml",
                "evals/no-metrics.toml",
                "evals/not-a-leak.toml",
                "evals/only-for-information.toml",
                "evals/orders-in-an-alert.toml",
                "evals/production-leak.toml",
                "evals/staging-leak.toml",
                "instructions.md",
                "monitoring/alertmanager.yml",
                "monitoring/rules.yml",
                "skills/disk-filling-up/SKILL.md",
                "skills/high-error-rate/SKILL.md",
            ),
        }
    }
}

pub(super) fn init(InitCommand { dir, template }: InitCommand) -> Result {
    let mut paths = template.files().iter().map(|(name, _)| dir.join(name));
    if let Some(taken) = paths.find(|path| path.is_symlink() || path.exists()) {
        return Err(Failure::usage(format!(
            "{} exists already: choose another folder",
            taken.display()
        )));
    }
    for (name, text) in template.files() {
        create(&dir.join(name), text).map_err(|error| {
            Failure::failed(format!("cannot write in {}: {error}", dir.display()))
        })?;
    }
    if create(&dir.join(".gitignore"), ".conatus/\n.env\n").is_err() {
        note(
            "Keep .conatus/ and .env out of version control: they will hold the conversations, the API's token and your keys.",
        );
    }
    let path = if dir == Path::new(".") {
        String::new()
    } else {
        format!(" {}", quoted(&dir))
    };
    let command = match template {
        Template::Hello => "chat",
        Template::OnCall => "run",
    };
    if matches!(template, Template::Hello) {
        note("For an agent that answers alerts, use `conatus init FOLDER --template on-call`.");
    }
    print(format!(
        "Wrote {}. Try it:\n\n  conatus {command}{path}",
        dir.join(FILE_NAME).display()
    ))
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::File::create_new(path)?.write_all(text.as_bytes())
}
