//! The lists that an engine is made of.

use core::ops::DerefMut;

/// The kind of list that an engine is made of. The core cannot allocate, so the host chooses.
pub trait Lists {
    /// A list of `T`.
    type List<T>: DerefMut<Target = [T]>;

    /// A list of nothing.
    fn empty<T>() -> Self::List<T>;

    /// A list of `length` copies of `item`, unless there is no memory for it.
    fn filled<T: Copy>(item: T, length: usize) -> Option<Self::List<T>>;

    /// Adds an item, unless there is no memory for it.
    fn push<T>(list: &mut Self::List<T>, item: T) -> Option<()>;

    /// Whether a table can take more memory, and leave enough for everything else.
    fn has_spare_memory() -> bool;

    /// A list of these items, unless one is `None` or there is no memory for it.
    fn collect<T>(mut items: impl Iterator<Item = Option<T>>) -> Option<Self::List<T>> {
        let mut list = Self::empty();
        items.try_for_each(|item| Self::push(&mut list, item?)).map(|()| list)
    }
}

/// Finds an id in a list sorted by id, trying the position `hint` first.
#[inline(always)]
pub(super) fn find_by_id<T>(list: &[T], id: u64, hint: u32, id_of: impl Fn(&T) -> u64) -> Option<&T> {
    list.get(hint as usize).filter(|item| id_of(item) == id).or_else(|| search(list, id, id_of))
}

#[inline(never)]
fn search<T>(list: &[T], id: u64, id_of: impl Fn(&T) -> u64) -> Option<&T> {
    list.get(list.binary_search_by_key(&id, id_of).ok()?)
}
