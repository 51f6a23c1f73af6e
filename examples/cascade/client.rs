//! Users, who come at a steady rate whether or not the earlier ones were served.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::service::{Answer, Request, ask};

pub const RATE: u32 = 100;
pub const PATIENCE: Duration = Duration::from_secs(1);

/// What became of the requests that were sent in one second, quickest first.
#[derive(Debug)]
pub struct Second(Vec<(Duration, Answer)>);

impl Second {
    pub fn percent(&self, answer: Answer) -> usize {
        self.0.iter().filter(|(_, given)| *given == answer).count() * 100 / self.0.len()
    }

    pub fn latency(&self, percentile: usize) -> Duration {
        self.0[(self.0.len() - 1) * percentile / 100].0
    }
}

/// A request that fails counts as taking all the user's patience.
fn request(address: SocketAddr, number: u32) -> (Duration, Answer) {
    let (sent, request) =
        (Instant::now(), if number.is_multiple_of(2) { Request::Price } else { Request::Page });
    ask(address, request, Some(PATIENCE))
        .map_or((PATIENCE, Answer::Failed), |answer| (sent.elapsed(), answer))
}

pub fn offer_load(
    address: SocketAddr,
    seconds: usize,
    at_each_second: impl Fn(usize) + Send,
    mut watch: impl FnMut(usize, &Second),
) -> Vec<Second> {
    let (sent, in_flight) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let start = Instant::now();
            for number in 0..RATE * seconds as u32 {
                thread::sleep((Duration::from_secs(1) * number / RATE).saturating_sub(start.elapsed()));
                at_each_second((number / RATE) as usize);
                sent.send(thread::spawn(move || request(address, number))).unwrap();
            }
        });
        let collect = |number| {
            let mut second =
                Second(in_flight.iter().take(RATE as usize).map(|request| request.join().unwrap()).collect());
            second.0.sort_by_key(|(latency, _)| *latency);
            watch(number, &second);
            second
        };
        (0..seconds).map(collect).collect()
    })
}
