//! Ends the programs of a process that dies with no chance to end them itself, as by `kill -9`.
//!
//! One shell for the whole process reads a pipe, and keeps a list of process groups. The system
//! closes the pipe however the process ends, and the shell then kills what is on the list. A group
//! leaves the list as soon as its program has ended, and the shell acts at once, so no id on it is
//! old enough to have been given to another process.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use parking_lot::Mutex;

use super::error::is_shortage;

static WATCHER: Mutex<Watcher> = Mutex::new(Watcher {
    shell: None,
    listed: Vec::new(),
});

/// An entry on the watcher's list. Dropping it takes the entry off, and kills nothing.
#[derive(Debug)]
pub(super) struct Watch(String);

impl Watch {
    /// Covers a program from before it has an id, by the pipe that will be its standard input. Only
    /// Linux can find a process in that way. It fails if the system has no room for the watcher
    /// just now.
    pub(super) fn starting(input: &io::PipeReader) -> io::Result<Self> {
        let watch = Self(format!("input:{}", rustix::fs::fstat(input)?.st_ino));
        let added = WATCHER.lock().add(&watch.0);
        match added {
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) => warn_once(&error),
            Ok(()) => {}
        }
        Ok(watch)
    }

    /// Covers the process group of a program that has started.
    pub(super) fn group(leader: u32) -> Self {
        let watch = Self(format!("group:{leader}"));
        let added = WATCHER.lock().add(&watch.0);
        if let Err(error) = added {
            warn_once(&error);
        }
        watch
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHER.lock().remove(&self.0);
    }
}

fn warn_once(error: &io::Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| tracing::warn!(%error, "/bin/sh cannot start, so programs may outlive a kill of this process"));
}

struct Watcher {
    shell: Option<Child>,
    /// What a new shell is told, if the last one was lost.
    listed: Vec<String>,
}

impl Watcher {
    fn add(&mut self, entry: &str) -> io::Result<()> {
        self.listed.push(entry.to_owned());
        self.tell(&format!("+ {entry}\n")).or_else(|_| self.start())
    }

    fn remove(&mut self, entry: &str) {
        if let Some(index) = self.listed.iter().position(|listed| listed == entry) {
            self.listed.swap_remove(index);
        }
        if self.tell(&format!("- {entry}\n")).is_err() && !self.listed.is_empty() {
            // If this fails too, the next program's start tries again.
            let _ = self.start();
        }
    }

    /// A shell that misses a line has a wrong list, so it is ended.
    fn tell(&mut self, lines: &str) -> io::Result<()> {
        let pipe = self
            .shell
            .as_mut()
            .and_then(|shell| shell.stdin.as_mut())
            .ok_or(io::ErrorKind::NotConnected)?;
        let told = pipe.write_all(lines.as_bytes());
        if told.is_err()
            && let Some(mut shell) = self.shell.take()
        {
            // The kill comes first: a shell that saw its pipe close would kill the programs.
            let _ = shell.kill();
            let _ = shell.wait();
        }
        told
    }

    fn start(&mut self) -> io::Result<()> {
        let mut command = Command::new("/bin/sh");
        // In a variable, the script stays out of lists of processes.
        command.args(["-c", r#"eval "$SCRIPT""#, "program-watcher"]);
        command
            .current_dir("/")
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("SCRIPT", include_str!("watcher.sh"));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // In a group of its own, it outlives a signal to the whole of this process's group.
        let shell = self.shell.insert(command.process_group(0).spawn()?);
        if let Some(pipe) = &shell.stdin {
            // A shell that has been stopped must not stop this process too.
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let lines: String = self
            .listed
            .iter()
            .map(|entry| format!("+ {entry}\n"))
            .collect();
        self.tell(&lines)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn sleeper(input: impl Into<Stdio>) -> Child {
        Command::new("sleep")
            .arg("60")
            .stdin(input)
            .process_group(0)
            .spawn()
            .unwrap()
    }

    /// Closes the pipe, as the death of the process does.
    fn abandon(watcher: Watcher) {
        watcher.shell.unwrap().wait().unwrap();
    }

    #[test]
    fn only_what_is_still_listed_is_killed_also_after_the_shell_was_lost() {
        let mut watcher = Watcher {
            shell: None,
            listed: Vec::new(),
        };
        let mut programs = [(); 3].map(|()| sleeper(Stdio::null()));
        let entries = programs
            .each_ref()
            .map(|program| format!("group:{}", program.id()));
        watcher.add(&entries[0]).unwrap();
        let mut lost = watcher.shell.take().unwrap();
        lost.kill().unwrap();
        let pipe = lost.stdin.take();
        lost.wait().unwrap();
        lost.stdin = pipe;
        watcher.shell = Some(lost);
        watcher.add(&entries[1]).unwrap();
        watcher.add(&entries[2]).unwrap();
        watcher.remove(&entries[1]);
        abandon(watcher);

        assert_eq!(
            programs[0].wait().unwrap().signal(),
            Some(9),
            "listed before the shell was lost"
        );
        assert_eq!(
            programs[2].wait().unwrap().signal(),
            Some(9),
            "listed after it"
        );
        assert_eq!(programs[1].try_wait().unwrap(), None, "taken off the list");
        programs[1].kill().unwrap();
        programs[1].wait().unwrap();
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_program_whose_id_was_never_told_is_found_by_its_input() {
        let mut watcher = Watcher {
            shell: None,
            listed: Vec::new(),
        };
        let (input, _feed) = io::pipe().unwrap();
        watcher
            .add(&format!(
                "input:{}",
                rustix::fs::fstat(&input).unwrap().st_ino
            ))
            .unwrap();
        let mut program = sleeper(input);
        abandon(watcher);
        assert_eq!(program.wait().unwrap().signal(), Some(9));
    }
}
