//! The last good responses. They are in the shared data, so that every worker can serve what any has seen.

use weir_rules::http::Shelf;

use crate::Proxy;
use crate::shared::Shared;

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
