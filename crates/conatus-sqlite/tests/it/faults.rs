//! Real faults: a process that is killed, and a system that refuses to write. Each test runs itself
//! again as a child.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use conatus_core::store::StoreError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::*;

on!([jsonl, sqlite] {
    a_kill_frees_the_folder_and_loses_no_batch_that_resolved,
    a_full_disk_fails_the_batch_and_the_store_goes_on_when_there_is_room,
});

const FOLDER: &str = "CONATUS_TEST_CHILD_FOLDER";

fn folder_of_child() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

/// The shell has the child ignore the signal that a write past the file size limit would otherwise
/// end it with.
fn run_as_child(folder: &Path) -> Child {
    Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "--nocapture",
            std::thread::current().name().unwrap(),
        ])
        .envs([(FOLDER, folder), ("TMPDIR", folder)])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn step(n: u64, text: &str) -> Batch {
    batch(|b| {
        b.append(saying("a", n, text))
            .append(event("b", n))
            .put(NOTES, "count", n.to_string())
    })
}

/// How many steps are stored, none of which may be there in part.
async fn whole_steps(store: &impl Store) -> u64 {
    let count = note(store, "count")
        .await
        .map_or(0, |count| count.parse().unwrap());
    for id in ["a", "b"] {
        assert_eq!(sequences(store, id).await, Vec::from_iter(1..=count));
    }
    count
}

async fn a_kill_frees_the_folder_and_loses_no_batch_that_resolved(open: Open, folder: &Path) {
    if let Some(folder) = folder_of_child() {
        let store = open(&folder).unwrap();
        for n in whole_steps(&store).await + 1.. {
            store.commit(step(n, "hello")).await.unwrap();
            println!("\nstored {n}");
        }
    }
    for round in 0..12 {
        let mut child = run_as_child(folder);
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut resolved =
            lines.filter_map(|line| line.unwrap().strip_prefix("stored ")?.parse::<u64>().ok());
        let seen = resolved.nth(round % 3).unwrap();
        assert!(matches!(open(folder), Err(OpenError::InUse(_))));
        // Only spreads the kills over the stages of a commit.
        std::thread::sleep(std::time::Duration::from_micros(170 * round as u64));
        child.kill().unwrap();
        child.wait().unwrap();
        let last = resolved.last().unwrap_or(seen);
        assert!((last..=last + 1).contains(&whole_steps(&open(folder).unwrap()).await));
    }
}

async fn a_full_disk_fails_the_batch_and_the_store_goes_on_when_there_is_room(
    open: Open,
    folder: &Path,
) {
    let Some(folder) = folder_of_child() else {
        let output = run_as_child(folder).wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
        assert!(whole_steps(&open(folder).unwrap()).await > 2);
        return;
    };
    let store = open(&folder).unwrap();
    let text = "x".repeat(20_000);
    let room = getrlimit(Resource::Fsize);
    setrlimit(
        Resource::Fsize,
        Rlimit {
            current: Some(256 * 1024),
            ..room
        },
    )
    .unwrap();
    let mut stored = 0;
    let mut failures = 0;
    while failures < 5 {
        match store.commit(step(stored + 1, &text)).await {
            Ok(()) => stored += 1,
            Err(StoreError::Failed(why))
                if why.contains("disk is full") || why.contains("too large") =>
            {
                failures += 1
            }
            Err(other) => panic!("{other}"),
        }
        assert_eq!(whole_steps(&store).await, stored);
        assert!(stored < 100);
    }
    setrlimit(Resource::Fsize, room).unwrap();
    store.commit(step(stored + 1, &text)).await.unwrap();
    assert_eq!(whole_steps(&store).await, stored + 1);
}
