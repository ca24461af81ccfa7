//! A week of an on-call agent's life, drawn from a seed: outages, rate limits, storms, bad keys,
//! slow people, kills, full disks and clock jumps. `CONATUS_WEEKS=1000` runs that many seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use conatus_core::engine::On;
use conatus_core::model::{ModelError, Usage};
use conatus_core::testing::SettableClock;
use conatus_core::tool::{Effect, Invocation, Tool};
use conatus_core::{
    Assistant, Clock, Decision, EventState, Host, HostBuilder, Percept, Timestamp, TokenBudget,
    WaitingFor,
};
use conatus_extras::Cron;
use jiff::SignedDuration;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::behaviour::disk::Disk;
use crate::behaviour::provider::{Provider, calls, says, turn_of};
use crate::behaviour::support::{DAY, SECOND, waiting};
use crate::behaviour::waiting::MINUTE;

const REQUEST: u64 = 1000;
const BUDGET: u64 = 250 * REQUEST;
const MONTH: SignedDuration = SignedDuration::from_hours(30 * 24);
const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// All that outlives a process.
struct World {
    random: fastrand::Rng,
    disk: Disk,
    model: Provider,
    /// The true time.
    now: Timestamp,
    is_clock_ahead: bool,
    is_disk_full: bool,
    sent: u64,
    /// Events whose sender has had no answer, and will send them again.
    unacknowledged: Vec<Percept>,
    /// Acknowledged events that have not been seen closed.
    open: BTreeMap<String, Percept>,
    /// How often each unsafe call has run, and which approvals to run one again were given, by its
    /// ticket.
    runs: Arc<Mutex<BTreeMap<u64, usize>>>,
    reruns: BTreeMap<u64, BTreeSet<String>>,
    /// Tokens that the provider billed and that a kill or a full disk kept from the record.
    unrecorded: u64,
    seen: BTreeSet<&'static str>,
}

/// Reads the clock as a life ends, however it does.
struct Alive<'a>(&'a mut World, Clock);

impl Drop for Alive<'_> {
    fn drop(&mut self) {
        self.0.now = self.1.after(SECOND);
    }
}

