//! A store's side of a lease, for a store that is memory. The script does the same in Redis.

use super::{Ask, Grant};
use crate::limiter::rule::LimitRule;
use crate::{ConfigError, Duration, FixedWindow, Instant, Rate, TokenBucket, Usage};

#[derive(Clone, Debug)]
enum Book {
    Bucket(TokenBucket),
    Window(FixedWindow),
}

/// One allowance, on a clock that counts from the Unix epoch.
#[derive(Clone, Debug)]
pub struct Ledger {
    book: Book,
    rule: LimitRule,
    whole_at: Instant,
}

impl Ledger {
    /// An allowance from which nothing has been taken, unless the rule in the request is not sound.
    pub fn new(ask: &Ask) -> Result<Self, ConfigError> {
        let rate = Rate::try_new(ask.count, ask.period)?;
        let rule = if ask.is_window {
            LimitRule::fixed_window(rate)
        } else {
            LimitRule::token_bucket(rate, ask.limit)?
        };
        let rule = rule.for_cluster()?;
        let book = if ask.is_window {
            Book::Window(FixedWindow::new(rate).aligned_to_utc(Duration::ZERO))
        } else {
            Book::Bucket(TokenBucket::new(rate, ask.limit))
        };
        Ok(Self { book, rule, whole_at: Instant::ZERO })
    }

    /// Whether it can be forgotten.
    pub fn is_idle(&self, now: Instant) -> bool {
        now >= self.whole_at
    }

    fn charge(&mut self, now: Instant, tokens: u32) -> Usage {
        match &mut self.book {
            Book::Bucket(bucket) => (bucket.charge(now, tokens), bucket.usage(now)).1,
            Book::Window(window) => (window.charge(now, tokens), window.usage(now)).1,
        }
    }

    /// Answers a request, having first changed to its rule.
    pub fn take(&mut self, now: Instant, ask: &Ask) -> Result<Grant, ConfigError> {
        let new = Self::new(ask)?;
        if new.rule != self.rule {
            match (&mut self.book, new.book) {
                (Book::Bucket(old), Book::Bucket(new)) => old.reconfigure(now, new),
                (Book::Window(old), Book::Window(new)) => old.reconfigure(now, new),
                (old, new) => *old = new,
            }
            self.rule = new.rule;
        }
        let left = self.charge(now, ask.owed).remaining();
        let tokens = if left >= ask.least { left.min(ask.most) } else { 0 };
        let usage = self.charge(now, tokens);
        let whole_in =
            if ask.is_window { self.rule.grid().locate(now).until(1) } else { usage.reset_after() };
        self.whole_at = now + whole_in;
        Ok(Grant { tokens, left: usage.remaining(), whole_in })
    }
}
