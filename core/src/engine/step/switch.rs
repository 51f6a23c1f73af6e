//! A switch that the rules themselves have thrown: `mode: disabled`, or `switch_off_below`.

use super::{Protocol, Stage};
use crate::engine::context::Context;
use crate::engine::lists::Lists;
use crate::engine::store::Store;
use crate::{Call, Refusal, Switch, Verdict};

/// Refuses what this switch does. An operator cannot move it.
pub struct SwitchStep(pub Switch);

impl<L: Lists> Protocol<L> for SwitchStep {
    type Receipt = ();

    fn stage(&self) -> Stage {
        Stage::Screen
    }

    fn check(&self, _: &mut Context<'_, L, impl Store>, call: &Call<'_>, (): &mut ()) -> Verdict {
        self.0.verdict(call.get_priority())
    }

    fn recheck(
        &self,
        _: &mut Context<'_, L, impl Store>,
        call: &Call<'_>,
        (): &mut (),
    ) -> Result<(), Refusal> {
        self.0.verdict(call.get_priority()).map(drop)
    }
}
