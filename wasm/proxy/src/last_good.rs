//! The last good responses. They are in the shared data, so that every worker can serve what any has seen.

use weir_rules::KeyPart;
use weir_rules::http::{Request, Shelf};

use crate::shared::Shared;
use crate::{Map, Proxy};

fn name(resource: u64, slot: u32) -> String {
    format!("last_good/{resource:x}/{slot:x}")
}

impl<P: Proxy> Shelf for Shared<P> {
    fn read(&mut self, resource: u64, slot: u32) -> Vec<u8> {
        self.list(&name(resource, slot)).0
    }

    fn write(&mut self, resource: u64, slot: u32, bytes: Vec<u8>) {
        Shelf::update(self, resource, slot, &mut |stored| stored.clone_from(&bytes));
    }

    fn update(&mut self, resource: u64, slot: u32, change: &mut dyn FnMut(&mut Vec<u8>)) {
        self.update_list(&name(resource, slot), |stored| {
            change(stored);
            true
        });
    }
}

/// The current request's headers as they now stand, for `Vary`. Later filters may have added some.
pub struct Sent<'a, P>(pub &'a P);

impl<P: Proxy> Request for Sent<'_, P> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        let lines = self.0.header_lines(Map::Request, name);
        (!lines.is_empty()).then(|| lines.join(&b", "[..]))
    }

    fn peer(&self) -> Option<Vec<u8>> {
        None
    }

    fn key(&self, _: &KeyPart) -> Option<Vec<u8>> {
        None
    }
}
