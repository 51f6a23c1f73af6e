//! serde for durations and rates: their text in formats that people read, and numbers in compact ones.

use core::fmt;
use core::marker::PhantomData;
use core::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{ConfigError, Duration, Rate};

struct Text<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = ConfigError>> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(|error| E::custom(format_args!("cannot read \"{text}\": {error}")))
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { self.as_micros().serialize(out) }
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if input.is_human_readable() {
            return input.deserialize_any(Text("a duration with its unit, such as 250ms or 2s", PhantomData));
        }
        u64::deserialize(input).map(Self::from_micros)
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() {
            out.collect_str(self)
        } else {
            (self.count(), self.period()).serialize(out)
        }
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if input.is_human_readable() {
            return input
                .deserialize_any(Text("a count over a duration, such as 100/s or 5/10min", PhantomData));
        }
        let (count, period) = Deserialize::deserialize(input)?;
        Self::try_new(count, period).map_err(D::Error::custom)
    }
}
