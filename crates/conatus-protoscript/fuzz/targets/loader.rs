//! Any bytes as a manifest, a project file and an include, with a zero byte between them.

#![no_main]

mod common;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let [manifest, ..] =
        ["agentkit.json", "Project.pts", "More.pts"].map(|name| common::write(name, parts.next().unwrap_or_default()));
    if let Err(error) = common::loader().load(manifest) {
        assert!(!error.diagnostics.is_empty());
        assert!(error.to_string().chars().all(|c| c == '\n' || !c.is_control()));
    }
});
