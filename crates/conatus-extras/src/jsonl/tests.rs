//! What is particular to these files.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;

use super::*;
use conatus_core::Timestamp;
use conatus_core::event::EventKind;
use conatus_core::model::Message;

const NOTES: Table = Table("notes");

fn event(id: &str, sequence: u64) -> Event {
    let message = Message::user(format!("número {sequence} 🦀 \"quoted\"\u{7}"));
    Event::new(
        id,
        sequence,
        Timestamp::UNIX_EPOCH,
        EventKind::MessageAdded { message },
    )
}

fn lines(sequences: impl IntoIterator<Item = u64>) -> String {
    sequences
        .into_iter()
        .map(|sequence| encode(&event("a", sequence)).unwrap() + "\n")
        .collect()
}

fn appending(id: &str, sequence: u64) -> Batch {
    Batch::default().append(event(id, sequence)).clone()
}

/// A store, and the path of its conversation `a`.
fn store() -> (tempfile::TempDir, JsonlStore, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let store = JsonlStore::open(&folder).unwrap();
    let file = folder.path().join("a.jsonl");
    (folder, store, file)
}

async fn sequences(store: &JsonlStore, after: u64, limit: usize) -> Result<Vec<u64>, StoreError> {
    Ok(store
        .events("a", after, limit)
        .await?
        .iter()
        .map(|event| event.sequence)
        .collect())
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                contents(&path)
            } else {
                [(path.clone(), fs::read(path).unwrap())].into()
            }
        })
        .collect()
}

#[tokio::test]
async fn a_conversation_is_one_file_with_an_event_on_each_line() {
    let (_folder, store, file) = store();
    for sequence in 1..=3 {
        store.commit(appending("a", sequence)).await.unwrap();
    }
    assert_eq!(fs::read_to_string(file).unwrap(), lines(1..=3));
}

#[tokio::test]
async fn a_line_torn_at_any_byte_is_ignored_and_then_replaced() {
    let (_folder, store, file) = store();
    let whole = lines(1..=2);
    let first = lines([1]).len();
    for cut in 0..whole.len() - 1 {
        let kept = u64::from(cut >= first - 1);
        let zeros = if cut % 2 == 0 && cut != first - 1 {
            30
        } else {
            0
        };
        fs::write(&file, [&whole.as_bytes()[..cut], &vec![0; zeros]].concat()).unwrap();
        assert_eq!(
            sequences(&store, 0, 9).await.unwrap().len() as u64,
            kept,
            "cut at {cut}"
        );
        if cut % 16 == 0 || cut == first - 1 {
            store.commit(appending("a", kept + 1)).await.unwrap();
            assert_eq!(
                fs::read_to_string(&file).unwrap(),
                lines(1..=kept + 1),
                "cut at {cut}"
            );
        }
    }
}

#[test]
fn a_line_torn_inside_any_kind_of_value_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let line = r#"{"a":[-1.5e-7,true,null,"\ud83e\udd80"]}"#;
    for cut in 0..line.len() {
        fs::write(folder.path().join("a.jsonl"), lines([1]) + &line[..cut]).unwrap();
        assert_eq!(
            log::tail(folder.path(), "a").unwrap().sequence,
            1,
            "cut at {cut}"
        );
    }
}

#[tokio::test]
async fn a_file_that_an_editor_saved_reads_the_same_and_can_be_continued() {
    let (_folder, store, file) = store();
    let clean = lines(1..=2);
    let spaced = clean.replace('\n', " \n\n\t");
    for saved in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        spaced,
        clean.trim_end().into(),
    ] {
        fs::write(&file, &saved).unwrap();
        store.commit(appending("a", 3)).await.unwrap();
        assert_eq!(
            store.events("a", 0, 9).await.unwrap(),
            [1, 2, 3].map(|n| event("a", n)),
            "{saved:?}"
        );
    }
}

