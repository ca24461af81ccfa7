//! Workers that die, freeze or cannot start.

use std::sync::atomic::Ordering::SeqCst;

use conatus_core::model::Scripted;
use conatus_core::policy::{self, Policies, RoundRobin};
use conatus_core::*;
use serde_json::json;
use tokio::time::sleep;

use super::simulated::{Member, Simulated};
use super::together::*;
use crate::behaviour::support::{SECOND, World, clock, reached, waiting};

async fn join(
    cluster: &Simulated,
    clock: Clock,
    wire: impl FnOnce(&mut HostBuilder),
) -> (Host, Member) {
    let mut host = Host::builder();
    let member = cluster.member();
    wire(host.cluster(member.clone()).clock(clock));
    (host.start().await.unwrap(), member)
}

/// For each write boundary: a worker is cut off there, a second one sees the work through, and the
/// lost one may come back. This gives how often an outcome was unknown.
async fn at_every_boundary<W: Fn(&mut HostBuilder, usize)>(
    wire: impl Fn(&World) -> W,
    percept: Percept,
    check: impl AsyncFn(&Host),
) -> usize {
    let mut unknown = 0;
    for (boundary, comes_back) in (0..).flat_map(|boundary| [(boundary, false), (boundary, true)]) {
        let cluster = Simulated::default();
        let world = World::default();
        let clock = Clock::starting_at(Timestamp::now());
        let wire = wire(&world);
        let outside = Records::of_cluster(cluster.member());
        let (lost, member) = join(&cluster, clock, |host| wire(host, 0)).await;
        member.fuse.store(boundary, SeqCst);
        tokio::time::timeout(SECOND, lost.deliver(percept.clone()))
            .await
            .ok();
        let mut heir = None;
        for _ in 0..6 {
            sleep(5 * SECOND).await;
            if member.is_cut() && heir.is_none() {
                let host = heir.insert(join(&cluster, clock, |host| wire(host, 1)).await.0);
                // The sender repeats what it has not seen acknowledged.
                host.deliver(percept.clone()).await.unwrap();
                sleep(SECOND).await;
                member.set_cut(!comes_back);
                sleep(SECOND).await;
            }
            for approval in waiting(&outside).await {
                unknown += usize::from(approval.outcome_unknown);
                // The person looks at the world before deciding.
                let has_run = world.ran().contains(&approval.tool);
                let decision = if has_run {
                    Decision::deny("oncall")
                } else {
                    Decision::approve("oncall")
                };
                outside.decide(&approval.id, decision).await.unwrap();
            }
        }
        member.fuse.store(usize::MAX, SeqCst);
        assert_eq!(world.ran(), ["write", "pay"], "at {boundary}, {comes_back}");
        check(heir.as_ref().unwrap_or(&lost)).await;
        if heir.is_none() {
            assert!(boundary > 30);
            break;
        }
    }
    unknown
}

#[tokio::test(start_paused = true)]
async fn a_turn_survives_the_loss_of_its_worker_at_any_write() {
    let check = async |host: &Host| {
        assert_eq!(answer(host, "ops.k", 1).await, "Done.");
        assert!(
            host.records()
                .dead_letters(None, 1)
                .await
                .unwrap()
                .items
                .is_empty()
        );
    };
    assert!(at_every_boundary(office, to("k", "go").with_id("once"), check).await >= 4);
}

