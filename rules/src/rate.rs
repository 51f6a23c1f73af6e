//! A limit's rate. Unlike the core's, it can be zero, and can follow the calendar.

use std::fmt;

use weir_core::internal::Calendar;
use weir_core::{ConfigError, Duration, Rate};

use crate::read::Complaint;

const DAY: u64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    Of(Duration),
    Week,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LimitRate {
    pub count: u32,
    pub period: Period,
}

impl LimitRate {
    pub const BLANK: Self = Self { count: 1, period: Period::Week };

    pub fn read(text: &str) -> Result<Self, Complaint> {
        let fault = |error: ConfigError| {
            let has_calendar = ["week", "month", "year"].iter().any(|word| text.contains(word));
            let hint =
                if has_calendar { "; of the calendar's periods there are /week and /month" } else { "" };
            Complaint::Because(format!("cannot read \"{text}\": {error}{hint}"))
        };
        let (count, period) = text.split_once('/').unwrap_or((text, ""));
        let spelt = period.trim().trim_start_matches('1').trim_start().to_ascii_lowercase();
        let calendar = match spelt.strip_suffix('s').unwrap_or(&spelt) {
            _ if period.trim().starts_with("11") => None,
            "week" | "w" | "wk" => Some(Period::Week),
            "month" | "mo" => Some(Period::Month),
            _ => None,
        };
        // The core's reader judges each half, with something that it accepts for the other.
        let is_zero = count.trim().parse() == Ok(0u32) && !period.is_empty();
        let slash = if text.contains('/') { "/" } else { "" };
        let plain = [if is_zero { "1" } else { count }, slash, if calendar.is_some() { "d" } else { period }];
        let rate: Rate = plain.concat().parse().map_err(fault)?;
        Ok(Self {
            count: if is_zero { 0 } else { rate.count() },
            period: calendar.unwrap_or(Period::Of(rate.period())),
        })
    }

    /// The length of its period, with 30 days for a month.
    pub const fn length(self) -> Duration {
        match self.period {
            Period::Of(length) => length,
            Period::Week => Duration::from_secs(7 * DAY),
            Period::Month => Duration::from_secs(30 * DAY),
        }
    }

    /// Where its fixed windows begin, in a zone that is this far ahead of UTC.
    pub fn calendar(self, UtcOffset(minutes): UtcOffset) -> Calendar {
        let from_monday = if self.period == Period::Week { Calendar::MINUTES_FROM_MONDAY } else { 0 };
        Calendar { minutes_ahead: minutes + from_monday, is_monthly: self.period == Period::Month }
    }

    pub fn is_slower_than(self, other: Self) -> bool {
        let across =
            |rate: Self, other: Self| u128::from(rate.count) * u128::from(other.length().as_micros());
        across(self, other) < across(other, self)
    }
}

impl fmt::Display for LimitRate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period {
            // The core leaves out a period's 1, as in 100/s.
            Period::Of(length) => write!(out, "{}{}", self.count, &Rate::new(1, length).to_string()[1..]),
            Period::Week => write!(out, "{}/week", self.count),
            Period::Month => write!(out, "{}/month", self.count),
        }
    }
}

/// How many minutes a time zone is ahead of UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct UtcOffset(pub i16);

impl UtcOffset {
    pub fn read(text: &str) -> Result<Self, Complaint> {
        let digit =
            |byte: u8| char::from(byte).to_digit(10).map(|digit| digit as i16).ok_or(Complaint::Range);
        let &[sign @ (b'+' | b'-'), tens, hours, b':', ten_minutes, minutes] = text.trim().as_bytes() else {
            return Err(Complaint::Range);
        };
        let (hours, minutes) =
            (digit(tens)? * 10 + digit(hours)?, digit(ten_minutes)? * 10 + digit(minutes)?);
        if minutes >= 60 || hours * 60 + minutes > 14 * 60 {
            return Err(Complaint::Range);
        }
        Ok(Self((hours * 60 + minutes) * if sign == b'-' { -1 } else { 1 }))
    }
}

impl fmt::Display for UtcOffset {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{:02}:{:02}", if self.0 < 0 { '-' } else { '+' }, self.0.abs() / 60, self.0.abs() % 60)
    }
}
