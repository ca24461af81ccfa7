//! What the stores on disk promise about their folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::*;

on!([jsonl, sqlite] {
    a_second_owner_is_refused_until_the_first_is_gone,
    only_the_owner_can_read_what_is_stored,
    a_file_in_place_of_the_folder_is_refused,
});

async fn a_second_owner_is_refused_until_the_first_is_gone(open: Open, folder: &Path) {
    let first = open(folder).unwrap();
    assert!(matches!(open(folder), Err(OpenError::InUse(_))));
    drop(first.commit(batch(|b| b.put(NOTES, "k", "1"))));
    drop(first);
    assert_eq!(
        note(&open(folder).unwrap(), "k").await.as_deref(),
        Some("1")
    );
}

async fn only_the_owner_can_read_what_is_stored(open: Open, root: &Path) {
    fn shared(path: &Path) -> Vec<std::path::PathBuf> {
        let inside = fs::read_dir(path)
            .into_iter()
            .flatten()
            .flat_map(|entry| shared(&entry.unwrap().path()));
        inside
            .chain(
                (path.metadata().unwrap().permissions().mode() & 0o077 != 0).then(|| path.into()),
            )
            .collect()
    }

    let new = root.join("made/on/demand");
    let empty = root.join("empty");
    fs::create_dir(&empty).unwrap();
    for folder in [root, &empty] {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
    }
    for folder in [&new, &empty, root] {
        let store = open(folder).unwrap();
        store
            .commit(batch(|b| b.append(event("a", 1)).put(NOTES, "k", "1")))
            .await
            .unwrap();
        let mut shared = shared(folder);
        shared.retain(|path| !new.parent().unwrap().starts_with(path) || path == root);
        assert_eq!(
            shared,
            Vec::from_iter((folder == root).then_some(root)),
            "only a folder in other use keeps its mode"
        );
    }
}

async fn a_file_in_place_of_the_folder_is_refused(open: Open, folder: &Path) {
    let file = folder.join("notes.txt");
    fs::write(&file, "mine").unwrap();
    assert!(open(&file).err().unwrap().to_string().contains("notes.txt"));
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}
