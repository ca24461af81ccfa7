//! Each example shows what it says it does, in simulated time.

#[path = "../../examples/hello_kernel.rs"]
mod hello_kernel;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Once;
use std::time::Duration;

use conatus::testing::simulate;
use conatus::{AgentSnapshot, HostBuilder, Snapshot};
use hello_kernel::{
    hello_aware, hello_loop, hello_mape, hello_reactive, hello_slack, hello_society, hello_tools,
};
use tokio::time::Instant;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Default, PartialEq)]
struct Line {
    at: Duration,
    agent: String,
    attempt: String,
    message: String,
}

thread_local! {
    /// A simulation runs on the thread of its test.
    static TRANSCRIPT: RefCell<Option<(Instant, Vec<Line>)>> = const { RefCell::new(None) };
}

struct Transcriber;

impl<S: tracing::Subscriber> Layer<S> for Transcriber {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        TRANSCRIPT.with_borrow_mut(|transcript| {
            let Some((start, lines)) = transcript else {
                return;
            };
            let mut line = Line {
                at: start.elapsed(),
                ..Line::default()
            };
            event.record(
                &mut |field: &Field, value: &dyn std::fmt::Debug| match field.name() {
                    "agent" => line.agent = format!("{value:?}"),
                    "attempt" => line.attempt = format!("{value:?}"),
                    "message" => line.message = format!("{value:?}"),
                    _ => {}
                },
            );
            lines.extend(
                (*event.metadata().level() == tracing::Level::INFO && !line.agent.is_empty())
                    .then_some(line),
            );
        });
    }
}

struct Run {
    lines: Vec<Line>,
    snapshot: Snapshot,
}

impl Run {
    fn of(seed: u64, time: Duration, add: impl FnOnce(&mut HostBuilder)) -> Self {
        static SUBSCRIBE: Once = Once::new();
        let info = tracing::level_filters::LevelFilter::INFO;
        SUBSCRIBE.call_once(|| {
            tracing_subscriber::registry()
                .with(info)
                .with(Transcriber)
                .init()
        });
        let snapshot = simulate(seed, async |mut host| {
            TRANSCRIPT.set(Some((Instant::now(), Vec::new())));
            add(&mut host);
            let host = host.start().await.unwrap();
            tokio::time::sleep(time).await;
            host.stop().await;
            host.snapshot()
        });
        assert_eq!(snapshot.outcomes.failed, 0);
        assert_eq!(snapshot.faults, 0);
        Self {
            lines: TRANSCRIPT.take().unwrap().1,
            snapshot,
        }
    }

    /// Every tick in `ticks` seconds, with time for the last one's work.
    fn ticking(ticks: u32, add: fn(&mut HostBuilder) -> &mut conatus::Registration) -> Self {
        Self::of(1, SECOND * ticks + Duration::from_millis(999), |host| {
            add(host).every(SECOND);
        })
    }

    fn messages(&self) -> Vec<&str> {
        self.after("")
    }

    fn after(&self, prefix: &str) -> Vec<&str> {
        self.lines
            .iter()
            .filter_map(|line| line.message.strip_prefix(prefix))
            .collect()
    }

    fn agent(&self, name: &str) -> &AgentSnapshot {
        self.snapshot
            .agents
            .iter()
            .find(|agent| agent.id == name)
            .unwrap()
    }
}

#[test]
fn the_loop_greets_every_tick_and_retries_about_one_in_three() {
    let run = Run::ticking(300, hello_loop::add);
    let retries: Vec<_> = run
        .lines
        .windows(2)
        .filter(|pair| pair[1].attempt == "2")
        .collect();
    assert!(
        (70..130).contains(&retries.len()),
        "{} retries",
        retries.len()
    );
    assert!(
        retries
            .iter()
            .all(|pair| pair[0].message == pair[1].message)
    );
    assert_eq!(run.messages().last(), Some(&"hello number 300"));
}

