//! Rates and shares: the two kinds of exact fraction that settings use.

use core::fmt;
use core::str::FromStr;

use bytemuck::{Pod, Zeroable};

use crate::error::{or_panic, require};
use crate::math::{IS_TINY, long_division, widening_mul};
use crate::{ConfigError, Duration};

/// A count over a period, such as `100/s` or `5/10min`. It is never rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// `count` in each `period`.
    ///
    /// # Panics
    /// Where [`Self::try_new`] fails. In a `const` or `static`, that is a compile error.
    pub const fn new(count: u32, period: Duration) -> Self {
        or_panic!(Self::try_new(count, period))
    }

    /// `count` in each `period`. Neither may be zero, and the period is at most 3,000 days.
    pub const fn try_new(count: u32, period: Duration) -> Result<Self, ConfigError> {
        require!(count > 0, "rate", "a rate's count must be at least 1");
        require!(period.is_setting(), "rate", "a rate's period must be from 1us to 3000d");
        Ok(Self { count, period })
    }

    /// `count` a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` an hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::new(count, Duration::from_secs(3_600))
    }

    /// `count` a day.
    pub const fn per_day(count: u32) -> Self {
        Self::new(count, Duration::from_secs(86_400))
    }

    /// How many in each period.
    pub const fn count(self) -> u32 {
        self.count
    }

    /// The period.
    pub const fn period(self) -> Duration {
        self.period
    }

    /// The same speed in lowest terms, which keeps a bucket's products small.
    pub(crate) const fn reduced(self) -> Self {
        let (mut divisor, mut rest) = (self.period.as_micros(), self.count as u64);
        while rest != 0 {
            (divisor, rest) = (rest, long_division(divisor, rest).1);
        }
        let period = Duration::from_micros(long_division(self.period.as_micros(), divisor).0);
        Self { count: long_division(self.count as u64, divisor).0 as u32, period }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.in_largest_unit() {
            (1, unit) => write!(out, "{}/{unit}", self.count),
            _ => write!(out, "{}/{}", self.count, self.period),
        }
    }
}

impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let fault = |message| ConfigError::new("rate", message);
        let (count, period) = text
            .split_once('/')
            .ok_or(fault("a rate is a count over a duration, such as 100/s or 5/10min"))?;
        let count = count.trim().parse().map_err(|_| {
            fault(
                "a rate's count is a whole number up to 4294967295, in digits alone (for 2.5/s, write 5/2s)",
            )
        })?;
        Self::try_new(count, Duration::of_unit(period.trim()).map_or_else(|| period.parse(), Ok)?)
    }
}

/// A share from 0 to 1, kept to six decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Share(u32);

impl Share {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const WHOLE: u32 = 1_000_000;

    /// This many hundredths.
    ///
    /// # Panics
    /// Above 100.
    pub const fn percent(percent: u32) -> Self {
        Self::millionths(percent.saturating_mul(10_000))
    }

    /// This many millionths.
    ///
    /// # Panics
    /// Above 1,000,000.
    pub const fn millionths(millionths: u32) -> Self {
        assert!(millionths <= Self::WHOLE, "a share can be at most 100%");
        Self(millionths)
    }

    /// The share in millionths.
    pub const fn as_millionths(self) -> u32 {
        self.0
    }

    /// Whether `part` of `total` is at least this share. A share of zero is unset, and never reached.
    #[inline]
    pub(crate) fn is_reached(self, part: u32, total: u32) -> bool {
        if part == 0 || self.0 == 0 {
            false
        } else if IS_TINY && total <= u32::MAX / Self::WHOLE {
            part.wrapping_mul(Self::WHOLE) >= total.wrapping_mul(self.0)
        } else {
            widening_mul(part, Self::WHOLE) >= widening_mul(total, self.0)
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut decimals, mut width) = (self.0 % 10_000, 4);
        if decimals == 0 {
            return write!(out, "{}%", self.0 / 10_000);
        }
        while decimals % 10 == 0 {
            (decimals, width) = (decimals / 10, width - 1);
        }
        write!(out, "{}.{decimals:0width$}%", self.0 / 10_000)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn rates_are_written_one_way_however_they_were_spelt() {
        for (text, written) in
            [("100/s", "100/s"), (" 10 / sec ", "10/s"), ("5/600s", "5/10min"), ("1/1.5s", "1/1500ms")]
        {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn bad_rates_name_their_fault() {
        for (text, fault) in [
            ("100", "count over a duration"),
            ("2.5/s", "write 5/2s"),
            ("4294967296/s", "up to 4294967295"),
            ("0/s", "at least 1"),
            ("1/0s", "from 1us"),
            ("1/week", "a number and a unit"),
        ] {
            assert!(text.parse::<Rate>().unwrap_err().message().contains(fault), "{text}");
        }
    }

    #[test]
    fn shares_are_written_as_exact_percentages() {
        let written = [500_000, 500_001, 125_000, 500].map(|share| Share::millionths(share).to_string());
        assert_eq!(written, ["50%", "50.0001%", "12.5%", "0.05%"]);
    }
}
