//! One consumer on several workers.

use conatus_core::{Assistant, Host};
use tokio::time::sleep;

use super::simulated::Simulated;
use crate::behaviour::consuming::Heard;
use crate::behaviour::provider::Provider;
use crate::behaviour::support::{SECOND, clock};

#[tokio::test(start_paused = true)]
async fn one_worker_delivers_and_another_takes_over_when_it_dies_or_stops() {
    let cluster = Simulated::default();
    let clock = clock();
    let join = async |heard: Option<&Heard>| {
        let member = cluster.member();
        let mut host = Host::builder();
        host.cluster(member.clone()).clock(clock);
        host.assistant(Assistant::new(Provider::answering()).named("ops"));
        if let Some(heard) = heard {
            host.consumer("hook", heard.taker());
        }
        let host = host.start().await.unwrap();
        sleep(11 * SECOND).await;
        (host, member)
    };
    // This one runs every turn, and began before there was a consumer.
    let (writer, _) = join(None).await;
    let chat = writer.assistant("ops").unwrap().open("k").unwrap();
    let turn_and_wait = async |seconds: u32| {
        chat.send("Hello").await.unwrap();
        sleep(seconds * SECOND).await;
    };
    let first = Heard::default();
    let second = Heard::default();
    let third = Heard::default();
    let (_dying, connection) = join(Some(&first)).await;
    let (stopping, _) = join(Some(&second)).await;
    turn_and_wait(60).await;
    assert_eq!(
        writer.records().remove_consumer("hook").await.unwrap(),
        None
    );

    connection.set_cut(true);
    turn_and_wait(33).await;
    assert_eq!(second.words(), ["k 2"]);
    connection.set_cut(false);
    turn_and_wait(60).await;
    connection.set_cut(true);

    let _last = join(Some(&third)).await;
    stopping.stop().await;
    turn_and_wait(3).await;
    assert_eq!(first.words(), ["k 1"]);
    assert_eq!(second.words(), ["k 2", "k 3"]);
    assert_eq!(third.words(), ["k 4"]);
}