#[test]
fn the_thermostat_runs_its_phases_in_order_and_remembers_what_it_did() {
    let run = Run::ticking(60, hello_mape::add);
    let mut running = "";
    let mut devices = BTreeSet::new();
    for cycle in run.messages().chunks(4) {
        let celsius: f64 = cycle[0]
            .strip_prefix("monitor: ")
            .unwrap()
            .strip_suffix(" °C")
            .unwrap()
            .parse()
            .unwrap();
        assert!((20.0..=25.0).contains(&celsius));
        let (need, device) = if celsius > 22.5 {
            ("Cool", "fan")
        } else {
            ("Heat", "heater")
        };
        let verb = if running == device {
            "keep"
        } else {
            "switch to"
        };
        let rest = format!("analyze: {need}; plan: run the {device}; execute: {verb} the {device}");
        assert_eq!(cycle[1..].join("; "), rest);
        running = device;
        devices.insert(device);
    }
    assert_eq!(devices.len(), 2);
}

#[test]
fn the_tool_echoes_and_moves_the_tool_metrics() {
    let run = Run::ticking(5, hello_tools::add);
    assert_eq!(
        run.after("echoed: hello from item ")
            .iter()
            .collect::<BTreeSet<_>>()
            .len(),
        5
    );
    let agent = run.agent("hello-tools");
    assert_eq!(agent.tool_calls, 5);
    assert_eq!(agent.tool_errors, 0);
    assert_eq!(agent.last_tool.as_deref(), Some("echo"));
}

#[test]
fn the_aware_agent_sees_itself_and_its_fact() {
    let run = Run::ticking(2, hello_aware::add);
    assert_eq!(
        run.messages(),
        ["agents: hello-aware", "facts: 1"].repeat(2)
    );
}

#[test]
fn the_reactive_agent_hears_a_request_at_the_start_and_then_each_period() {
    let run = Run::of(1, SECOND * 4, |host| {
        hello_reactive::add(host, Duration::from_millis(1500))
    });
    let heard: Vec<_> = run
        .lines
        .iter()
        .map(|line| (line.at.as_millis(), &*line.message))
        .collect();
    assert_eq!(
        heard,
        [
            (0, "http: request 1"),
            (1500, "http: request 2"),
            (3000, "http: request 3")
        ]
    );
}

#[test]
fn the_third_slack_topic_is_filtered_out() {
    let run = Run::of(1, SECOND * 13, |host| hello_slack::add(host, SECOND * 2));
    let declared = [
        "slack/message from U1: Is the deploy done?",
        "slack/reaction from U2: :thumbsup:",
    ];
    assert_eq!(run.messages(), declared.repeat(2));
    assert_eq!(run.snapshot.unrouted, 2);
}

#[test]
fn each_task_is_claimed_exactly_once_and_its_result_gathered() {
    let run = Run::ticking(20, hello_society::add);
    let mut claimed: Vec<u64> = run
        .after("claimed tasks/")
        .iter()
        .map(|number| number.parse().unwrap())
        .collect();
    claimed.sort_unstable();
    assert_eq!(claimed, Vec::from_iter(1..=60));
    let mut gathered = run.after("gathered ");
    let mut squares = Vec::from_iter((1..=60).map(square));
    gathered.sort_unstable();
    squares.sort_unstable();
    assert_eq!(gathered, squares);
    let busy = run
        .lines
        .iter()
        .filter(|line| line.message.starts_with("claimed"))
        .map(|line| &line.agent);
    assert_eq!(busy.collect::<BTreeSet<_>>().len(), 3);
}

fn square(number: u64) -> String {
    format!("squares/{number} = {}", number * number)
}

#[test]
fn the_kernel_runs_every_example_together() {
    let run = Run::of(1, SECOND * 10, |host| hello_kernel::add(host, SECOND));
    let speakers: BTreeSet<_> = run.lines.iter().map(|line| &*line.agent).collect();
    assert_eq!(run.snapshot.worker_count, 2);
    assert_eq!(speakers.len(), 10);
    assert_eq!(
        run.after("agents: ")[0],
        Vec::from_iter(speakers).join(", ")
    );
}

#[test]
fn a_day_of_the_whole_society_is_the_same_for_one_seed() {
    let hours = |seed, hours| {
        Run::of(seed, SECOND * 3600 * hours, |host| {
            hello_kernel::add(host, SECOND * 600)
        })
        .lines
    };
    let day = hours(7, 24);
    assert!(day.len() > 2000);
    assert!(day.last().unwrap().at >= SECOND * 85_000);
    assert!(day == hours(7, 24));
    assert!(day[..50] != hours(8, 1)[..50]);
}
