//! The kinds of value that a rule file is made of, and what each accepts.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use weir_core::internal::MAX_LIMITS;
use weir_core::{ConfigError, Duration, Rate, Reason, Share};

use crate::file::{LimitSection, MatchSection, OverrideSection};
use crate::network::Network;
use crate::rate::{LimitRate, UtcOffset};
use crate::read::{Complaint, Found, MAX_NAMES, Setting, position};

/// Implements [`Setting`] for values with no parts. What matches no arm is the wrong kind.
macro_rules! scalars {
    ($($type:ty = $blank:expr, $expected:literal { $($found:pat => $value:expr,)+ })+) => {$(
        impl Setting for $type {
            fn blank() -> Self {
                $blank
            }

            fn expected(&self) -> &'static str {
                $expected
            }

            fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
                *self = match found {
                    $($found => $value,)+
                    _ => return Err(Complaint::Kind),
                };
                Ok(())
            }
        }
    )+};
}

fn whole<T: TryFrom<u64>>(number: f64) -> Result<T, Complaint> {
    T::try_from(number as u64).ok().filter(|_| number as u64 as f64 == number).ok_or(Complaint::Range)
}

fn parsed<T: FromStr<Err = ConfigError>>(text: &str) -> Result<T, Complaint> {
    text.parse().map_err(|error| Complaint::Because(format!("cannot read \"{text}\": {error}")))
}

scalars! {
    bool = false, "true or false" { Found::Flag(flag) => flag, }
    f64 = 0.0, "a number" { Found::Number(number) => number, }
    u8 = 0, "a whole number from 0 to 255" { Found::Number(number) => whole(number)?, }
    u16 = 0, "a whole number from 0 to 65535" { Found::Number(number) => whole(number)?, }
    u32 = 0, "a whole number from 0 to 4294967295" { Found::Number(number) => whole(number)?, }
    Duration = Duration::ZERO, "a duration with its unit, such as 250ms or 2s" {
        Found::Text(text) => parsed(text)?,
    }
    Rate = const { Rate::per_second(1) }, "a count over a duration, such as 100/s or 5/10min" {
        Found::Text(text) => parsed(text)?,
    }
    LimitRate = LimitRate::BLANK, "a count over a duration, such as 100/s or 5/10min" {
        Found::Text(text) => LimitRate::read(text)?,
    }
    UtcOffset = UtcOffset(0), "a fixed offset from -14:00 to +14:00, such as \"+08:00\"" {
        Found::Text(text) => UtcOffset::read(text)?,
    }
    FallbackCause = FallbackCause(""), "a cause, such as failed, timed_out or breaker_open" {
        Found::Text(text) => FallbackCause::read(text)?,
    }
    Version = Version, "the number 1" {
        Found::Number(version) => Version::read(whole(version)?)?,
    }
    Fraction = Fraction(const { Share::percent(0) }), "a share from 0 to 1, such as 0.5 or 50%" {
        Found::Number(share) => Fraction::of(share)?,
        Found::Text(text) => Fraction::read(text)?,
    }
    Status = Status::Class(5), "an HTTP status such as 503, or a class such as 5xx" {
        Found::Number(status) => Status::of(whole(status)?)?,
        Found::Text(text) => Status::read(text)?,
    }
    Network = Network::NONE, "an address, or a network such as 192.0.2.0/24" {
        Found::Text(text) => Network::read(text)?,
    }
}

impl Setting for String {
    fn blank() -> Self {
        Self::new()
    }

    fn expected(&self) -> &'static str {
        "text"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        let Found::Text(text) = found else { return Err(Complaint::Kind) };
        *self = text.into();
        Ok(())
    }

    fn is_text(&self) -> bool {
        true
    }
}

pub(crate) type Overrides = Named<OwnRate, 100_000>;
pub(crate) type TierList = Named<OwnRate, 256>;

/// A mapping of up to `MAX` entries, in the file's order.
#[derive(Clone, Debug)]
pub(crate) struct Named<T, const MAX: usize = MAX_NAMES>(Vec<(String, T)>);

impl<T, const MAX: usize> Default for Named<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> Deref for Named<T, MAX> {
    type Target = [(String, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const MAX: usize> Named<T, MAX> {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(name, _)| name.as_str())
    }

    pub fn named(&self, name: &str) -> Option<&T> {
        self.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }
}

impl<T: Setting, const MAX: usize> Setting for Named<T, MAX> {
    fn blank() -> Self {
        Self::default()
    }

    fn expected(&self) -> &'static str {
        "a mapping from names to their settings"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        if matches!(found, Found::Mapping | Found::Nothing) { Ok(()) } else { Err(Complaint::Kind) }
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        let index = self.len();
        self.0.push((name.unwrap_or_default().into(), T::blank()));
        Ok(&mut self.0[index].1)
    }

    fn max_names(&self) -> usize {
        MAX
    }
}

/// The settings of an override or a tier. With none, it is `unlimited`.
#[derive(Clone, Debug)]
pub(crate) struct OwnRate(pub Option<OverrideSection>);

impl Setting for OwnRate {
    fn blank() -> Self {
        Self(Some(OverrideSection::default()))
    }

    fn expected(&self) -> &'static str {
        "settings such as { rate: 100/s }, or unlimited"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        match found {
            Found::Text("unlimited") => self.0 = None,
            Found::Mapping | Found::Nothing => {}
            _ => return Err(Complaint::Kind),
        }
        Ok(())
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        self.0.part(name)
    }
}

