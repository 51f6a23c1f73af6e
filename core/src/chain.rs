//! Tuples of policies: ask them all, then commit to them all.

use crate::policy::withdraw;
use crate::policy::{Notice, Terms};
use crate::refusal::{both, is_barred};
use crate::run::retry::RetryRequest;
use crate::saved::{Persist, Reader, Writer};
use crate::snapshot::{Packer, Snapshot, Unpacker};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{Call, ConfigError, Duration, Event, Instant, Outcome, Policy, Refusal, Tuning, Update, Verdict};

macro_rules! chain {
    ($($policy:ident $claim:ident $index:tt),+) => {
        impl<$($policy: Policy),+> Policy for ($($policy,)+) {
            type Claim = ($($policy::Claim,)+);

            const FOLLOWS_CALLS: bool = $($policy::FOLLOWS_CALLS)||+;
            const ONLY_REFUSES: bool = $($policy::ONLY_REFUSES)&&+;
            const REFUSES_BY_KEY: bool = $($policy::REFUSES_BY_KEY)||+;

            #[inline]
            fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
                let mut verdict = Ok(Duration::ZERO);
                $(if !is_barred(&verdict) {
                    verdict = both(verdict, self.$index.check(now, call).map_err(|no| no.by_policy($index)));
                })+
                verdict
            }

            #[inline]
            fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<Self::Claim, Refusal> {
                $(let mut $claim = None;)+
                let refusal = 'commit: {
                    let claims = ($(match self.$index.commit(now, call, wait) {
                        Ok(claim) => *$claim.insert(claim),
                        Err(refusal) => break 'commit refusal.by_policy($index),
                    },)+);
                    return Ok(claims);
                };
                $(if let Some(claim) = &mut $claim {
                    withdraw(&mut self.$index, now, claim);
                })+
                Err(refusal)
            }

            fn recheck(&mut self, now: Instant, call: &Call<'_>, claim: &mut Self::Claim) -> Result<(), Refusal> {
                $(self.$index.recheck(now, call, &mut claim.$index).map_err(|no| no.by_policy($index))?;)+
                Ok(())
            }

            // So that each policy sees which update it is, and links only what it does about that.
            #[inline(always)]
            fn update(&mut self, now: Instant, claim: &mut Self::Claim, update: Update) {
                $(self.$index.update(now, &mut claim.$index, update);)+
            }

            #[inline]
            fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
                $(self.$index.notice(now, call, notice);)+
            }

            #[inline]
            fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
                Forecast::CLEAR$(.and(self.$index.forecast(now, call, waiters).by_policy($index)))+
            }

            #[inline]
            fn lines_freed(&self, claim: &Self::Claim, update: Update, visit: &mut dyn FnMut(Line)) {
                $(self.$index.lines_freed(&claim.$index, update, visit);)+
            }

            #[inline]
            fn terms(&self, claim: &Self::Claim) -> Terms {
                Terms::NONE$(.and(self.$index.terms(&claim.$index)))+
            }

            #[inline]
            fn run_deadline(&self, call: &Call<'_>) -> Duration {
                Duration::MAX$(.min(self.$index.run_deadline(call)))+
            }

            #[inline]
            fn grant_retry(&mut self, now: Instant, call: &Call<'_>, request: &RetryRequest) -> Option<Duration> {
                None$(.or_else(|| self.$index.grant_retry(now, call, request)))+
            }

            fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
                match tuning.policy {
                    $($index => self.$index.tune(now, Tuning::new(0, tuning.setting)),)+
                    _ => Err(Tuning::MISPLACED),
                }
            }

            #[inline]
            fn latest(&self) -> Instant {
                Instant::ZERO$(.max(self.$index.latest()))+
            }

            #[inline]
            fn needs_time(&self, ending: Option<Outcome>) -> bool {
                $(self.$index.needs_time(ending))||+
            }

            #[inline]
            fn poll_event(&mut self) -> Option<Event> {
                $(if let Some(mut event) = self.$index.poll_event() {
                    event.policy = $index;
                    return Some(event);
                })+
                None
            }
        }

        impl<$($policy: Persist),+> Persist for ($($policy,)+) {
            fn write_state(&self, writer: &mut Writer<'_>) {
                $(self.$index.write_state(writer);)+
            }

            fn read_state(&mut self, reader: &mut Reader<'_>) {
                $(self.$index.read_state(reader);)+
            }
        }

        impl<$($policy: Snapshot),+> Snapshot for ($($policy,)+) {
            const STATE_LEN: usize = 0 $(+ $policy::STATE_LEN)+;

            fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
                $(self.$index.settings(visit);)+
            }

            fn pack(&mut self, now: Instant, state: &mut [u8]) {
                let mut rest = Packer(state);
                $(self.$index.pack(now, rest.take($policy::STATE_LEN));)+
            }

            fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
                let mut rest = Unpacker(state);
                $(self.$index.unpack(now, elapsed, rest.take($policy::STATE_LEN));)+
            }
        }
    };
}

chain!(A a 0);
chain!(A a 0, B b 1);
chain!(A a 0, B b 1, C c 2);
chain!(A a 0, B b 1, C c 2, D d 3);
chain!(A a 0, B b 1, C c 2, D d 3, E e 4);
chain!(A a 0, B b 1, C c 2, D d 3, E e 4, F f 5);
chain!(A a 0, B b 1, C c 2, D d 3, E e 4, F f 5, G g 6);
chain!(A a 0, B b 1, C c 2, D d 3, E e 4, F f 5, G g 6, H h 7);
