//! One worker's wait list, and what it tells the other workers about it.

use bytemuck::{Pod, Zeroable};
use weir_core::Instant;
use weir_core::internal::{
    Backlog, Entry, EntryId, HeapWaitList, Line, Peers, Rank, Root, Summary, Timers, WaitList,
};

use crate::Proxy;
use crate::filter::SLOT_EXPIRY;
use crate::shared::Shared;

/// Lines are spread over this many shared values. Each key has a line, so a value for each would have no bound.
const SHARDS: u64 = 1024;

/// A [`Summary`] in shared data.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    line: u64,
    worker: u32,
    first_cost: u32,
    first_rank: u64,
    latest_arrival: u64,
    /// After this, its worker is taken to have vanished.
    expires: Instant,
    up_to: [[u64; 2]; 3],
}

impl Record {
    fn summary(&self) -> Summary {
        let up_to = self.up_to.map(|[calls, cost]| Backlog { calls: calls as u32, cost });
        Summary {
            first: (Rank(self.first_rank), self.first_cost),
            up_to,
            latest_arrival: self.latest_arrival,
        }
    }
}

/// Its waiters are woken by their streams' ids.
pub struct Waiters<P> {
    pub list: HeapWaitList,
    /// The time of the present step.
    pub now: Instant,
    shared: Shared<P>,
    worker: u32,
}

impl<P> Waiters<P> {
    pub const fn new(shared: Shared<P>, worker: u32) -> Self {
        Self { list: HeapWaitList::new(Root::new(Timers::Coarse, false)), now: Instant::ZERO, shared, worker }
    }
}

fn shard(line: Line) -> String {
    format!("waiters/{:x}", line.0 % SHARDS)
}

impl<P: Proxy> Peers for Waiters<P> {
    fn visit(&mut self, line: Line, visit: &mut dyn FnMut(&Summary)) {
        for record in self.shared.list::<Record>(&shard(line)).0 {
            if record.line == line.0 && record.worker != self.worker && record.expires > self.now {
                visit(&record.summary());
            }
        }
    }

    fn publish(&mut self, line: Line, summary: Option<Summary>, most_calls: u32) -> bool {
        let (now, worker) = (self.now, self.worker);
        let ours = summary.map(|Summary { first: (rank, first_cost), up_to, latest_arrival }| Record {
            line: line.0,
            worker,
            first_cost,
            first_rank: rank.0,
            latest_arrival,
            expires: now + SLOT_EXPIRY,
            up_to: up_to.map(|backlog| [backlog.calls.into(), backlog.cost]),
        });
        self.shared.update_list(&shard(line), |records: &mut Vec<Record>| {
            records.retain(|record| record.expires > now && (record.line, record.worker) != (line.0, worker));
            let others = records.iter().filter(|record| record.line == line.0);
            let calls: u64 = others.map(|&Record { up_to: [.., [calls, _]], .. }| calls).sum();
            records.extend(ours);
            calls <= most_calls.into()
        })
    }
}

impl<P: Proxy> WaitList for Waiters<P> {
    fn root(&mut self) -> &mut Root {
        self.list.root()
    }

    fn allocate(&mut self, waiter: u64) -> Option<EntryId> {
        self.list.allocate(waiter)
    }

    fn entry(&mut self, id: EntryId) -> Option<&mut Entry> {
        self.list.entry(id)
    }

    fn free(&mut self, id: EntryId) {
        self.list.free(id);
    }

    fn wake(&mut self, waiter: u64) {
        self.list.wake(waiter);
    }

    fn peers(&mut self) -> Option<&mut dyn Peers> {
        Some(self)
    }
}
