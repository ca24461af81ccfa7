use std::collections::BTreeMap;

use serde_json::json;

use super::puppet::*;

#[tokio::test(start_paused = true)]
async fn a_snapshot_lists_idle_agents_and_changes_nothing() {
    let run = async |looks: u64| {
        let (host, a, _) = start(|host, log| _ = host.agent("idle", log.puppet())).await;
        for _ in 0..100 {
            a.send(order("x", [Do::Wait(100)])).await.unwrap();
            pass(200).await;
            for _ in 0..looks {
                host.snapshot();
            }
        }
        json!(host.snapshot())
    };
    let snapshot = run(0).await;
    assert_eq!(snapshot, run(3).await);
    let a = &snapshot["agents"][0];
    let idle = &snapshot["agents"][1];
    assert_eq!(
        [
            &snapshot["total_agents"],
            &snapshot["total_handled_items"],
            &snapshot["worker_count"]
        ],
        [2, 100, 1]
    );
    assert_eq!(
        [
            &idle["id"],
            &idle["outcomes"]["succeeded"],
            &idle["is_running"]
        ],
        [&json!("idle"), &json!(0), &json!(false)]
    );
    assert_eq!(a["avg_execution_ms"], 100.0);
    assert!(
        (47.0..53.0).contains(&a["utilization_percent"].as_f64().unwrap()),
        "{a}"
    );
    assert!(
        (4.7..5.3).contains(&snapshot["throughput_per_second"].as_f64().unwrap()),
        "{snapshot}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stuck_agent_shows_as_busy_with_a_growing_queue() {
    let (host, a, _) = start(|_, _| {}).await;
    occupy(&a, 600_000).await;
    for _ in 0..100 {
        a.send(say("x")).await.unwrap();
        pass(200).await;
    }
    let agent = &host.snapshot().agents[0];
    assert!(agent.is_running);
    assert_eq!(agent.queue_length, 100);
    assert_eq!(agent.queue_growth_rate, 5.0);
    assert_eq!(agent.utilization_percent, 100.0);
}

#[tokio::test(start_paused = true)]
async fn a_keyed_agent_is_one_row_that_names_its_busiest_instances() {
    let (host, _, _) = start(|host, log| {
        let log = log.clone();
        host.keyed("k", move |_| Puppet(log.clone()));
    })
    .await;
    for key in (0..500).chain([321, 321, 123]) {
        host.agent("k")
            .unwrap()
            .send(order("x", [Do::Wait(10)]).with_key(key.to_string()))
            .await
            .unwrap();
    }
    pass(1).await;
    let keyed = &host.snapshot().agents[1];
    assert_eq!(keyed.running, 500);
    assert_eq!(keyed.queue_length, 3);
    assert_eq!(keyed.busiest.len(), 20);
    assert_eq!(
        [&keyed.busiest[0].key, &keyed.busiest[1].key],
        ["321", "123"]
    );
}

#[tokio::test(start_paused = true)]
async fn metrics_merge_under_their_provider_and_a_failing_one_is_skipped() {
    let (host, _, _) = start(|host, _| {
        host.metrics("Broken", |_| panic!("no figures"));
        host.metrics("Name", |agent| {
            BTreeMap::from([("Length".into(), agent.len().into())])
        });
    })
    .await;
    let names: Vec<_> = host.snapshot().agents[0]
        .metrics
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    assert_eq!(names, ["Name.Length=1",]);
}
