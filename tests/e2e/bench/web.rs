//! What the web page costs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{median, peak_memory, timed};
use crate::rig::cluster::Cluster;
use crate::rig::relay::Relay;
use crate::rig::web::OwnServer;
use crate::web::scenes;

#[test]
#[ignore = "a benchmark: `make bench`"]
fn the_pool_page() {
    for (nodes, bookings) in [(8, 100), (128, 1000)] {
        let cluster = Cluster::start();
        // Guests that never come leave the two cores to the page, and are drawn all the same.
        cluster.kubevirt.pause(true);
        let _controller = cluster.controller();
        let lab = cluster.lab("gpu", nodes, 8, scenes::generous_terms());
        scenes::book(&lab, 0..bookings);
        std::thread::sleep(Duration::from_secs(bookings as u64 / 25));
        let server = OwnServer::start(&lab.alice, "");
        let alice = server.log_in("gpu");
        let load = || timed(|| drop(alice.get("pool?hours=168").ok())) * 1000.0;
        let first = load();
        let later = median((0..21).map(|_| load()).collect());
        println!(
            "\n== the pool page, {nodes} nodes and {bookings} bookings: {later:.0} ms (median of 21), and {first:.0} ms at a first visit"
        );
    }
}

#[test]
#[ignore = "a benchmark: `make bench`"]
fn open_pages() {
    let cluster = Cluster::start();
    let _controller = cluster.controller();
    let lab = cluster.lab("gpu", 8, 8, scenes::generous_terms());
    scenes::book(&lab, 0..100);
    let (relay, user) = Relay::start(&cluster, "counted", 1);
    let requests = || relay.reads.load(Relaxed) as usize + relay.writes.lock().unwrap().len();
    let server = OwnServer::start(&user, "-n gpu");
    let visitor = server.log_in("gpu");
    let open_page = || {
        visitor.get("pool").ok();
        visitor.socket("live").unwrap()
    };
    let mut pages = vec![open_page()];
    std::thread::sleep(Duration::from_secs(1));
    let for_the_first = requests();
    pages.extend((1..200).map(|_| open_page()));
    std::thread::sleep(Duration::from_secs(60));
    let seconds = timed(|| {
        scenes::book(&lab, 100..101);
        pages.iter_mut().for_each(|page| drop(page.news()));
    });
    println!(
        "\n== 200 open pages of one person: {for_the_first} requests to the API server for the first, and {} for the others and a minute; \
         all told of a change within {seconds:.2} s; {:.0} MiB",
        requests() - for_the_first,
        peak_memory(&server.process),
    );
}
