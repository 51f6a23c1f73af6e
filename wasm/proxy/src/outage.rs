//! Makes a proxy's workers one node in an outage.
//!
//! Each worker tells the store what it has spent without it. Until they all have, none may lease, or it would be granted
//! tokens that another has spent already.

use bytemuck::{Pod, Zeroable};
use weir_core::{Duration, Instant};

use crate::Proxy;
use crate::shared::Shared;

/// A worker that has not renewed its record for this long has recovered, or vanished.
const EXPIRY: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    worker: u64,
    expires: Instant,
}

/// One worker's view of the shared list of workers that are cut off from one server.
pub struct Outage {
    name: String,
    worker: u64,
    /// When it last wrote its record, if it has one.
    written_at: Option<Instant>,
}

impl Outage {
    pub fn new(server: u64, worker: u64) -> Self {
        Self { name: format!("outage/{server:x}"), worker, written_at: None }
    }

    /// Says whether this worker is cut off, and whether the store has had all that it owes.
    pub fn publish<P: Proxy>(
        &mut self,
        shared: &mut Shared<P>,
        now: Instant,
        is_down: bool,
        is_settled: bool,
    ) {
        let is_due = match self.written_at {
            Some(written_at) if is_down => now >= written_at + RENEWAL,
            Some(_) => is_settled,
            None => is_down,
        };
        if is_due {
            self.written_at = is_down.then_some(now);
            shared.update_list(&self.name, |records: &mut Vec<Record>| {
                records.retain(|record| record.expires > now && record.worker != self.worker);
                records.extend(is_down.then_some(Record { worker: self.worker, expires: now + EXPIRY }));
                true
            });
        }
    }

    pub fn has_cut_off_another<P: Proxy>(&self, shared: &mut Shared<P>, now: Instant) -> bool {
        shared
            .list::<Record>(&self.name)
            .0
            .iter()
            .any(|record| record.expires > now && record.worker != self.worker)
    }
}
