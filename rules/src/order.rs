//! Sorting. One heapsort serves every type, since the standard sort and maps add 5 KB to a wasm module for each.

use std::collections::{BinaryHeap, HashMap};

use foldhash::fast::FixedState;

/// A key's first bytes, which settle most comparisons without a visit to the heap; then the key and its position.
type Entry = (u64, Vec<u8>, usize);

/// In order of key, and then of position.
fn in_order(count: usize, key: &dyn Fn(usize) -> Vec<u8>) -> Vec<Entry> {
    let mut heap = BinaryHeap::with_capacity(count);
    for index in 0..count {
        let key = key(index);
        let start = (0..8).fold(0, |start, at| start << 8 | u64::from(key.get(at).copied().unwrap_or(0)));
        heap.push((start, key, index));
    }
    heap.into_sorted_vec()
}

#[inline(never)]
fn rearrange(order: Vec<Entry>, swap: &mut dyn FnMut(usize, usize)) {
    let mut places = vec![0; order.len()];
    for (place, (.., index)) in order.iter().enumerate() {
        places[*index] = place;
    }
    for index in 0..places.len() {
        while places[index] != index {
            let place = places[index];
            swap(index, place);
            places.swap(index, place);
        }
    }
}

pub(crate) fn sort<T>(items: &mut [T], key: impl Fn(&T) -> Vec<u8>) {
    rearrange(in_order(items.len(), &|index| key(&items[index])), &mut |a, b| items.swap(a, b));
}

/// A name that comes twice, if there is one. The map is of the router's type, so it adds no code.
pub(crate) fn repeated(names: &[String]) -> Option<&str> {
    let mut seen = HashMap::<Vec<u8>, u32, _>::with_hasher(FixedState::default());
    names.iter().find(|name| seen.insert(name.as_bytes().into(), 0).is_some()).map(String::as_str)
}
