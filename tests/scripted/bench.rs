//! The controller's own round, with an API server that costs next to nothing. The clock is the real one here.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api_server::Request;
use super::scene::Scene;

const SIZES: [u32; 8] = [1, 1, 2, 2, 4, 4, 8, 8];
const HOURS: [u32; 7] = [1, 2, 4, 8, 12, 24, 48];
const RELEASES: usize = 5;
/// With no write for this long, the controller has finished.
const QUIET: Duration = Duration::from_secs(3);
/// The first sweep after a guest has started looks at it once more, which for thousands at once would be all that is measured.
const FIRST_SWEEP: Duration = Duration::from_secs(100);

fn is_status_write(request: &&Request) -> bool {
    request.method == "PATCH" && request.path.ends_with("/status")
}

async fn settle(scene: &Scene) {
    loop {
        sleep(QUIET).await;
        let last = scene
            .api
            .state()
            .requests
            .iter()
            .rfind(is_status_write)
            .map(|write| write.at);
        if last.is_none_or(|last| last.elapsed() >= QUIET) {
            return;
        }
    }
}

async fn release_leases(nodes: usize, waiting: usize) {
    let scene = Scene::with_nodes(nodes).await;
    let holders = nodes * 8 * SIZES.len() / SIZES.iter().sum::<u32>() as usize;
    for number in 0..holders + waiting {
        scene.ask(
            &format!("s{number}"),
            SIZES[number % SIZES.len()],
            &format!("{}h", HOURS[number % HOURS.len()]),
        );
    }
    settle(&scene).await;
    sleep(FIRST_SWEEP).await;
    let queued = scene.metric(r#"sandboxes{pool="pool",phase="Queued"}"#);
    println!("\n== {} GPUs, {queued} waiting", nodes * 8);
    for release in 0..RELEASES {
        scene.api.state().requests.clear();
        let seconds = scene.metric("planning_seconds_sum");
        let rounds = scene.metric("planning_seconds_count");
        let released = Instant::now();
        scene.delete(&format!("sandboxes/s{}", release * 3 + 4));
        settle(&scene).await;
        let seconds = scene.metric("planning_seconds_sum") - seconds;
        let rounds = scene.metric("planning_seconds_count") - rounds;
        let state = scene.api.state();
        let writes: Vec<_> = state.requests.iter().filter(is_status_write).collect();
        let last_write = writes.last().expect("a release is written").at - released;
        println!(
            "{} writes, the last after {last_write:.2?}; {rounds} rounds, each planned in {:.1} ms on average",
            writes.len(),
            seconds / rounds * 1e3
        );
    }
}

#[tokio::test]
#[ignore = "a benchmark: `make bench`"]
async fn from_a_release_to_the_last_write() {
    release_leases(8, 1000).await;
    release_leases(1250, 2000).await;
}
