//! Keeps `weir_open_keys` up to date. Counting means reading the table, so each worker reads a little at a time.

use std::collections::VecDeque;

use foldhash::HashMap;
use weir_core::internal::Census;
use weir_core::{Duration, Instant, ResourceId};

use crate::Proxy;
use crate::filter::Engine;

const INTERVAL: Duration = Duration::from_millis(200);
const PAGES_AT_ONCE: usize = 64;

#[derive(Default)]
pub struct OpenKeys {
    under_way: VecDeque<(ResourceId, Census)>,
    /// For each of those, whether it has had calls since its count began.
    has_news: HashMap<ResourceId, bool>,
    due: Instant,
}

impl OpenKeys {
    /// Notes that a resource has had calls.
    pub fn touch(&mut self, resource: ResourceId) {
        if self.has_news.insert(resource, true).is_none() {
            self.under_way.push_back((resource, Census::default()));
        }
    }

    /// Goes on counting, and reports each count that ends. A resource is counted for as long as it has calls or open keys.
    pub fn count<P: Proxy>(
        &mut self,
        engine: &mut Engine<P>,
        now: Instant,
        report: &mut dyn FnMut(ResourceId, u32),
    ) {
        if now < self.due {
            return;
        }
        self.due = now + INTERVAL;
        let (mut pages, mut again) = (0..PAGES_AT_ONCE, Vec::new());
        while pages.next().is_some()
            && let Some((resource, mut census)) = self.under_way.pop_front()
        {
            let is_keyed = engine.count_open_keys(now, resource, &mut census).is_some();
            if is_keyed && !census.is_over {
                self.under_way.push_front((resource, census));
                continue;
            }
            report(resource, census.open);
            if self.has_news.remove(&resource) == Some(true) && is_keyed || census.open > 0 {
                self.has_news.insert(resource, false);
                again.push((resource, Census::default()));
            }
        }
        self.under_way.extend(again);
    }
}
