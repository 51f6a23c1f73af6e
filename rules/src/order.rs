//! Sorting. One heapsort serves every type, since the standard sort and maps add 5 KB to a wasm module for each.

use std::collections::BinaryHeap;

/// Each position with its key, in order of key and then of position.
fn in_order(count: usize, key: &dyn Fn(usize) -> Vec<u8>) -> Vec<(Vec<u8>, usize)> {
    let mut heap = BinaryHeap::with_capacity(count);
    for index in 0..count {
        heap.push((key(index), index));
    }
    heap.into_sorted_vec()
}

#[inline(never)]
fn rearrange(order: Vec<(Vec<u8>, usize)>, swap: &mut dyn FnMut(usize, usize)) {
    let mut places = vec![0; order.len()];
    for (place, (_, index)) in order.iter().enumerate() {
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

/// A name that comes twice, if there is one.
pub(crate) fn repeated(names: &[String]) -> Option<&str> {
    let order = in_order(names.len(), &|index| names[index].as_bytes().into());
    order.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| names[pair[1].1].as_str())
}