/// What the model does depends on the kind of the first alert that it reads.
fn on_call() -> Provider {
    let tickets = AtomicU64::new(0);
    let model = Provider::new(move |request| {
        let (text, round) = turn_of(request);
        let ticket = json!({"ticket": tickets.fetch_add(1, Ordering::Relaxed)});
        let kind = text
            .split("\"kind\":\"")
            .nth(1)
            .and_then(|rest| rest.split('"').next())
            .unwrap_or(&text);
        match (kind, round) {
            _ if request.tools.is_empty() => says("I found nothing."),
            ("refused", _) => Err(ModelError::new("status 400")),
            ("endless", _) | ("scale" | "restart", 0) => calls("metrics", json!({})),
            ("scale", 1) | ("Scale it.", 0) => calls("scale", ticket),
            ("restart", 1) => calls("restart", ticket),
            ("database", 0) => calls("ask_dba", json!({"request": "Scale it."})),
            _ => says("Done."),
        }
    });
    model.state().usage = Usage::new(REQUEST, 0);
    model
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            disk: Disk::new(),
            model: on_call(),
            now: START,
            is_clock_ahead: false,
            is_disk_full: false,
            sent: 0,
            unacknowledged: Vec::new(),
            open: BTreeMap::new(),
            runs: Arc::default(),
            reruns: BTreeMap::new(),
            unrecorded: 0,
            seen: BTreeSet::new(),
        }
    }

    fn tool(&self, name: &str, effect: Effect) -> Tool {
        let runs = self.runs.clone();
        let schema = json!({"type": "object", "properties": {"ticket": {"type": "integer"}}});
        let run = move |call: Invocation| {
            if let Some(ticket) = call.arguments["ticket"].as_u64() {
                *runs.lock().entry(ticket).or_default() += 1;
            }
            async {
                sleep(3 * SECOND).await;
                Ok("done".into())
            }
        };
        Tool::dynamic(name, "A tool.", schema, run).effect(effect)
    }

    fn wire(&self, host: &mut HostBuilder) {
        let model = self.model.with_admission(None);
        let dba = Assistant::new(model.clone())
            .named("dba")
            .tool(self.tool("scale", Effect::Write));
        let tools = [
            ("metrics", Effect::Pure),
            ("scale", Effect::Write),
            ("restart", Effect::External),
        ];
        let ops = Assistant::new(model)
            .named("ops")
            .tools(tools.map(|(name, effect)| self.tool(name, effect)))
            .delegate(dba)
            .turns_per_hour(10)
            .budget(TokenBudget {
                tokens_per_day: Some(BUDGET),
                ..TokenBudget::default()
            });
        let storms = On::topic("storm")
            .when(|percept| Ok(percept.payload::<Value>()?["kind"] != "info"))
            .batch(30 * SECOND, 5 * MINUTE);
        host.assistant(ops)
            .on("alert")
            .on(storms)
            .on("schedule/review");
        host.runner(
            host.topics(),
            Cron::every("review", Duration::from_hours(6)).unwrap(),
        );
    }

    /// Runs processes, one after another, until one gets to the end of `life`.
    fn run(&mut self, life: impl AsyncFn(&mut Self, &Host, SettableClock) -> bool) {
        let disk = self.disk.clone();
        let mut is_over = false;
        while !is_over {
            self.set_disk_full(false);
            let ended = disk.life(async |mut host| {
                let true_clock = Clock::starting_at(self.now);
                let clock = SettableClock::new(true_clock);
                if self.is_clock_ahead {
                    clock.jump(MONTH);
                }
                self.wire(host.clock(clock.clock()));
                let world = Alive(self, true_clock);
                let host = host.start().await.unwrap();
                world.0.unrecorded = world.0.billed_and_not_recorded(&host).await;
                // Senders try again at once. After a jump of the clock, a repeat would be past its
                // window.
                world.0.send(&host).await;
                world.0.check(&host).await;
                life(world.0, &host, clock).await
            });
            is_over = ended == Some(true);
        }
    }

    fn set_disk_full(&mut self, is_full: bool) {
        self.is_disk_full = is_full;
        self.disk.set_full(is_full);
    }

    fn raise(&mut self, topic: &'static str, key: Option<usize>) {
        let kinds = [
            "plain", "plain", "plain", "info", "scale", "scale", "restart", "database",
        ];
        let kind = match self.random.u32(..60) {
            0 => "endless",
            1 => "refused",
            _ => kinds[self.random.usize(..kinds.len())],
        };
        self.sent += 1;
        let mut percept = Percept::new(topic, json!({"kind": kind})).with_id(self.sent.to_string());
        if let Some(key) = key {
            percept = percept.with_key(format!("service-{key}"));
        }
        self.unacknowledged.push(if self.random.bool() {
            percept.merging("group")
        } else {
            percept
        });
    }

    async fn send(&mut self, host: &Host) {
        while let Some(percept) = self.unacknowledged.first().cloned() {
            if host.deliver(percept.clone()).await.is_err() {
                return;
            }
            self.unacknowledged.remove(0);
            self.open.insert(percept.id().unwrap().into(), percept);
        }
    }

    async fn decide(&mut self, host: &Host, share: f64) {
        for approval in waiting(host.records()).await {
            if self.random.f64() >= share {
                continue;
            }
            let approves = self.random.bool();
            if approval.outcome_unknown {
                self.seen.insert("an unknown outcome");
                if approves {
                    let ticket = approval.arguments["ticket"].as_u64().unwrap();
                    self.reruns
                        .entry(ticket)
                        .or_default()
                        .insert(approval.id.clone());
                }
            }
            let decision = if approves {
                Decision::approve("oncall")
            } else {
                Decision::deny("oncall")
            };
            // The disk may be full.
            let _ = host.records().decide(&approval.id, decision).await;
        }
    }

    /// Does one thing, and says whether the process goes on.
    async fn step(&mut self, host: &Host, clock: SettableClock) -> bool {
        let service = self.random.usize(..4);
        match self.random.u32(..100) {
            0..22 => self.raise("alert", Some(service)),
            22..28 => (0..self.random.u32(5..30)).for_each(|_| self.raise("alert", None)),
            28..31 => (0..self.random.u32(5..20)).for_each(|_| self.raise("alert", Some(service))),
            31..38 => (0..self.random.u32(5..30)).for_each(|_| self.raise("storm", Some(service))),
            38..42 => self.model.set_down(true),
            42..44 => self.model.state().failure = Some(ModelError::unavailable("status 401")),
            44..56 => self.model.set_down(false),
            56..60 => self.model.state().capacity = [1, 3, 20][self.random.usize(..3)],
            60..70 => self.decide(host, 0.7).await,
            70..76 => self.disk.kill_at(self.random.usize(..120)),
            76..78 => return false,
            78..80 => {
                self.set_disk_full(false);
                host.stop().await;
                return false;
            }
            80..83 => self.set_disk_full(true),
            83..85 if !self.is_clock_ahead => {
                self.is_clock_ahead = true;
                clock.jump(MONTH);
            }
            85..88 => {
                let _ = host.records().retry_dead_letters().await;
            }
            88..90 => {
                let _ = host.cancel(&format!("ops.service-{service}")).await;
            }
            _ => {}
        }
        self.send(host).await;
        let longest = if self.is_disk_full {
            120
        } else {
            [2, 20, 600, 4 * 3600][self.random.usize(..4)]
        };
        sleep(Duration::from_millis(self.random.u64(..longest * 1000))).await;
        self.check(host).await;
        if self.is_disk_full && self.random.bool() {
            self.set_disk_full(false);
            self.unrecorded = self.billed_and_not_recorded(host).await;
        }
        if self.is_clock_ahead && self.random.bool() {
            self.is_clock_ahead = false;
            clock.jump(-MONTH);
        }
        true
    }

    async fn billed_and_not_recorded(&self, host: &Host) -> u64 {
        let days = host.records().usage(None, 1000).await.unwrap().items;
        self.model.state().served as u64 * REQUEST
            - days.iter().map(|day| day.own.total()).sum::<u64>()
    }

    /// The store answers at once, so nothing moves while this runs.
    async fn check(&mut self, host: &Host) {
        tokio::task::unconstrained(async {
            self.check_account(host).await;
            for (ticket, runs) in self.runs.lock().iter() {
                let allowed = 1 + self.reruns.get(ticket).map_or(0, BTreeSet::len);
                assert!(*runs <= allowed, "the call {ticket} ran {runs} times");
            }
            for day in host.records().usage(None, 1000).await.unwrap().items {
                let spent = day.own.total() + day.delegated.total();
                assert!(spent <= BUDGET + REQUEST, "{day:?}");
                if spent >= BUDGET {
                    self.seen.insert("a spent budget");
                }
            }
            if !self.is_disk_full {
                let unrecorded = self.billed_and_not_recorded(host).await;
                assert!(
                    unrecorded <= self.unrecorded,
                    "{unrecorded} tokens were billed and not counted"
                );
            }
        })
        .await;
    }

    async fn check_account(&mut self, host: &Host) {
        let records = host.records();
        let letters = records.dead_letters(None, 1000).await.unwrap().items;
        let mut dead: Vec<_> = letters
            .iter()
            .filter_map(|letter| letter.percept.id())
            .collect();
        for id in self.open.keys().cloned().collect::<Vec<_>>() {
            let entries = records.account(&id).await.unwrap();
            let [entry] = &entries[..] else {
                panic!("the event {id} has the entries {entries:#?}")
            };
            let count = dead.extract_if(.., |other| *other == id).count();
            assert_eq!(
                count,
                usize::from(entry.state == EventState::DeadLetter),
                "{entry:#?}"
            );
            self.seen.insert(match (entry.state, entry.waiting_for) {
                (EventState::Filtered, _) => "filtered",
                (EventState::Merged, _) => "merged",
                (EventState::Answered, _) => "answered",
                (EventState::Cancelled, _) => "cancelled",
                (EventState::DeadLetter, _) => "a dead letter",
                (_, Some(WaitingFor::Model)) => "waiting for the model",
                (_, Some(WaitingFor::Person)) => "waiting for a person",
                (_, Some(WaitingFor::Time)) => "slowed",
                _ => "waiting",
            });
            // A merged event is closed once the one that it is merged into is.
            let state = match &entry.merged_into {
                Some(leader) => records.account(leader).await.unwrap()[0].state,
                None => entry.state,
            };
            if !matches!(state, EventState::Waiting | EventState::DeadLetter) {
                self.open.remove(&id);
            }
        }
        let is_known = |id: &&str| {
            self.unacknowledged
                .iter()
                .any(|percept| percept.id() == Some(id))
        };
        dead.retain(|id| !id.starts_with("schedule/") && !is_known(id));
        assert_eq!(dead, [""; 0], "these are closed, and dead letters too");
        let status = records.status().await;
        assert_eq!(
            status.agents.get("ops").map_or(0, |ops| ops.dead_letters),
            letters.len() as u64
        );
        assert!(letters.is_empty() || !status.ok);
    }

    /// With every trouble over and people at work, all that waits must end by itself.
    async fn settle(&mut self, host: &Host, clock: SettableClock) {
        if std::mem::take(&mut self.is_clock_ahead) {
            clock.jump(-MONTH);
        }
        self.model.set_down(false);
        self.disk.kill_at(usize::MAX);
        self.send(host).await;
        for _ in 0..24 * 12 {
            self.decide(host, 1.0).await;
            sleep(5 * MINUTE).await;
            if host.status().await.agents["ops"].waiting.is_empty() {
                break;
            }
        }
        self.check(host).await;
        for letter in host.records().dead_letters(None, 1000).await.unwrap().items {
            host.records()
                .discard_dead_letter(&letter.id)
                .await
                .unwrap();
        }
        self.check(host).await;
        if let Some(id) = self.open.keys().next() {
            panic!(
                "this event never ended: {:#?}",
                host.records().account(id).await
            );
        }
    }
}

fn week(seed: u64) -> BTreeSet<&'static str> {
    let mut world = World::new(seed);
    world.run(async |world, host, clock| {
        let end = START.checked_add(7 * DAY).unwrap();
        while world.is_clock_ahead || clock.clock().now() < end {
            if !world.step(host, clock).await {
                return false;
            }
        }
        true
    });
    world.run(async |world, host, clock| {
        world.settle(host, clock).await;
        true
    });
    assert!(world.unacknowledged.is_empty());
    world.seen
}

#[test]
fn every_event_is_in_one_state_no_unsafe_call_runs_twice_and_no_budget_is_overspent() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("CONATUS_FIRST_WEEK", 0);
    let mut seen = BTreeSet::new();
    for seed in first..first + number("CONATUS_WEEKS", 4) {
        println!("seed {seed}");
        seen.extend(week(seed));
    }
    // Otherwise the weeks were too kind to show anything.
    assert_eq!(seen.len(), 11, "{seen:?}");
}
