//! Uses every policy, with no allocator. The panic handler calls a symbol that does not exist, so this links
//! only if the optimiser has found that nothing can panic. State, settings and input are all hidden from it,
//! so the proof holds for any of them. It is linked, never run.

#![no_std]
#![no_main]

use core::hint::black_box;

use weir_core::internal::{CasStore, Lists, Memory, SharedValues, ValueName};
use weir_core::internal::{Entry, EntryId, Peers, Report, Root, Run, WaitList, Waiting};
use weir_core::*;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it is never defined, so a program that could call it does not link.
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}

struct NoInterrupts;
critical_section::set_impl!(NoInterrupts);

// SAFETY: this program is never run.
unsafe impl critical_section::Impl for NoInterrupts {
    unsafe fn acquire() {}
    unsafe fn release((): ()) {}
}

/// A value about which the optimiser knows nothing.
fn any<T>() -> T {
    // SAFETY: this program is never run.
    unsafe { black_box(core::ptr::dangling::<T>()).read_volatile() }
}

struct AnyList;

impl WaitList for AnyList {
    fn root(&mut self) -> &mut Root {
        any()
    }

    fn allocate(&mut self, _: u64) -> Option<EntryId> {
        any()
    }

    fn entry(&mut self, _: EntryId) -> Option<&mut Entry> {
        any()
    }

    fn free(&mut self, id: EntryId) {
        black_box(id);
    }

    fn wake(&mut self, waiter: u64) {
        black_box(waiter);
    }

    fn peers(&mut self) -> Option<&mut dyn Peers> {
        any()
    }
}

#[inline(never)]
fn decide<P: Policy + 'static>() {
    let guard: &mut P = any();
    if let Ok(mut ticket) = guard.admit(any(), any()) {
        black_box(&mut ticket);
        _ = black_box(guard.wake(any(), any(), &mut ticket));
        guard.update(any(), any(), any());
        guard.settle(any(), &mut ticket, any());
        guard.renew(any(), &mut ticket);
        guard.finish(any(), &mut ticket, any());
    }
    _ = black_box(guard.check(any(), any()));
    _ = black_box(guard.commit(any(), any(), any()));
    black_box(guard.poll_event());
    _ = black_box(guard.tune(any(), any()));

    let guard = &mut Waiting::new(guard, any::<&mut AnyList>(), any());
    black_box(guard.guard_to_change());
    _ = black_box(guard.admit_now(any(), any()));
    let mut run = Run::new(guard, any(), any());
    let run = black_box(&mut run);
    black_box(run.step(guard, any(), any()));
    run.report(guard, any(), any(), any::<Report>());
    black_box(run.time_out(guard, any(), any(), any()));
    run.fell_back(guard, any(), any());
    run.cancel(guard, any(), any());

    let shared: &Shared<P, &CounterClock, fn(Event)> = any();
    if let Ok(permit) = shared.try_acquire_with(any()) {
        permit.finish(any::<Outcome>());
    }
}

#[inline(never)]
fn decide_and_persist<P: Policy + Persist + 'static>() {
    decide::<P>();
    _ = black_box(any::<&P>().save(any(), any()));
    _ = black_box(any::<&mut P>().restore(any(), any(), any()));
}

#[inline(never)]
fn sleep<P: Snapshot + 'static>() {
    _ = black_box(any::<&mut P>().snapshot(any(), any()));
    _ = black_box(any::<&mut P>().resume(any(), any(), any()));
}

#[inline(never)]
fn block<P: Policy + 'static>() {
    let shared: &Shared<P, &CounterClock, fn(Event)> = any();
    let work = |_| any::<Result<u8, Fault<u8>>>();
    _ = black_box(shared.acquire(any()));
    _ = black_box(shared.run(any(), work));
    _ = black_box(shared.run_or(any(), work, |_| any()));
}

