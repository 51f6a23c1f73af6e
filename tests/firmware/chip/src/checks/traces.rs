//! Replays the reference traces, and prints each decision as `weir replay --json` would.

#![no_std]
#![no_main]

use defmt_semihosting as _;
use weir_embedded::*;

include!(concat!(env!("OUT_DIR"), "/traces.rs"));

/// No trace has calls that overlap in a breaker, so each ends before the next is looked at.
fn replay<P: Policy>(policy: &mut P, mut calls: &[u8]) {
    let mut state = BreakerState::Closed;
    while !calls.is_empty() {
        let ((at, cost, duration, fails), rest): ((u64, u32, u64, bool), _) =
            postcard::take_from_bytes(calls).unwrap();
        calls = rest;
        let decision = policy.admit(Instant::from_micros(at), &Call::new().cost(cost)).map(|mut ticket| {
            let outcome = if fails { Outcome::Failure } else { Outcome::Success };
            policy.finish(ticket.start() + Duration::from_micros(duration), &mut ticket, outcome);
            ticket.wait()
        });
        while let Some(Change::Breaker(entered)) = policy.poll_event().map(|event| event.change()) {
            state = entered;
        }
        print(decision, state);
    }
}

fn print(decision: Verdict, state: BreakerState) {
    let state = match state {
        BreakerState::Closed => "closed",
        BreakerState::Open => "open",
        BreakerState::HalfOpen => "half_open",
    };
    match decision {
        Ok(wait) => {
            defmt::println!(r#"{{"admitted":true,"wait_us":{},"state":"{=str}"}}"#, wait.as_micros(), state)
        }
        Err(no) => defmt::println!(
            r#"{{"admitted":false,"reason":"{=str}","retry_after_us":{},"state":"{=str}"}}"#,
            no.reason().name(),
            no.retry_after().unwrap_or_default().as_micros(),
            state
        ),
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    include!(concat!(env!("OUT_DIR"), "/cases.rs"));
    semihosting::process::exit(0)
}
