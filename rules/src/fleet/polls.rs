//! What a node asks about, when it next does, and what is wrong with each.

use weir_core::internal::Watchdog;
use weir_core::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
pub(super) const POLL_TIMEOUT: Duration = Duration::from_secs(5);

/// What a request is about. All but leases are polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Rules,
    Report,
    Orders,
    Nodes,
    Lease,
}

impl Topic {
    pub const POLLED: [Self; 4] = [Self::Rules, Self::Report, Self::Orders, Self::Nodes];

    /// The id of this topic's request with this number.
    pub const fn id(self, number: u64) -> u64 {
        number << 3 | self as u64
    }

    pub fn of(id: u64) -> (Self, u64) {
        (Self::POLLED.get(id as usize & 7).copied().unwrap_or(Self::Lease), id >> 3)
    }
}

/// Something that is asked every second, one request at a time.
#[derive(Debug)]
pub(super) struct Poll {
    /// [`Instant::MAX`] if it is never asked.
    next_at: Instant,
    /// The number of the latest request.
    number: u64,
    watchdog: Option<Watchdog>,
}

impl Poll {
    pub const fn new(is_wanted: bool) -> Self {
        Self { next_at: if is_wanted { Instant::ZERO } else { Instant::MAX }, number: 0, watchdog: None }
    }

    pub fn due(&self) -> Instant {
        self.watchdog.map_or(self.next_at, |watchdog| watchdog.due())
    }

    /// Asks as soon as no request is under way.
    pub const fn hurry(&mut self) {
        self.next_at = Instant::ZERO;
    }

    pub const fn stop(&mut self) {
        self.next_at = Instant::MAX;
    }

    /// The number of a request to make now, if one is due. With `repeats`, another follows.
    pub fn begin(&mut self, now: Instant, repeats: bool) -> Option<u64> {
        (self.watchdog.is_none() && now >= self.next_at).then(|| {
            self.next_at = if repeats { now + PERIOD } else { Instant::MAX };
            (self.number, self.watchdog) = (self.number + 1, Some(Watchdog::new(now, POLL_TIMEOUT)));
            self.number
        })
    }

    /// The number of the request under way, if it has taken too long.
    pub fn expire(&mut self, now: Instant) -> Option<u64> {
        self.watchdog.as_mut()?.has_expired(now).then_some(self.number)
    }

    pub const fn is_under_way(&self) -> bool {
        self.watchdog.is_some()
    }

    pub const fn awaits(&self, number: u64) -> bool {
        self.watchdog.is_some() && self.number == number
    }

    /// Ends a request, and says whether it was still under way. One that was slow is followed by a whole pause, so that a
    /// program with nothing else to do can end in between.
    pub fn end(&mut self, now: Instant, number: u64) -> bool {
        let is_awaited = self.awaits(number);
        if is_awaited {
            self.watchdog = None;
            if self.next_at != Instant::ZERO && self.next_at <= now {
                self.next_at = now + PERIOD;
            }
        }
        is_awaited
    }
}

/// What is wrong with each topic, and with whom: `rules`, `server` or `store`.
#[derive(Debug, Default)]
pub(super) struct Problems([Option<(&'static str, String)>; 5]);

impl Problems {
    pub fn clear(&mut self, topic: Topic) {
        self.0[topic as usize] = None;
    }

    /// Notes a problem. Returns it if it is news: an outage is news once, and bad rules whenever their fault changes.
    pub fn note(&mut self, topic: Topic, subject: &'static str, cause: &str) -> Option<String> {
        let problem = [subject, ": ", cause].concat();
        let mut known = self.0.iter().flatten().filter(|(known, _)| *known == subject);
        let is_news = !known.any(|(_, known)| topic != Topic::Rules || *known == problem);
        self.0[topic as usize] = Some((subject, problem.clone()));
        is_news.then_some(problem)
    }

    pub fn of(&self, topic: Topic) -> Option<&str> {
        self.0[topic as usize].as_ref().map(|(_, problem)| &**problem)
    }

    pub fn first(&self) -> Option<String> {
        self.0.iter().flatten().next().map(|(_, problem)| problem.clone())
    }
}
