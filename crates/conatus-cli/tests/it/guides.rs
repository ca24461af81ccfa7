//! The pages of the manual do what they show. `PAGE=docs/memory.md` tries one page alone.
//!
//! Each page is followed from top to bottom in an empty folder. An HTML comment on the line before
//! a code block says what the block is:
//!
//! | Mark | The block |
//! |---|---|
//! | `<!-- file: NAME -->` | is written to that file. |
//! | `<!-- add: NAME -->` | is TOML, and is merged into that file key by key. |
//! | `<!-- skip: REASON -->` | is left alone. |
//! | none, on `toml` | must pass `conatus check` when laid over the page's `conatus.toml`. |
//! | none, on `console` | is run: see [`shell`] and [`shown`]. |
//!
//! A `file` or `add` comment of several lines holds the text itself, which the reader does not see.
//! After `<!-- needs: postgres -->`, commands run only where there is a server for them.

mod curl;
mod page;
mod project;
mod shell;
mod shown;

use std::fs;
use std::path::{Path, PathBuf};

use self::page::Step;
use self::shell::Shell;
use crate::on_postgres::database;
use crate::support::repository;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|ending| ending == "md") {
            pages.push(path);
        }
    }
    pages
}

/// The path of each page from the repository's root, with its text.
fn pages() -> Vec<(String, String)> {
    let root = PathBuf::from(repository(""));
    let paths = match std::env::var("PAGE") {
        Ok(page) => vec![root.join(page)],
        Err(_) => [pages_in(&root.join("docs")), vec![root.join("README.md")]].concat(),
    };
    let read = |path: &PathBuf| {
        let name = path.strip_prefix(&root).unwrap_or(path).display();
        (name.to_string(), fs::read_to_string(path).unwrap())
    };
    paths.iter().map(read).collect()
}

/// Does what a page says. An error begins with the number of the line that did not hold.
fn follow(text: &str, database: Option<String>) -> Result {
    let mut shell = Shell::new()?;
    let mut runs_commands = true;
    // Blocks that follow each other may refer to each other, so they are checked together.
    let mut unchecked = None;
    let check = |shell: &Shell, line: Option<usize>| match line {
        Some(line) => project::check(shell, "").map_err(|error| format!("{line}: {error}")),
        None => Ok(()),
    };
    for (line, step) in page::steps(text)? {
        if let Step::Write { name, .. } | Step::Add { name, .. } = &step
            && name == project::FILE
        {
            if matches!(step, Step::Write { .. }) {
                check(&shell, unchecked)?;
            }
            unchecked = Some(line);
        }
        if matches!(step, Step::Fragment(_) | Step::Command { .. }) {
            check(&shell, unchecked.take())?;
        }
        let done = match step {
            Step::Write { name, text } => shell.write(&name, &text),
            Step::Add { name, text } => project::add(&shell, &name, &text),
            Step::Fragment(text) => project::check(&shell, &text),
            Step::Command { command, output } if runs_commands => shell.enter(&command, &output),
            Step::Command { .. } => Ok(()),
            Step::NeedsPostgres => {
                runs_commands = database.is_some();
                shell.database.clone_from(&database);
                Ok(())
            }
        };
        done.map_err(|error| format!("{line}: {error}"))?;
    }
    Ok(check(&shell, unchecked)?)
}

fn follow_all(pages: &[(String, String)], database: fn() -> Option<String>) {
    const AT_ONCE: usize = 4;
    assert!(!pages.is_empty());
    let rest = parking_lot::Mutex::new(pages.iter());
    let next = || rest.lock().next();
    let failures = parking_lot::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((name, text)) = next() {
                    if let Err(error) = follow(text, database()) {
                        failures.lock().push(format!("{name}:{error}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

#[test]
fn each_page_does_what_it_shows() {
    follow_all(&pages(), || None);
}

mod on_postgres {
    use super::*;

    #[test]
    #[ignore = "it needs a PostgreSQL server"]
    fn each_page_does_what_it_shows() {
        let mut pages = pages();
        pages.retain(|(_, text)| text.contains("<!-- needs: postgres -->"));
        follow_all(&pages, || Some(database("DATABASE")));
    }
}

#[test]
fn each_page_with_rust_is_a_doctest() {
    let listed = fs::read_to_string(repository("crates/conatus/src/manual.rs")).unwrap();
    let missing: Vec<_> = pages()
        .into_iter()
        .filter(|(name, text)| text.contains("```rust") && !listed.contains(&format!("{name:?}")))
        .map(|(name, _)| name)
        .collect();
    assert!(
        missing.is_empty(),
        "add {missing:?} to crates/conatus/src/manual.rs"
    );
}

#[test]
fn a_page_that_is_wrong_fails_at_its_line() {
    let hosted = "<!-- file: conatus.toml\nmodels.default.name = 'openai:gpt-4.1'\n-->";
    for (page, expected) in [
        ("```console\n$ echo one\ntwo\n```", "2: `echo one` printed"),
        ("```console\n$ false\n```", "2: `false` ended with"),
        ("```toml\n[agents.ops]\nmemry = true\n```", "memry"),
        ("<!-- file: conatus.toml\nagnts = 1\n-->", "agnts"),
        ("<!-- flie: a -->\n```text\n```", "1: `flie` is not a mark"),
        ("<!-- file: a -->\nWords.", "1: no code block follows"),
        (
            "```console\n$ curl http://127.0.0.1:6060/\n```",
            "no host of this page",
        ),
        (
            &format!("{hosted}\n```console\n$ conatus tools list\n```"),
            "could reach a service",
        ),
        (
            "```console\n$ export SHOP_URL=https://example.com\n$ conatus tools list\n```",
            "could reach a service",
        ),
    ] {
        let error = follow(page, None).unwrap_err().to_string();
        assert!(error.contains(expected), "{page}\n{error}");
    }
}