#[tokio::test(start_paused = true)]
async fn a_handler_survives_the_loss_of_its_worker_at_any_write() {
    let percept = to(
        "a",
        "count step ask:b:peek try:write later:b:count try:pay send:b:count",
    )
    .with_id("once");
    let check = async |host: &Host| {
        assert_eq!(
            [
                ask(host, "a", "peek").await.unwrap(),
                ask(host, "b", "peek").await.unwrap()
            ],
            [1, 2]
        );
        assert!(
            host.records()
                .dead_letters(None, 1)
                .await
                .unwrap()
                .items
                .is_empty()
        );
    };
    assert!(at_every_boundary(|world| Heard::default().wire(world), percept, check).await >= 4);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_took_effect_unanswered_blocks_no_key_and_repeats_no_effect() {
    for commit in 0..40 {
        let cluster = Simulated::default();
        let heard = Heard::default();
        let world = World::default();
        let clock = clock();
        let (host, member) = join(&cluster, clock, |host| heard.wire(&world)(host, 0)).await;
        member.doubt.store(commit, SeqCst);
        for topic in ["count try:write later:a:count", "fail", "count"] {
            while host.deliver(to("a", topic).with_id(topic)).await.is_err() {}
        }
        sleep(60 * SECOND).await;
        member.doubt.store(usize::MAX, SeqCst);
        if let Some(unknown) = waiting(host.records()).await.pop() {
            host.records()
                .decide(&unknown.id, Decision::approve("oncall"))
                .await
                .unwrap();
            sleep(60 * SECOND).await;
        }
        let dead = host
            .records()
            .dead_letters(None, 10)
            .await
            .unwrap()
            .items
            .len();
        assert_eq!(ask(&host, "a", "peek").await.unwrap(), 3, "at {commit}");
        assert_eq!(world.ran().len(), 1, "at {commit}");
        assert_eq!(dead, 1, "at {commit}");
        nothing_is_left(&host).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_thaws_in_a_tool_changes_nothing() {
    let cluster = Simulated::default();
    let world = World::default();
    let clock = clock();
    let clerk = Assistant::new(
        Scripted::new()
            .calls("write", json!({"seconds": 20}))
            .says("Written."),
    )
    .named("clerk");
    let model = Scripted::new()
        .calls("ask_clerk", json!({"request": "Write"}))
        .says("Done.");
    let ops = Assistant::new(model)
        .named("ops")
        .delegate(clerk.tools(world.tools()));
    let (frozen, member) = join(&cluster, clock, |host| {
        _ = host.assistant(ops.clone()).on("*")
    })
    .await;
    frozen.deliver(to("k", "go")).await.unwrap();
    reached(&world, 1).await;
    member.set_cut(true);

    let (heir, _) = join(&cluster, clock, |host| {
        _ = host.assistant(ops.clone()).on("*")
    })
    .await;
    let approval = until(async || waiting(heir.records()).await.pop()).await;
    let before = heir.records().export("ops.k").await.unwrap();
    member.set_cut(false);
    sleep(60 * SECOND).await;
    assert_eq!(heir.records().export("ops.k").await.unwrap(), before);
    assert_eq!(frozen.snapshot().running_agents, 0);
    assert!(approval.outcome_unknown);
    assert!(waiting(heir.records()).await == [approval]);
    assert!(world.ran().len() == 1);
}

struct Killer(Member);

impl Agent for Killer {
    async fn perceive(&mut self, _: &Percept, cx: &mut Context) -> Result {
        cx.sleep(SECOND / 2).await?;
        self.0.set_cut(true);
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_percept_that_kills_workers_is_singled_out() {
    let cluster = Simulated::default();
    let heard = Heard::default();
    let clock = clock();
    for life in 0.. {
        let mut host = Host::builder();
        let member = cluster.member();
        let killer = member.clone();
        heard.wire(&World::default())(host.cluster(member.clone()).clock(clock), life);
        host.agent("killer", move || Killer(killer.clone()));
        let host = host.start().await.unwrap();
        if life == 0 {
            host.deliver(to("a", "slow innocent")).await.unwrap();
            host.agent("killer")
                .unwrap()
                .deliver(Percept::signal("poison"))
                .await
                .unwrap();
            host.deliver(to("b", "slow innocent")).await.unwrap();
        }
        sleep(60 * SECOND).await;
        if !member.is_cut() {
            let dead = host.records().dead_letters(None, 10).await.unwrap().items;
            let dead: Vec<_> = dead
                .iter()
                .map(|letter| format!("{}: {}", letter.to, letter.error))
                .collect();
            assert_eq!(dead, ["killer: the process died 7 times while handling it"]);
            assert_eq!(life, 7);
            return nothing_is_left(&host).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn work_for_an_agent_that_is_gone_is_kept() {
    let cluster = Simulated::default();
    let heard = Heard::default();
    let clock = clock();
    let (old, member) = join(&cluster, clock, |host| {
        heard.wire(&World::default())(host, 0)
    })
    .await;
    for topic in ["slow one", "two"] {
        old.deliver(to("a", topic)).await.unwrap();
    }
    member.set_cut(true);
    let (new, _) = join(&cluster, clock, |_| {}).await;
    sleep(601 * SECOND).await;
    nothing_is_left(&new).await;
    let dead = new.records().dead_letters(None, 10).await.unwrap().items;
    assert_eq!(
        dead.iter().map(|letter| &*letter.error).collect::<Vec<_>>(),
        ["there is no agent named `clerk`"; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn work_for_a_new_agent_passes_the_old_workers_by() {
    let cluster = Simulated::default();
    let heard = Heard::default();
    let clock = clock();
    let (new, _) = join(&cluster, clock, |host| {
        heard.wire(&World::default())(host, 0)
    })
    .await;
    let (old, _) = join(&cluster, clock, |host| _ = host.society()).await;
    let _older = join(&cluster, clock, |_| {}).await;
    for topic in ["call:pay", "later:d:count", "later:d:count"] {
        new.deliver(to("a", topic)).await.unwrap();
    }
    sleep(3600 * SECOND).await;
    new.deliver(to("a", "later:d:count")).await.unwrap();
    old.records()
        .decide(
            &waiting(old.records()).await[0].id,
            Decision::approve("oncall"),
        )
        .await
        .unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(ask(&new, "d", "peek").await.unwrap(), 3);
    let clerks = async |host: &Host| host.directory().with_role("clerk").await.unwrap().len();
    assert_eq!([clerks(&new).await, clerks(&old).await], [1, 0]);
}

#[tokio::test]
async fn what_a_cluster_cannot_honour_is_refused_at_the_start() {
    let mut host = Host::builder();
    host.cluster(Simulated::default().member())
        .store(store::MemoryStore::new())
        .scheduling(RoundRobin::default());
    host.policies(
        Policies::new()
            .backpressure(policy::shed(1, 2))
            .retry(policy::backoff(9)),
    );
    let topics = host.topics();
    let ordered = Policies::new().ordering(policy::by_urgency);
    let ops = host.assistant(Assistant::new(Scripted::new()).named("ops"));
    ops.policies(ordered)
        .attach_with(topics, Policies::new().admission(policy::bounded(1)));
    let Err(StartError::Wiring(problems)) = host.start().await else {
        panic!()
    };
    let problems: Vec<_> = problems
        .iter()
        .map(|problem| problem.replace(", which a cluster cannot honour", ""))
        .collect();
    let of_host = "the host has `store`; the host has a scheduling policy; the host has a backpressure policy";
    assert_eq!(
        problems.join("; "),
        format!("{of_host}; `ops` has an admission policy; `ops` has an ordering policy")
    );
}

#[tokio::test]
async fn a_cluster_is_refused_as_the_store_of_one_host() {
    let mut host = Host::builder();
    host.store(std::sync::Arc::new(Simulated::default().member()));
    let Err(StartError::Wiring(problems)) = host.start().await else {
        panic!()
    };
    assert_eq!(
        problems,
        [
            "the store is a cluster, whose work hosts must claim: pass it to `cluster`, not to `store`"
        ]
    );
}