#[tokio::test]
async fn damage_is_named_by_its_line_and_left_as_it_is() {
    let (_folder, store, file) = store();
    let foreign = encode(&event("b", 201)).unwrap() + "\n";
    for (rest, cause) in [
        (
            format!("{{\"version\":1,\n{}", lines([202])),
            "EOF while parsing",
        ),
        ("{\"version\":1,\n".into(), "EOF while parsing"),
        ("{}".into(), "missing field"),
        ("a note to myself".into(), "expected value"),
        (lines([200]), "event 200 is out of order"),
        (foreign, "the event is of conversation \"b\""),
    ] {
        let damaged = lines(1..=200) + &rest;
        fs::write(&file, &damaged).unwrap();
        for error in [
            sequences(&store, 0, 999).await.unwrap_err(),
            store.commit(appending("a", 201)).await.unwrap_err(),
        ] {
            assert!(
                error
                    .to_string()
                    .contains(&format!("a.jsonl` is damaged at line 201: {cause}")),
                "{error}"
            );
        }
        assert_eq!(fs::read_to_string(&file).unwrap(), damaged);
    }
}

#[tokio::test]
async fn appending_and_paging_do_not_read_the_whole_file() {
    let (_folder, store, file) = store();
    fs::write(&file, format!("unreadable\n{}", lines(2..=2000))).unwrap();
    store.commit(appending("a", 2001)).await.unwrap();
    for after in (100..1999).step_by(97) {
        assert_eq!(
            sequences(&store, after, 2).await.unwrap(),
            [after + 1, after + 2]
        );
    }
    assert_eq!(sequences(&store, 2000, 9).await.unwrap(), [2001]);
    assert!(sequences(&store, 0, 1).await.is_err());
}

#[test]
fn names_stay_in_the_folder_and_differ_even_where_case_does_not_count() {
    let long = "é".repeat(300);
    let ids = [
        "a", "A", "%41", "", ".", "..", "../a", "/a", "a\\b", "c:", "nul", "com1", "é", "e\u{301}",
        "a\0", "a.",
    ];
    let ids = ids
        .map(String::from)
        .into_iter()
        .chain([format!("{long}a"), format!("{long}A")]);
    let mut seen = HashSet::new();
    for name in ids.map(|id| name::log(&id)) {
        let stem = name.strip_suffix(".jsonl").unwrap();
        assert!(
            stem.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_%~".contains(&byte)),
            "{name}"
        );
        assert!(name.len() <= 255, "{name}");
        assert!(stem != "nul", "{name}");
        assert!(stem != "com1", "{name}");
        assert!(seen.insert(name.to_lowercase()), "{name}");
    }
}

#[test]
fn a_batch_that_a_crash_interrupts_is_undone_whichever_files_it_had_reached() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Files::open(Folder::own(folder.path()).unwrap()).unwrap();
    let mut first = appending("a", 1);
    first
        .append(event("b", 1))
        .append(event("b", 2))
        .put(NOTES, "changed", "1")
        .put(NOTES, "deleted", "1");
    open().commit(&first).unwrap();
    let before = contents(folder.path());

    let mut second = appending("a", 2);
    second
        .forget("b", 1..=1)
        .put(NOTES, "changed", "2")
        .delete(NOTES, "deleted")
        .put(NOTES, "new", "2");
    for reached in 0..1 << second.writes.len() {
        let files = open();
        let undo = Plan::of(folder.path(), &second)
            .unwrap()
            .inverse(folder.path())
            .unwrap();
        files.note(&encode(&undo).unwrap()).unwrap();
        let writes = second
            .writes
            .iter()
            .enumerate()
            .filter(|(index, _)| reached >> index & 1 == 1);
        let mut part = Batch::default();
        part.writes = writes.map(|(_, write)| write.clone()).collect();
        Plan::of(folder.path(), &part)
            .unwrap()
            .apply(folder.path())
            .unwrap();
        drop(files);

        open();
        assert_eq!(contents(folder.path()), before, "{reached:b}");
    }
}

#[test]
fn an_undo_file_that_names_a_file_elsewhere_is_refused() {
    let outside = tempfile::tempdir().unwrap();
    let folder = outside.path().join("data");
    fs::create_dir(&folder).unwrap();
    fs::write(outside.path().join("mine"), "kept").unwrap();
    fs::write(folder.join(UNDO), r#"{"../mine":{"keep":0,"text":""}}"#).unwrap();
    assert!(
        JsonlStore::open(&folder)
            .unwrap_err()
            .to_string()
            .contains("not a file of the store")
    );
    assert!(outside.path().join("mine").exists());
}
