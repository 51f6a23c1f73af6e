//! The lines that one call is in.

use super::forecast::{Obstacle, Scope};
use super::list::{self, Entry, EntryId, Rank, WaitList};
use super::{Line, Waiting};
use crate::policy::Notice;
use crate::{Call, Instant, Policy};

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub line: Line,
    pub scope: Scope,
    pub joined_at: Instant,
    /// `None` for a caller that cannot be woken.
    entry: Option<EntryId>,
}

/// A call that gets to the front of one line may then be held up by something else. It keeps that front place while it
/// waits in a second line, or else all those behind it would follow it there and back again, at every start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Places {
    /// Set when it first has to wait.
    pub rank: Option<Rank>,
    pub current: Option<Place>,
    pub kept: Option<Place>,
}

/// Why a call could not join a line.
pub(super) enum NotJoined {
    /// Another worker's call joined first, and there may no longer be room.
    Raced,
    OutOfMemory,
}

impl Places {
    pub const NONE: Self = Self { rank: None, current: None, kept: None };

    fn iter(&self) -> impl Iterator<Item = Place> + use<> {
        self.current.into_iter().chain(self.kept)
    }

    pub fn find(&self, line: Line) -> Option<Place> {
        self.iter().find(|place| place.line == line)
    }

    /// Says when the waiter will next ask. One that was taken to have vanished gets its places back.
    pub fn keep_until<W: WaitList + ?Sized>(&self, list: &mut W, due: Instant) {
        if !list.has_storage() {
            return;
        }
        for id in self.iter().filter_map(|place| place.entry) {
            list.entry(id).into_iter().for_each(|entry| entry.due = due);
            list::link(list, id);
        }
    }

    /// Steps out of a queue, or back into it, and keeps its rank. Otherwise a queue would pass only one call for each
    /// trip to the fleet's store, however many slots were free.
    #[cfg(feature = "std")]
    pub fn stand_aside<W: WaitList + ?Sized>(&self, list: &mut W, is_aside: bool) {
        let Some(Place { line, scope: Scope::Queue, entry: Some(id), .. }) = self.current else { return };
        let line = if is_aside { line.aside() } else { line };
        if list.entry(id).is_some_and(|entry| entry.line != line) {
            list.unlink(id);
            list.entry(id).into_iter().for_each(|entry| entry.line = line);
            list::link(list, id);
            list::publish(list, line, u32::MAX);
        }
    }

    /// Reminds the other workers of the lines that it is in.
    pub fn publish<W: WaitList + ?Sized>(&self, list: &mut W) {
        for place in self.iter() {
            list::publish(list, place.line, u32::MAX);
        }
    }

    /// Makes the obstacle's line the current one.
    pub fn move_to<P: Policy, W: WaitList + ?Sized>(
        &mut self,
        guard: &mut Waiting<'_, P, W>,
        now: Instant,
        call: &Call<'_>,
        obstacle: &Obstacle,
    ) -> Result<(), NotJoined> {
        let wanted = match self.find(obstacle.line) {
            Some(place) => place,
            None => self.join(guard, now, call, obstacle)?,
        };
        let mut kept = None;
        // A guard that only refuses has one line, and so no other place to keep.
        for place in self.iter().filter(|place| !P::ONLY_REFUSES && place.line != wanted.line) {
            // In a wider line, it would hold up calls that have nothing to do with its obstacle.
            if kept.is_none() && place.scope <= wanted.scope {
                kept = Some(place);
            } else {
                place.leave(guard, now, call);
            }
        }
        (self.current, self.kept) = (Some(wanted), kept);
        Ok(())
    }

    fn join<P: Policy, W: WaitList + ?Sized>(
        &mut self,
        guard: &mut Waiting<'_, P, W>,
        now: Instant,
        call: &Call<'_>,
        &Obstacle { line, scope, rank, cost, calls_elsewhere, .. }: &Obstacle,
    ) -> Result<Place, NotJoined> {
        let mut place = Place { line, scope, joined_at: now, entry: None };
        if let Some(waiter) = guard.waiter {
            // The waiter has room for two entries, and this would be the third.
            if let Some(kept) = self.kept.take() {
                kept.leave(guard, now, call);
            }
            let id = guard.list.allocate(waiter).ok_or(NotJoined::OutOfMemory)?;
            if let Some(entry) = guard.list.entry(id) {
                *entry = Entry { line, rank, waiter, cost, ..Entry::BLANK };
            }
            list::link(guard.list, id);
            place.entry = Some(id);
            if !list::publish(guard.list, line, calls_elsewhere) {
                place.leave(guard, now, call);
                return Err(NotJoined::Raced);
            }
            place.tell_length(guard, now, call);
        }
        self.rank = Some(rank);
        Ok(place)
    }

    #[inline]
    pub fn leave<P: Policy, W: WaitList + ?Sized>(
        &mut self,
        guard: &mut Waiting<'_, P, W>,
        now: Instant,
        call: &Call<'_>,
    ) {
        if self.current.is_some() {
            self.iter().for_each(|place| place.leave(guard, now, call));
            (self.current, self.kept) = (None, None);
        }
    }
}

impl Place {
    #[inline(never)]
    fn leave<P: Policy, W: WaitList + ?Sized>(
        self,
        guard: &mut Waiting<'_, P, W>,
        now: Instant,
        call: &Call<'_>,
    ) {
        if let Some(id) = self.entry {
            guard.list.unlink(id);
            guard.list.free(id);
            self.tell_length(guard, now, call);
        }
    }

    fn tell_length<P: Policy, W: WaitList + ?Sized>(
        self,
        guard: &mut Waiting<'_, P, W>,
        now: Instant,
        call: &Call<'_>,
    ) {
        if self.scope == Scope::Queue {
            let calls = list::ahead(guard.list, self.line, Rank::LAST).calls;
            guard.notice(now, call, Notice::QueueLength(self.line, calls));
        }
    }
}
