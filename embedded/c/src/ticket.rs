//! One call, from its admission to its end.

use weir_core::{Duration, Guard as _, Instant, Outcome, Policy};

use crate::guard::{Call, Guard, Members};
use crate::object::{Object, required};
use crate::status::Status;

/// Outcomes. Only a failure counts against a breaker.
pub const WEIR_SUCCESS: u32 = 1;
pub const WEIR_FAILURE: u32 = 2;
/// It says nothing about the other side's health.
pub const WEIR_IGNORED: u32 = 3;
/// The caller gave up. It is ignored, unless it had run past the guard's timeout or the breaker's `slow_call_us`.
pub const WEIR_CANCELLED: u32 = 4;

/// The room in a ticket that is Weir's own.
#[repr(C)]
pub struct TicketRoom {
    private_words: [u64; 24],
    private_pointers: [usize; 8],
}

/// cbindgen:ignore
pub(crate) struct Admitted {
    members: Members,
    ticket: weir_core::Ticket<<Members as Policy>::Claim>,
    timeout: Duration,
}

impl Object for TicketRoom {
    type Value = Admitted;
}

/// What became of a call. Until the call has ended, it must not move or be given to `weir_admit` again, which would lose
/// its slot in a bulkhead. Each later step counts once, however often it is taken.
#[repr(C)]
pub struct Ticket {
    /// Admitted: how long it must wait before it starts.
    pub wait_us: u64,
    /// Admitted: when it must be over, or `UINT64_MAX` if the guard has no timeout.
    pub deadline_us: u64,
    /// Refused: when to come back, or 0 if that is not known.
    pub retry_after_us: u64,
    private_room: TicketRoom,
}

impl Ticket {
    /// Fills in the public fields, and returns the status.
    ///
    /// # Safety
    /// `this` is valid, though its memory may not be initialised.
    unsafe fn tell(
        this: *mut Self,
        now: Instant,
        decision: Result<&Admitted, weir_core::Refusal>,
    ) -> Result<(), Status> {
        let start = decision.map_or(Instant::MAX, |admitted| admitted.ticket.start());
        let wait = decision.map_or(Duration::ZERO, |admitted| admitted.ticket.wait().min(start - now));
        let deadline = decision.map_or(Instant::MAX, |admitted| start + admitted.timeout);
        let retry_after = decision.err().and_then(|refusal| refusal.retry_after()).unwrap_or_default();
        // SAFETY: as above.
        unsafe {
            ((*this).wait_us, (*this).deadline_us) = (wait.as_micros(), deadline.as_micros());
            (*this).retry_after_us = retry_after.as_micros();
        }
        Ok(decision.map(drop)?)
    }

    fn room(this: *mut Self) -> Result<*mut TicketRoom, Status> {
        required(
            (!this.is_null())
                .then(|| this.wrapping_byte_add(core::mem::offset_of!(Self, private_room)).cast()),
        )
    }

    /// # Safety
    /// `this` is null or valid, and the caller holds the lock.
    unsafe fn admitted<'a>(this: *mut Self) -> Result<&'a mut Admitted, Status> {
        // SAFETY: as above.
        unsafe { TicketRoom::value(Self::room(this)?) }.or(Err(Status::WEIR_NOT_ADMITTED))
    }
}

/// Admits the call, or refuses it and spends nothing. If the guard has a breaker or a bulkhead, end each call that is
/// admitted with `weir_finish` or `weir_withdraw`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_admit(
    guard: Option<&Guard>,
    now_us: u64,
    call: Option<&Call>,
    ticket: *mut Ticket,
) -> Status {
    // SAFETY: the pointers are valid, and the caller holds the lock.
    Status::of(|| unsafe {
        let (room, now) = (Ticket::room(ticket)?, Instant::from_micros(now_us));
        // Whatever comes of this call, the ticket is no longer an earlier one's.
        TicketRoom::clear(room);
        let guard = required(guard)?;
        let call = required(call)?.to(guard)?;
        let mut members = guard.members(call.get_key())?;
        let timeout =
            if guard.timeout_us == 0 { Duration::MAX } else { Duration::from_micros(guard.timeout_us) };
        match members.admit(now, &call) {
            Ok(admitted) => {
                _ = TicketRoom::init(room, || Ok(Admitted { members, ticket: admitted, timeout }))
            }
            Err(refusal) => return Ticket::tell(ticket, now, Err(refusal)),
        }
        Ticket::tell(ticket, now, Ok(TicketRoom::value(room)?))
    })
}

/// Starts a call that has slept for its `wait_us`, unless the breaker has opened meanwhile. A refusal withdraws it.
/// A wait is a reservation, so calls that wake late may start together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_wake(ticket: *mut Ticket, now_us: u64) -> Status {
    // SAFETY: the pointer is valid, and the caller holds the lock.
    Status::of(|| unsafe {
        let (admitted, now) = (Ticket::admitted(ticket)?, Instant::from_micros(now_us));
        let woken = admitted.members.wake(now, &weir_core::Call::new(), &mut admitted.ticket);
        let told = Ticket::tell(ticket, admitted.ticket.start(), woken.map(|()| &*admitted));
        told.inspect_err(|_| Ticket::room(ticket).into_iter().for_each(|room| TicketRoom::clear(room)))
    })
}

/// Reports how the call ended, and frees its slot. A success after the deadline is still a success, unless you say otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_finish(ticket: *mut Ticket, now_us: u64, outcome: u32) -> Status {
    let outcome = match outcome {
        WEIR_SUCCESS => Outcome::Success,
        WEIR_FAILURE => Outcome::Failure,
        WEIR_IGNORED => Outcome::Ignored,
        WEIR_CANCELLED => Outcome::Cancelled,
        _ => return Status::WEIR_BAD_ARGUMENT,
    };
    // SAFETY: the pointer is valid, and the caller holds the lock.
    let admitted = unsafe { Ticket::admitted(ticket) };
    Status::of(|| {
        admitted.map(|call| call.members.finish(Instant::from_micros(now_us), &mut call.ticket, outcome))
    })
}

/// Gives the call's real cost. The excess is charged as debt, and a shortfall is given back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_settle(ticket: *mut Ticket, now_us: u64, cost: u32) -> Status {
    // SAFETY: the pointer is valid, and the caller holds the lock.
    let admitted = unsafe { Ticket::admitted(ticket) };
    Status::of(|| {
        admitted.map(|call| call.members.settle(Instant::from_micros(now_us), &mut call.ticket, cost))
    })
}

/// Takes back a call that will never start, with what it was charged, unless it has been settled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_withdraw(ticket: *mut Ticket, now_us: u64) -> Status {
    // SAFETY: the pointer is valid, and the caller holds the lock.
    let admitted = unsafe { Ticket::admitted(ticket) };
    Status::of(|| admitted.map(|call| call.members.withdraw(Instant::from_micros(now_us), &mut call.ticket)))
}
