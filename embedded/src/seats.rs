//! The wakers of waiting tasks. Each is kept in its own task's future, so any number can wait with no heap.
//! The order in which they are served is the core's.

use core::cell::Cell;
use core::future::poll_fn;
use core::marker::PhantomPinned;
use core::pin::Pin;
use core::ptr::{self, NonNull};
use core::task::{Poll, Waker};

use critical_section::{CriticalSection, Mutex};
use weir_core::Instant;
use weir_core::internal::Waiter;

#[derive(Clone, Copy)]
struct Link(Option<NonNull<Node>>);

// SAFETY: a link is followed only in a critical section, and every part of a node is behind a `Mutex`.
unsafe impl Send for Link {}

struct Node {
    next: Mutex<Cell<Link>>,
    waker: Mutex<Cell<Option<Waker>>>,
    is_listed: Mutex<Cell<bool>>,
    is_called: Mutex<Cell<bool>>,
}

impl Node {
    /// No two waiters that are alive have the same address.
    fn id(&self) -> u64 {
        ptr::from_ref(self).addr() as u64
    }
}

/// A list of the seats that are taken.
pub struct Seats(Mutex<Cell<Link>>);

impl Seats {
    pub const fn new() -> Self {
        Self(Mutex::new(Cell::new(Link(None))))
    }

    fn nodes<'a>(&'a self, section: CriticalSection<'a>) -> impl Iterator<Item = &'a Node> {
        let follow = move |link: &Mutex<Cell<Link>>| {
            // SAFETY: a listed node is pinned, and unlists itself before its memory is reused. That takes a
            // critical section, and within this one only `Seat::drop` does it, after its last use of a node.
            link.borrow(section).get().0.map(|node| unsafe { node.as_ref() })
        };
        core::iter::successors(follow(&self.0), move |node| follow(&node.next))
    }

    /// Wakes the waiter with this id, or with `None` all of them.
    pub fn call(&self, waiter: Option<u64>) {
        critical_section::with(|section| {
            for node in self.nodes(section).filter(|node| waiter.is_none_or(|id| id == node.id())) {
                node.is_called.borrow(section).set(true);
            }
        });
        // One at a time, so that wakers run outside the critical section.
        while let Some(waker) = critical_section::with(|section| {
            let mut called = self.nodes(section).filter(|node| node.is_called.borrow(section).get());
            called.find_map(|node| node.waker.borrow(section).take())
        }) {
            waker.wake();
        }
    }
}

/// One task's place among [`Seats`]. It is listed only once the task has to wait.
pub struct Seat<'a> {
    seats: &'a Seats,
    node: Node,
    _pinned: PhantomPinned,
}

impl<'a> Seat<'a> {
    pub const fn new(seats: &'a Seats) -> Self {
        let node = Node {
            next: Mutex::new(Cell::new(Link(None))),
            waker: Mutex::new(Cell::new(None)),
            is_listed: Mutex::new(Cell::new(false)),
            is_called: Mutex::new(Cell::new(false)),
        };
        Self { seats, node, _pinned: PhantomPinned }
    }

    pub fn waiter(self: Pin<&Self>) -> Waiter {
        Waiter::new(self.node.id(), Instant::ZERO)
    }

    /// Ends when the seat is called. The first time it ends at once, since a call may have come too soon
    /// to find it, and so the task must look again.
    pub fn called(self: Pin<&Self>) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            let waker = context.waker().clone();
            let (is_called, _old_waker) = critical_section::with(|section| {
                let is_new = !self.node.is_listed.borrow(section).replace(true);
                if is_new {
                    let first = self.seats.0.borrow(section).replace(Link(Some(NonNull::from(&self.node))));
                    self.node.next.borrow(section).set(first);
                }
                let is_called = self.node.is_called.borrow(section).take();
                (is_new || is_called, self.node.waker.borrow(section).replace(Some(waker)))
            });
            if is_called { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        critical_section::with(|section| {
            if !self.node.is_listed.borrow(section).get() {
                return;
            }
            let links =
                core::iter::once(&self.seats.0).chain(self.seats.nodes(section).map(|node| &node.next));
            let mut links = links.map(|link| link.borrow(section));
            if let Some(link) = links.find(|link| link.get().0 == Some(NonNull::from(&self.node))) {
                link.set(self.node.next.borrow(section).get());
            }
        });
    }
}
