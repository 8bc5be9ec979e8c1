//! A benchmark, and no test: `.ci/race bench` prints its figures.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Barrier;
use std::time::Instant;

use locklab::Progress;

use super::{node, python};

const ROUNDS: u32 = 200;

fn post(address: SocketAddr, path: &str, barrier: &Barrier) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    barrier.wait();
    write!(
        socket,
        "POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
#[ignore = ".ci/race bench runs it"]
fn schedules_beside_threads_at_a_barrier() {
    static PROGRESS: Progress = Progress::new();
    let race = node().faults("none").stopped_by(&PROGRESS);
    let mut session = race.start().unwrap();
    let start = Instant::now();
    let report = session.search_only(&["checkout"]).unwrap();
    let (seconds, runs) = (start.elapsed().as_secs_f64(), PROGRESS.runs());
    println!(
        "\nten statements: {} in {seconds:.1} s, with {} schedules among {runs} runs, {:.0} runs a second",
        report.verdict,
        report.runs,
        runs as f64 / seconds
    );
    drop(session);

    // Each endpoint, with how many threads meet and how many of them may succeed.
    let race = python(&[]).faults("pause");
    let mut session = race.start().unwrap();
    for (kind, path, threads, allowed) in [
        ("book-2", "/book/2", 3, 2),
        ("withdraw-in-lock", "/withdraw-in-lock", 4, 3),
    ] {
        let report = session.search_only(&[kind]).unwrap();
        let mut failures = Vec::new();
        for round in 1..=ROUNDS {
            let (address, barrier) = (session.reset().unwrap(), Barrier::new(threads));
            let served = std::thread::scope(|scope| {
                let all = Vec::from_iter(
                    (0..threads).map(|_| scope.spawn(|| post(address, path, &barrier))),
                );
                all.into_iter()
                    .filter_map(|own| own.join().ok())
                    .filter(|reply| reply.contains(" 200 "))
                    .count()
            });
            failures.extend((served > allowed).then_some(round));
        }
        println!(
            "{kind}: {} at schedule {}; threads at a barrier failed in {} of {ROUNDS} rounds, first in round {:?}",
            report.verdict,
            report.runs,
            failures.len(),
            failures.first()
        );
    }
}
