//! An engine's lists, on the heap.

use std::hint::black_box;

use weir_core::internal::Lists;

/// What growing tables leave for everything else. Any other allocation that fails ends the program.
const HEADROOM: u64 = 4 << 20;

/// An engine's lists, on the heap.
#[derive(Debug)]
pub struct Heap;

/// Whether this many bytes could be allocated now.
pub fn has_room(bytes: u64) -> bool {
    let mut probe = Vec::<u8>::new();
    let has_room = usize::try_from(bytes).is_ok_and(|bytes| probe.try_reserve_exact(bytes).is_ok());
    black_box(probe);
    has_room
}

impl Lists for Heap {
    type List<T> = Vec<T>;

    fn empty<T>() -> Vec<T> {
        Vec::new()
    }

    fn filled<T: Copy>(item: T, length: usize) -> Option<Vec<T>> {
        let mut list = Vec::new();
        list.try_reserve_exact(length).ok()?;
        list.resize(length, item);
        Some(list)
    }

    fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
        list.try_reserve(1).ok().map(|()| list.push(item))
    }

    /// Only wasm's memory has an end that a probe finds; an operating system promises more than it has.
    fn has_spare_memory() -> bool {
        !cfg!(target_family = "wasm") || has_room(HEADROOM)
    }
}
