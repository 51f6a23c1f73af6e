//! The proxy's shared data. The proxy never frees a key, so every name here comes from the rules, and none from a client.

use std::fmt::Write;

use bytemuck::Pod;
use weir_core::internal::{SharedValues, ValueName, identify};

use crate::Proxy;

/// How often a small record's update is tried. They are written too seldom to lose this many races.
const ATTEMPTS: u32 = 64;

/// One plugin's part of the shared data.
#[derive(Clone)]
pub struct Shared<P> {
    pub proxy: P,
    /// The plugin's prefix, and then the name that was last used.
    key: String,
    prefix_length: usize,
    /// The cell that `key` names, if it names one. A write follows a read of the same cell.
    named_cell: Option<ValueName>,
    /// Without system protection that cell holds only a switch, and one read serves until the next tick.
    pub may_keep_system_cell: bool,
    system_cell: Option<(Vec<u64>, u32)>,
}

impl<P: Proxy> Shared<P> {
    /// Istio's plugins all share one namespace, so each has a prefix of its own. The 1 is the layout's version.
    pub fn new(proxy: P, plugin: &[u8]) -> Self {
        let key = format!("weir/1/{:x}/", identify(0, plugin));
        Self {
            proxy,
            prefix_length: key.len(),
            key,
            named_cell: None,
            may_keep_system_cell: false,
            system_cell: None,
        }
    }

    /// Whether it is the same plugin's part.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.key[..self.prefix_length] == other.key[..other.prefix_length]
    }

    pub fn forget_system_cell(&mut self) {
        self.system_cell = None;
    }

    fn name(&mut self, name: &str) {
        self.key.truncate(self.prefix_length);
        self.key += name;
        self.named_cell = None;
    }

    fn name_cell(&mut self, name: ValueName) {
        if self.named_cell != Some(name) {
            self.name("");
            _ = write!(self.key, "{:x}/{:x}/{:x}", name.kind, name.id, name.shard);
            self.named_cell = Some(name);
        }
    }

    /// Reads a record, and writes what `change` makes of it, if anything. Returns the record as it then stands.
    pub fn update<T: Pod>(
        &mut self,
        name: &str,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Option<T> {
        self.name(name);
        let mut stored = None;
        for _ in 0..ATTEMPTS {
            let (bytes, version) = self.proxy.get(&self.key).unzip();
            stored = bytes.and_then(|bytes| bytemuck::try_pod_read_unaligned(&bytes).ok());
            match change(stored) {
                Some(new) if self.proxy.swap(&self.key, bytemuck::bytes_of(&new), version) => {
                    return Some(new);
                }
                Some(_) => {}
                None => break,
            }
        }
        stored
    }

    /// Logs a warning, unless a worker has already logged it under the rules with this hash.
    pub fn warn_once(&mut self, message: &str, rules: u64) {
        let mut is_first = false;
        self.update(&format!("warned/{:x}", identify(0, message.as_bytes())), |stored| {
            is_first = stored != Some(rules);
            is_first.then_some(rules)
        });
        if is_first {
            self.proxy.warn(message);
        }
    }

    /// Reads a list of records, and its version.
    pub fn list<T: Pod>(&mut self, name: &str) -> (Vec<T>, Option<u32>) {
        self.name(name);
        let (bytes, version) = self.proxy.get(&self.key).unzip();
        (bytemuck::pod_collect_to_vec(&bytes.unwrap_or_default()), version)
    }

    /// Changes a list of records, unless `change` returns false. Says whether it did.
    pub fn update_list<T: Pod>(&mut self, name: &str, mut change: impl FnMut(&mut Vec<T>) -> bool) -> bool {
        for _ in 0..ATTEMPTS {
            let (mut records, version) = self.list(name);
            if !change(&mut records) {
                break;
            }
            if self.proxy.swap(&self.key, bytemuck::cast_slice(&records), version) {
                return true;
            }
        }
        false
    }
}

impl<P: Proxy> SharedValues for Shared<P> {
    type Words = Vec<u64>;
    type Version = u32;

    fn zeros(&mut self, words: usize) -> Option<Vec<u64>> {
        Some(vec![0; words])
    }

    fn get(&mut self, name: ValueName) -> Option<(Vec<u64>, u32)> {
        let is_kept = name.is_system() && self.may_keep_system_cell;
        if is_kept && self.system_cell.is_some() {
            return self.system_cell.clone();
        }
        self.name_cell(name);
        let cell =
            self.proxy.get(&self.key).map(|(bytes, version)| (bytemuck::pod_collect_to_vec(&bytes), version));
        if is_kept {
            self.system_cell.clone_from(&cell);
        }
        cell
    }

    fn swap(&mut self, name: ValueName, words: &[u64], expected: Option<u32>) -> bool {
        if name.is_system() {
            self.forget_system_cell();
        }
        self.name_cell(name);
        self.proxy.swap(&self.key, bytemuck::cast_slice(words), expected)
    }
}