macro_rules! limiters {
    ($($limiter:ty),+) => {$(
        sleep::<([$limiter; 2], Keyed<$limiter, 64>)>();
        decide_and_persist::<$limiter>();
        decide_and_persist::<Keyed<$limiter, 64>>();
        black_box(any::<&mut $limiter>().usage(any()));
        _ = black_box(any::<&mut $limiter>().peek(any(), any()));
        any::<&mut $limiter>().reconfigure(any(), any());
        black_box(any::<&mut Keyed<$limiter, 64>>().usage(any(), any::<Key>()));
        any::<&mut Keyed<$limiter, 64>>().reconfigure(any(), any());
    )+};
}

/// An engine's lists and a host's shared values, with no heap.
struct Borrowed;

impl Lists for Borrowed {
    type List<T> = Leaked<T>;

    fn empty<T>() -> Leaked<T> {
        any()
    }

    fn filled<T: Copy>(_: T, _: usize) -> Option<Leaked<T>> {
        any()
    }

    fn push<T>(list: &mut Leaked<T>, item: T) -> Option<()> {
        black_box((list, item));
        any()
    }

    fn has_spare_memory() -> bool {
        any()
    }
}

struct Leaked<T>(*mut [T]);

impl<T> core::ops::Deref for Leaked<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this program is never run.
        unsafe { &*self.0 }
    }
}

impl<T> core::ops::DerefMut for Leaked<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: this program is never run.
        unsafe { &mut *self.0 }
    }
}

impl SharedValues for Borrowed {
    type Words = &'static mut [u64];
    type Version = u32;

    fn zeros(&mut self, _: usize) -> Option<Self::Words> {
        any()
    }

    fn get(&mut self, _: ValueName) -> Option<(Self::Words, u32)> {
        any()
    }

    fn swap(&mut self, _: ValueName, words: &[u64], _: Option<u32>) -> bool {
        black_box(words);
        any()
    }
}

// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
extern "C" fn _start() {
    limiters!(
        TokenBucket,
        LeakyBucket,
        WarmUp,
        FixedWindow,
        SlidingWindow<10>,
        SlidingLog<8>,
        ExpiringBulkhead
    );
    decide_and_persist::<Overrides<Keyed<TokenBucket, 8>, TokenBucket, 2>>();
    decide_and_persist::<Measured<Queued<(Pool<u32, 2>, CountBreaker<20, 2>, Bulkhead, Retry, Timeout), 4>>>(
    );
    decide_and_persist::<Queued<AdaptiveBulkhead, 4>>();
    decide_and_persist::<(AccessList, Switch, SystemProtection<2>, DryRun<TimeBreaker>)>();
    decide_and_persist::<Engine<Borrowed, Memory<Borrowed>>>();
    decide::<Engine<Borrowed, CasStore<Borrowed>>>();
    decide_and_persist::<DefaultPriority<MinOffTime>>();
    decide::<&SharedPolicy<TokenBucket>>();
    sleep::<(CountBreaker<20, 2>, TimeBreaker, Retry, Backoff, Switch, MinOffTime)>();
    sleep::<Overrides<Keyed<TokenBucket, 8>, TokenBucket, 2>>();
    black_box(any::<&mut Backoff>().next_pause(any::<&mut Retry>(), any()));

    _ = black_box(any::<&AtomicTokenBucket>().try_acquire(any(), any()));
    _ = black_box(any::<&Shared<Pool<u32, 2>, &ManualClock>>().try_loan().map(|loan| *loan));
    block::<(Retry, CountBreaker<8>, LeakyBucket, Timeout)>();
    any::<&mut TimeBreaker>().reconfigure(any(), any());
    any::<&mut AdaptiveBulkhead>().reconfigure(any());
    black_box(any::<&AdaptiveBulkhead>().limit());
    any::<&mut SystemProtection<2>>().set_gauge(any(), any(), any());

    let queue: &mut PacedQueue<u32, 4> = any();
    _ = black_box((queue.push_with_cost(any(), any()), queue.pop(any()), queue.next_at()));
    let last_good: &mut LastGood<u8, u32, 4> = any();
    last_good.remember(any(), any(), any());
    black_box(last_good.recall(any(), any()));

    #[cfg(feature = "planted-panic")]
    black_box(any::<&[u8]>()[any::<usize>()]);
}