/// One `match`, or a list of alternatives.
#[derive(Clone, Debug)]
pub(crate) struct Matches {
    all: Vec<MatchSection>,
    pub is_list: bool,
}

impl Matches {
    pub const MAX: usize = 256;

    /// Each with its place in the resource.
    pub fn with_fields(&self) -> impl Iterator<Item = (String, &MatchSection)> {
        let field = |index| if self.is_list { format!("match[{index}]") } else { "match".into() };
        self.all.iter().enumerate().map(move |(index, one)| (field(index), one))
    }
}

impl Deref for Matches {
    type Target = [MatchSection];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Setting for Matches {
    fn blank() -> Self {
        Self { all: Vec::new(), is_list: false }
    }

    fn expected(&self) -> &'static str {
        "settings such as { path: /login }, or a list of those"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        self.is_list = matches!(found, Found::List);
        if self.is_list { Ok(()) } else { self.all.part(None)?.set(found) }
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        match self.all.len() {
            1 if !self.is_list => self.all[0].part(name),
            Self::MAX => Err(Complaint::Because(format!("there can be at most {} of these", Self::MAX))),
            _ => self.all.part(name),
        }
    }
}

/// One of the causes that a fallback answers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FallbackCause(pub &'static str);

impl FallbackCause {
    pub fn names() -> Vec<&'static str> {
        let refusals = Reason::REFUSALS.iter().filter(|reason| **reason != Reason::Denied);
        ["failed", "timed_out"].into_iter().chain(refusals.map(|reason| reason.name())).collect()
    }

    fn read(text: &str) -> Result<Self, Complaint> {
        if text == Reason::Denied.name() {
            return Err(Complaint::Because("a denied caller gets no fallback; use responses.denied".into()));
        }
        let names = Self::names();
        Ok(Self(names[position("cause", text, &names)?]))
    }
}

/// The file's format version. Only one exists so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version;

impl Version {
    fn read(version: u32) -> Result<Self, Complaint> {
        match version {
            1 => Ok(Self),
            _ => {
                Err(Complaint::Because(format!("this release reads rule files of version 1, not {version}")))
            }
        }
    }
}

/// A share, as `0.5` or `50%`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fraction(pub Share);

impl Fraction {
    fn of(share: f64) -> Result<Self, Complaint> {
        if !(0.0..=1.0).contains(&share) {
            return Err(Complaint::Because("a share is from 0 to 1; for a half, write 0.5 or 50%".into()));
        }
        Ok(Self(Share::millionths((share * 1e6 + 0.5) as u32)))
    }

    fn read(text: &str) -> Result<Self, Complaint> {
        // A duration's reader is exact, and already here. A percentage is read as that many seconds.
        // The space keeps a stray letter from making another unit, such as `ms`.
        let percent = text.trim().strip_suffix('%').ok_or(Complaint::Kind)?;
        let time: Duration = format!("{percent} s").parse().map_err(|_| Complaint::Range)?;
        Self::of(time.as_micros() as f64 / 1e8)
    }
}

/// An HTTP status, or a class of them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Status {
    Exactly(u16),
    Class(u16),
}

impl Status {
    fn of(status: u16) -> Result<Self, Complaint> {
        if (100..600).contains(&status) { Ok(Self::Exactly(status)) } else { Err(Complaint::Range) }
    }

    fn read(text: &str) -> Result<Self, Complaint> {
        match text.as_bytes() {
            [class @ b'1'..=b'5', b'x' | b'X', b'x' | b'X'] => Ok(Self::Class((class - b'0').into())),
            _ => Self::of(text.parse::<u32>().ok().and_then(|code| code.try_into().ok()).unwrap_or(0)),
        }
    }

    pub fn covers(self, status: u16) -> bool {
        match self {
            Self::Exactly(exact) => status == exact,
            Self::Class(class) => status / 100 == class,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(status) => write!(out, "{status}"),
            Self::Class(class) => write!(out, "{class}xx"),
        }
    }
}

/// Whether this can be the name of a header or a method (RFC 9110, section 5.6.2).
pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

pub(crate) const NOT_A_HEADER: &str = "a header has a one-word name, and a value in ASCII on one line";

pub(crate) fn is_header_value(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t'))
}

/// One of a resource's limits.
#[derive(Clone, Debug)]
pub(crate) enum LimitUse {
    Named(String),
    Inline(Box<LimitSection>),
}

impl Setting for LimitUse {
    fn blank() -> Self {
        Self::Named(String::new())
    }

    fn expected(&self) -> &'static str {
        "a limit's settings, or the name of one under the top-level `limits`"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        *self = match found {
            Found::Text(name) => Self::Named(name.into()),
            Found::Mapping => Self::Inline(Box::default()),
            _ => return Err(Complaint::Kind),
        };
        Ok(())
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        let Self::Inline(section) = self else { return Err(Complaint::Kind) };
        section.part(name)
    }
}

/// A resource's limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct LimitList(pub Vec<LimitUse>);

impl Setting for LimitList {
    fn blank() -> Self {
        Self::default()
    }

    fn expected(&self) -> &'static str {
        "a list of limits (in YAML, begin each with a dash)"
    }

    fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
        self.0.set(found)
    }

    fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
        if self.0.len() == MAX_LIMITS {
            return Err(Complaint::Because(format!("a resource can have at most {MAX_LIMITS} limits")));
        }
        self.0.part(name)
    }
}
