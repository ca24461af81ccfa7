//! Retry, rate limit, concurrency, budget, circuit breaker and cache, on a paused clock.

use std::time::Duration;

use conatus_core::tool::{
    CallOptions, CircuitState, Effect, ErrorCode, Policies, Tool, ToolError, Toolbox, Tools,
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::tool_support::{Log, code, events, pass, policies, registry, run, toolbox, worker};

fn pure(settings: Value) -> (Toolbox, Log<(String, u128)>) {
    let (tool, starts) = worker("t");
    (
        toolbox(tool.effect(Effect::Pure).policies(policies(settings))),
        starts,
    )
}

fn times(starts: &Log<(String, u128)>) -> Vec<u128> {
    starts.lock().iter().map(|(_, at)| *at).collect()
}

async fn passing(toolbox: &Toolbox, name: &str, calls: usize) -> usize {
    join_all((0..calls).map(|_| toolbox.call(name, json!({}))))
        .await
        .iter()
        .flatten()
        .count()
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_are_counted() {
    let (toolbox, starts) = pure(json!({"retry": {"retries": 3, "jitter": 0}}));
    let outcome = run(&toolbox, json!({"fail": 99}), CallOptions::default()).await;
    assert_eq!(outcome.attempts, 4);
    assert!(outcome.result.unwrap_err().retryable);
    assert_eq!(times(&starts), [0, 200, 600, 1400]);
    let outcome = run(&toolbox, json!({"fail": 1}), CallOptions::default()).await;
    assert_eq!(outcome.attempts, 2);
    assert!(outcome.result.is_ok());
    assert_eq!(toolbox.registry().tool_stats()["t"].retries, 4);
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_retries_within_its_bounds() {
    let (toolbox, _) = pure(json!({"retry": {"retries": 1}}));
    let outcomes =
        join_all((0..100).map(|_| run(&toolbox, json!({"fail": 1}), CallOptions::default()))).await;
    let waits: Vec<_> = outcomes
        .iter()
        .map(|outcome| outcome.duration.as_millis())
        .collect();
    assert!(waits.iter().all(|wait| (160..=241).contains(wait)));
    assert!(waits.iter().any(|wait| *wait != waits[0]));
}

#[tokio::test(start_paused = true)]
async fn the_effect_level_decides_what_is_retried() {
    for (effect, key, attempts) in [
        (Effect::Pure, None, 3),
        (Effect::Idempotent, Some("k"), 3),
        (Effect::Idempotent, None, 1),
        (Effect::Write, Some("k"), 1),
        (Effect::External, Some("k"), 1),
    ] {
        for arguments in [json!({"fail": 9}), json!({"ms": 999_999})] {
            let (tool, starts) = worker("t");
            let toolbox =
                toolbox(tool.effect(effect)).policies(policies(json!({"retry": {"retries": 2}})));
            let options = CallOptions {
                idempotency_key: key.map(str::to_owned),
                ..Default::default()
            };
            let outcome = run(&toolbox, arguments, options).await;
            assert_eq!(outcome.attempts, attempts, "{effect}");
            assert_eq!(starts.lock().len(), attempts as usize, "{effect}");
            assert_eq!(
                outcome.result.unwrap_err().retryable,
                attempts > 1,
                "{effect}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retries_stop_at_the_time_cap_the_deadline_and_a_final_error() {
    let (capped, _) = pure(json!({"retry": {"retries": 99, "jitter": 0, "within": "1s"}}));
    assert_eq!(
        run(&capped, json!({"fail": 99}), CallOptions::default())
            .await
            .attempts,
        3
    );
    let hurried = CallOptions {
        deadline: Some(Instant::now() + Duration::from_millis(300)),
        ..Default::default()
    };
    assert_eq!(run(&capped, json!({"fail": 99}), hurried).await.attempts, 2);

    let broken = Tool::dynamic("t", "", json!({}), |_| async {
        Err(ToolError::failed("gone"))
    })
    .effect(Effect::Pure);
    let broken = toolbox(broken).policies(policies(json!({"retry": {"retries": 9}})));
    assert_eq!(
        run(&broken, json!({}), CallOptions::default())
            .await
            .attempts,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_allows_a_burst_refills_and_says_when_to_return() {
    let (toolbox, _) = pure(json!({"rate_limit": {}}));
    assert_eq!(passing(&toolbox, "t", 15).await, 10);
    assert_eq!(toolbox.registry().limiter_stats()[0].saturation, 1.0);
    let seen = events(toolbox.registry());
    let error = toolbox.call("t", json!({})).await.unwrap_err();
    assert!(error.retryable);
    assert_eq!(error.retry_delay(), Some(Duration::from_millis(100)));
    assert_eq!(*seen.lock(), ["ops calls t", "t for 100ms", "rate_limited"]);
    pass(300).await;
    assert_eq!(passing(&toolbox, "t", 15).await, 3);
    pass(60_000).await;
    assert_eq!(passing(&toolbox, "t", 15).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_as_long_as_the_limiter_asks() {
    let (toolbox, starts) =
        pure(json!({"rate_limit": {"calls": 1, "per": "5s"}, "retry": {"retries": 1}}));
    assert_eq!(passing(&toolbox, "t", 2).await, 2);
    assert_eq!(times(&starts), [0, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_shared_by_id_and_by_agents_and_outlives_a_reload() {
    let limited = |name| {
        worker(name)
            .0
            .policies(policies(json!({"rate_limit": {"calls": 3, "id": "api"}})))
    };
    let tools = registry([limited("a"), limited("b")]);
    assert_eq!(passing(&tools.bind("one"), "a", 2).await, 2);
    tools.publish(limited("b")).unwrap();
    assert_eq!(passing(&tools.bind("two"), "b", 2).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_setting_wins() {
    let rate = |calls: u32| policies(json!({"rate_limit": {"calls": calls}}));
    let tools = registry([worker("plain").0, worker("own").0.policies(rate(3))]);
    tools.set_policies(rate(1)).unwrap();
    assert_eq!(passing(&tools.bind("a"), "plain", 9).await, 1);
    assert_eq!(
        passing(&tools.bind("b").policies(rate(2)), "plain", 9).await,
        2
    );
    assert_eq!(
        passing(&tools.bind("c").policies(rate(2)), "plain", 9).await,
        2
    );
    assert_eq!(
        passing(&tools.bind("b").policies(rate(2)), "own", 9).await,
        3
    );
}

#[tokio::test(start_paused = true)]
async fn agents_take_turns_for_slots_and_the_queue_is_bounded() {
    let (busy, starts) = pure(json!({"concurrency": {"queue": 5}, "timeout": "15ms"}));
    let quiet = busy.registry().bind("quiet");
    let callers = [&busy, &busy, &busy, &busy, &quiet, &quiet, &quiet];
    let codes = join_all(callers.map(|caller| code(caller, "t", json!({"ms": 10})))).await;
    assert_eq!(
        codes,
        [[None; 6].as_slice(), &[Some(ErrorCode::ConcurrencyLimited)]].concat()
    );
    let order: Vec<_> = starts
        .lock()
        .iter()
        .map(|(agent, at)| format!("{agent} {at}"))
        .collect();
    assert_eq!(
        order,
        [
            "ops 0", "ops 10", "quiet 20", "ops 30", "quiet 40", "ops 50"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_slot_is_bounded_and_no_slot_is_held_in_backoff() {
    let (toolbox, _) = pure(json!({"concurrency": {"wait": "1s"}}));
    let codes = join_all([0; 2].map(|_| code(&toolbox, "t", json!({"ms": 5000})))).await;
    assert_eq!(codes, [None, Some(ErrorCode::ConcurrencyLimited)]);

    let (toolbox, starts) = pure(json!({"concurrency": {}, "retry": {"retries": 1, "jitter": 0}}));
    join_all(
        [json!({"ms": 10, "fail": 1}), json!({})].map(|arguments| toolbox.call("t", arguments)),
    )
    .await;
    assert_eq!(times(&starts), [0, 10, 210]);
}

#[tokio::test(start_paused = true)]
async fn no_slot_is_lost_however_calls_are_dropped() {
    let (toolbox, _) = pure(json!({"concurrency": {"limit": 3}}));
    let mut random = fastrand::Rng::with_seed(1);
    let calls = (0..500).map(|n| {
        let caller = toolbox.registry().bind(&format!("agent{}", n % 7));
        let call = run(
            &caller,
            json!({"ms": random.u64(0..5)}),
            CallOptions::default(),
        );
        tokio::spawn(tokio::time::timeout(
            Duration::from_millis(random.u64(0..200)),
            call,
        ))
    });
    let calls: Vec<_> = calls.collect();
    while calls.iter().any(|call| !call.is_finished()) {
        let load = &toolbox.registry().limiter_stats()[0];
        assert!(
            load.in_use == 3 || (load.in_use < 3 && load.waiting == 0),
            "{load:?}"
        );
        pass(1).await;
    }
    let load = &toolbox.registry().limiter_stats()[0];
    assert_eq!(load.in_use, 0);
    assert_eq!(load.waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn a_budget_is_each_agents_own_unless_shared_and_is_renewed() {
    for (shared, others) in [(false, 3), (true, 0)] {
        let (toolbox, _) = pure(json!({"budget": {"units": 10, "cost": 3, "shared": shared}}));
        assert_eq!(passing(&toolbox, "t", 9).await, 3);
        let error = toolbox.call("t", json!({})).await.unwrap_err();
        assert_eq!(error.code, ErrorCode::BudgetExceeded);
        assert!(!error.retryable);
        assert_eq!(
            passing(&toolbox.registry().bind("other"), "t", 9).await,
            others
        );
        pass(3_600_000).await;
        assert_eq!(passing(&toolbox, "t", 9).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_charges_for_time_even_when_cancelled_and_never_for_a_refusal() {
    let (timed, _) = pure(json!({"budget": {"units": 10, "charge": "second"}}));
    assert_eq!(code(&timed, "t", json!({"ms": 6000})).await, None);
    assert!(
        tokio::time::timeout(Duration::from_secs(4), timed.call("t", json!({"ms": 6000})))
            .await
            .is_err()
    );
    assert_eq!(
        code(&timed, "t", json!({})).await,
        Some(ErrorCode::BudgetExceeded)
    );

    let (limited, _) = pure(json!({"budget": {"units": 2}, "rate_limit": {"calls": 1}}));
    for expected in [1, 1, 0] {
        assert_eq!(passing(&limited, "t", 5).await, expected);
        pass(1000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_opens_probes_and_closes() {
    let (toolbox, starts) = pure(json!({"circuit_breaker": {}}));
    let seen = events(toolbox.registry());
    for fail in [1, 1, 1, 1, 0, 1, 1, 1, 1, 1] {
        code(&toolbox, "t", json!({"fail": fail})).await;
    }
    let outcome = run(&toolbox, json!({}), CallOptions::default()).await;
    assert_eq!(outcome.circuit, Some(CircuitState::Open));
    assert_eq!(starts.lock().len(), 10);
    assert_eq!(
        outcome.result.unwrap_err().retry_delay(),
        Some(Duration::from_secs(60))
    );

    pass(60_000).await;
    assert_eq!(
        code(&toolbox, "t", json!({"fail": 1})).await,
        Some(ErrorCode::Failed)
    );
    assert_eq!(
        code(&toolbox, "t", json!({})).await,
        Some(ErrorCode::CircuitOpen)
    );
    pass(60_000).await;
    let dropped_probe = tokio::time::timeout(
        Duration::from_millis(1),
        toolbox.call("t", json!({"ms": 9})),
    );
    assert!(dropped_probe.await.is_err());
    let codes = join_all([0; 2].map(|_| code(&toolbox, "t", json!({"ms": 9})))).await;
    assert_eq!(codes, [None, Some(ErrorCode::CircuitOpen)]);
    seen.lock()
        .retain(|event| event.starts_with(char::is_uppercase));
    assert_eq!(
        *seen.lock(),
        ["Open", "HalfOpen", "Open", "HalfOpen", "Closed"]
    );
}

#[tokio::test(start_paused = true)]
async fn slowness_opens_a_breaker_and_refusals_or_a_hurried_caller_do_not() {
    let (toolbox, _) =
        pure(json!({"circuit_breaker": {"failures": 1, "slow": "1s"}, "rate_limit": {"calls": 2}}));
    let hurried = CallOptions {
        deadline: Some(Instant::now() + Duration::from_millis(1)),
        ..Default::default()
    };
    assert!(
        run(&toolbox, json!({"ms": 9}), hurried)
            .await
            .result
            .is_err()
    );
    assert_eq!(passing(&toolbox, "t", 5).await, 1);
    code(&toolbox, "t", json!([])).await;
    pass(1000).await;
    assert_eq!(code(&toolbox, "t", json!({"ms": 1001})).await, None);
    assert_eq!(
        code(&toolbox, "t", json!({})).await,
        Some(ErrorCode::CircuitOpen)
    );
}

#[tokio::test(start_paused = true)]
async fn the_cache_keeps_successes_by_canonical_arguments_for_a_while() {
    let (toolbox, starts) = pure(json!({"cache": {"entries": 2}}));
    let cached = async |arguments| {
        run(&toolbox, arguments, CallOptions::default())
            .await
            .cached
    };
    assert!(!cached(json!({"a": 1, "b": {"c": 2, "d": 3}})).await);
    assert!(cached(json!({"b": {"d": 3, "c": 2}, "a": 1})).await);
    assert!(!cached(json!({"fail": 1})).await);
    assert!(!cached(json!({"fail": 1})).await);
    assert_eq!(starts.lock().len(), 3);
    for (n, expected) in [(1, false), (2, false), (3, false), (2, true), (1, false)] {
        assert_eq!(cached(json!({"n": n})).await, expected);
    }
    pass(60_000).await;
    assert!(!cached(json!({"n": 1})).await);
    toolbox
        .registry()
        .publish(toolbox.catalog().tools()[0].clone())
        .unwrap();
    assert!(
        !cached(json!({"n": 1})).await,
        "a tool that is published again may have changed"
    );
}

#[tokio::test(start_paused = true)]
async fn the_cache_comes_before_limits_and_serves_other_agents_only_if_shared() {
    for shared in [false, true] {
        let (toolbox, _) = pure(json!({"cache": {"shared": shared}, "rate_limit": {"calls": 1}}));
        assert_eq!(
            [
                code(&toolbox, "t", json!({})).await,
                code(&toolbox, "t", json!({})).await
            ],
            [None; 2]
        );
        assert_eq!(
            code(&toolbox.registry().bind("other"), "t", json!({}))
                .await
                .is_none(),
            shared
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_of_undeclared_effect_is_never_cached() {
    let (tool, starts) = worker("t");
    let toolbox = toolbox(tool).policies(policies(json!({"cache": {}})));
    for _ in 0..2 {
        toolbox.call("t", json!({})).await.unwrap();
    }
    assert_eq!(starts.lock().len(), 2);
}

#[test]
fn a_setting_that_cannot_hold_is_refused() {
    for (settings, cause) in [
        (
            json!({"retry": {"retries": 1}}),
            "`retry`: needs the effect `pure` or `idempotent`",
        ),
        (json!({"cache": {}}), "`cache`: needs the effect `pure`"),
        (
            json!({"rate_limit": {"calls": 0}}),
            "`rate_limit.calls`: must be more than zero",
        ),
        (
            json!({"concurrency": {"limit": 0}}),
            "`concurrency.limit`: must be more than zero",
        ),
        (
            json!({"timeout": "0s"}),
            "`timeout`: must be more than zero",
        ),
        (
            json!({"retry": {"jitter": 2}}),
            "`retry.jitter`: must be from 0 to 1",
        ),
    ] {
        assert_eq!(
            Tools::new()
                .publish(worker("t").0.policies(policies(settings)))
                .unwrap_err()
                .problem,
            cause
        );
    }
    for settings in [
        json!({"retries": 1}),
        json!({"cache": {"tll": "1s"}}),
        json!({"timeout": "5"}),
        json!({"timeout": "-1s"}),
    ] {
        assert!(serde_json::from_value::<Policies>(settings).is_err());
    }
}

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, milliseconds) in [
        ("500ms", 500),
        ("90s", 90_000),
        (" 1.5 H", 5_400_000),
        ("7d", 604_800_000),
        ("1m 30s", 90_000),
    ] {
        let read = policies(json!({"timeout": text}));
        assert_eq!(read.timeout, Some(Duration::from_millis(milliseconds)));
        assert_eq!(policies(json!(read)), read);
    }
}
