//! Finding agents.

use conatus_core::society::Entry;
use conatus_core::store::MemoryStore;
use conatus_core::{Address, Error, HostBuilder, Percept, Result, testing};

use crate::society_support::{Does, count_rows, start};

const IDLE: Does = Does(|_, _| Box::pin(async { Ok(()) }));

fn names(entries: &[Entry]) -> Vec<String> {
    entries
        .iter()
        .map(|entry| entry.address.to_string())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn every_agent_is_entered_from_the_start_and_keeps_its_roles() -> Result {
    let host = start(|host| {
        host.agent("Abacus", || IDLE)
            .role("Worker")
            .skill("SQL")
            .description("Counts.");
        host.agent("abacus", || IDLE).role("worker").role("WORKER");
        host.agent("boss", || IDLE).role("workers").skill("worker");
    })
    .await;
    host.agent("Abacus")?
        .ask::<()>(Percept::signal("work"))
        .await?;
    let mut directory = host.directory();
    assert_eq!(
        names(&directory.with_role("wORKER").await?),
        ["Abacus", "abacus"]
    );
    assert_eq!(names(&directory.with_skill("sql").await?), ["Abacus"]);
    let abacus = Entry::new(Address::new("Abacus"))
        .role("Worker")
        .skill("SQL")
        .description("Counts.");
    assert_eq!(directory.find(&Address::new("Abacus")).await?, Some(abacus));
    assert_eq!(directory.find(&Address::new("ABACUS")).await?, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn registering_replaces_and_unregistering_leaves_nothing() -> Result {
    let host = start(|host| _ = host.keyed("truck", |_| IDLE)).await;
    let mut directory = host.directory();
    let seven = Address::keyed("truck", "7");
    directory
        .register(Entry::new(seven.clone()).role("idle"))
        .await?;
    directory
        .register(Entry::new(seven.clone()).role("busy"))
        .await?;
    assert!(directory.with_role("idle").await?.is_empty());
    assert_eq!(names(&directory.with_role("busy").await?), ["truck/7"]);
    let page = directory.list(None, 1).await?;
    let last = directory.list(page.next.as_deref(), 1).await?;
    assert_eq!(
        names(&[page.items, last.items].concat()),
        ["truck", "truck/7"]
    );
    assert_eq!(last.next, None);
    assert!(directory.unregister(&seven).await?);
    assert!(!directory.unregister(&seven).await?);
    assert_eq!(count_rows(&host, "directory_index").await, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bad_entry_is_refused_with_its_cause() {
    let host = start(|host| _ = host.agent("clerk", || IDLE)).await;
    let clerk = || Entry::new(Address::new("clerk"));
    for (entry, problem) in [
        (Entry::new(Address::new("")), "there is no agent named \"\""),
        (
            Entry::new(Address::keyed("clerk", "1")),
            "`clerk` is not keyed",
        ),
        (clerk().skill(" "), "cannot be blank"),
        (clerk().description("x".repeat(20_000)), "at most 16 KiB"),
        (
            (0..257).fold(clerk(), |entry, n| entry.role(n.to_string())),
            "at most 256",
        ),
    ] {
        let error = host.directory().register(entry).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    let mut host = testing::builder(1);
    host.society();
    host.agent("clerk", || IDLE).role("");
    assert!(
        host.start()
            .await
            .unwrap_err()
            .to_string()
            .contains("`clerk`: a role or skill cannot be blank")
    );
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_registrations_unless_the_program_has_changed() -> Result {
    let store = MemoryStore::new();
    let add = |host: &mut HostBuilder, role: &str| {
        host.store(store.clone());
        host.agent("changed", || IDLE).role(role);
        host.agent("left", || IDLE).role("crew");
        host.keyed("same", |_| IDLE);
    };
    let host = start(|host| {
        add(host, "old");
        host.keyed("dropped", |_| IDLE);
        host.keyed("unkeyed", |_| IDLE);
    })
    .await;
    let instances = ["same", "dropped", "unkeyed"].map(|agent| Address::keyed(agent, "1"));
    for address in instances
        .into_iter()
        .chain(["changed", "same", "dropped"].map(Address::new))
    {
        host.directory()
            .register(Entry::new(address).role("crew"))
            .await?;
    }
    host.directory().unregister(&Address::new("left")).await?;
    host.stop().await;

    let host = start(|host| {
        add(host, "new");
        host.agent("unkeyed", || IDLE);
    })
    .await;
    assert_eq!(
        names(&host.directory().with_role("crew").await?),
        ["left", "same", "same/1"]
    );
    assert_eq!(
        names(&host.directory().with_role("new").await?),
        ["changed"]
    );
    assert_eq!(
        names(&host.directory().list(None, 10).await?.items),
        ["changed", "left", "same", "same/1", "unkeyed"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_retried_handler_finds_what_it_found_before() -> Result {
    let resigns = Does(|_, cx| {
        Box::pin(async move {
            let me = cx.address().clone();
            let crew = cx.directory().with_role("crew").await?.len();
            let was_there = cx.directory().unregister(&me).await?;
            cx.reply((crew, was_there));
            if cx.attempt() == 1 {
                Err(Error::msg("not yet"))
            } else {
                Ok(())
            }
        })
    });
    let host = start(|host| _ = host.agent("sailor", move || resigns).role("crew")).await;
    assert_eq!(
        host.agent("sailor")?
            .ask::<(usize, bool)>(Percept::signal("resign"))
            .await?,
        (1, true)
    );
    assert!(host.directory().with_role("crew").await?.is_empty());
    Ok(())
}
