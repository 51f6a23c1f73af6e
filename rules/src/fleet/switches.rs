//! The console's switches, as a node keeps them.

use weir_core::internal::Store;
use weir_core::{Engine, Force, Instant, Priority};

use crate::Heap;
use crate::fleet::wire::SwitchPosition;

/// What a switch is set to. A priority is the lowest that is admitted, and `None` admits none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    Floor(Option<Priority>),
    Breaker(Force),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Switch {
    resource: Option<String>,
    setting: Setting,
}

impl Setting {
    fn read(control: &str, position: &str) -> Option<Self> {
        Some(match (control, position) {
            ("switch", "low") => Self::Floor(Some(Priority::Low)),
            ("switch", "normal") => Self::Floor(Some(Priority::Normal)),
            ("switch", "critical") => Self::Floor(Some(Priority::Critical)),
            ("switch", "off") => Self::Floor(None),
            ("breaker", "auto") => Self::Breaker(Force::Auto),
            ("breaker", "open") => Self::Breaker(Force::Open),
            ("breaker", "closed") => Self::Breaker(Force::Closed),
            _ => return None,
        })
    }

    const fn control(self) -> &'static str {
        if matches!(self, Self::Floor(_)) { "switch" } else { "breaker" }
    }

    /// The position in which it does nothing.
    const fn at_rest(self) -> Self {
        if matches!(self, Self::Floor(_)) {
            Self::Floor(Some(Priority::Low))
        } else {
            Self::Breaker(Force::Auto)
        }
    }
}

impl Switch {
    fn is(&self, resource: &Option<String>, control: &str) -> bool {
        self.resource == *resource && self.setting.control() == control
    }

    fn apply<S: Store>(&self, engine: &mut Engine<Heap, S>, now: Instant) {
        let resource = self.resource.as_ref().and_then(|name| engine.resource(name));
        match (self.setting, resource) {
            (Setting::Breaker(force), Some(resource)) => _ = engine.force_breaker(now, resource, force),
            (Setting::Floor(floor), _) if resource.is_some() == self.resource.is_some() => {
                engine.switch(now, resource, |switch| match floor {
                    Some(floor) => switch.switch_off_below(floor),
                    None => switch.switch_off(),
                });
            }
            // These rules have no such resource.
            _ => {}
        }
    }
}

/// Every switch that the server has named.
#[derive(Debug, Default)]
pub(super) struct Switches {
    known: Vec<Switch>,
    /// What the server last said, if it has said anything.
    heard: Option<Vec<SwitchPosition>>,
}

impl Switches {
    /// Takes the server's list. Only a change is applied, so that a program's own switches stand until the operator
    /// moves one. A switch that the server has forgotten goes back to rest, and a position that is not known is ignored.
    pub fn update<S: Store>(
        &mut self,
        heard: Vec<SwitchPosition>,
        mut engine: Option<&mut Engine<Heap, S>>,
        now: Instant,
    ) {
        if self.heard.as_ref() == Some(&heard) {
            return;
        }
        let mut apply = |switch: &Switch| engine.iter_mut().for_each(|engine| switch.apply(engine, now));
        for switch in self.known.iter_mut().filter(|switch| switch.setting != switch.setting.at_rest()) {
            if !heard.iter().any(|(resource, control, _)| switch.is(resource, control)) {
                switch.setting = switch.setting.at_rest();
                apply(switch);
            }
        }
        for (resource, control, position) in &heard {
            let Some(setting) = Setting::read(control, position) else { continue };
            let switch = Switch { resource: resource.clone(), setting };
            match self.known.iter_mut().find(|known| known.is(resource, control)) {
                Some(known) if *known == switch => continue,
                Some(known) => known.setting = setting,
                None => self.known.push(switch.clone()),
            }
            apply(&switch);
        }
        self.heard = Some(heard);
    }

    /// Learns of the switches that an earlier client set in the same state, so that those can be put back too.
    pub fn inherit<S: Store>(&mut self, old: &Self, engine: Option<&mut Engine<Heap, S>>, now: Instant) {
        for switch in &old.known {
            if !self.known.iter().any(|known| known.is(&switch.resource, switch.setting.control())) {
                self.known.push(switch.clone());
            }
        }
        if let Some(heard) = self.heard.take() {
            self.update(heard, engine, now);
        }
    }

    /// Applies them to new rules, which may bring back a resource or a breaker that the operator has stopped.
    pub fn apply<S: Store>(&self, engine: &mut Engine<Heap, S>, now: Instant, even_at_rest: bool) {
        let switches =
            self.known.iter().filter(|switch| even_at_rest || switch.setting != switch.setting.at_rest());
        switches.for_each(|switch| switch.apply(engine, now));
    }
}
