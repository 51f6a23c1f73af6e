//! A [`Tuning`] as a few bytes, to change a limit in the field.
//!
//! ```
//! use weir_embedded::{Instant, Policy, Rate, Setting, TokenBucket, Tuning, message};
//!
//! // At the base:
//! let mut buffer = [0; message::MAX_LEN];
//! let bytes = message::encode(Tuning::new(0, Setting::Rate(Rate::per_minute(2))), &mut buffer);
//! assert_eq!(bytes.len(), 8);
//!
//! // On the device:
//! let mut radio = TokenBucket::new(Rate::per_minute(10), 1);
//! radio.tune(Instant::ZERO, message::decode(bytes)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A message has no checksum and no signature. Those are the link's job.

use core::fmt;

use weir_core::Tuning;

const VERSION: u8 = 1;

/// The longest that a message can be, in bytes, with room for later kinds of setting.
pub const MAX_LEN: usize = 32;

/// The bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum DecodeError {
    /// They begin with this format version, which this release does not know.
    UnknownVersion(u8),
    /// They end too soon.
    CutShort,
    /// This many bytes follow the message.
    Trailing(usize),
    /// They hold a kind of setting that this release does not know, or a number that is out of range.
    BadSetting,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownVersion(version) => {
                write!(out, "the message is in format {version}, and this release reads format {VERSION}")
            }
            Self::CutShort => out.write_str("the message was cut short"),
            Self::Trailing(count) => write!(out, "{count} bytes follow the end of the message"),
            Self::BadSetting => out.write_str("the message has an unknown setting, or a number out of range"),
        }
    }
}

impl core::error::Error for DecodeError {}

/// Writes a message, and returns the part of `buffer` that it fills.
pub fn encode(tuning: Tuning, buffer: &mut [u8; MAX_LEN]) -> &[u8] {
    postcard::to_slice(&(VERSION, tuning), buffer).expect("every message fits in MAX_LEN")
}

/// Reads a message.
pub fn decode(bytes: &[u8]) -> Result<Tuning, DecodeError> {
    let (&version, body) = bytes.split_first().ok_or(DecodeError::CutShort)?;
    if version != VERSION {
        return Err(DecodeError::UnknownVersion(version));
    }
    match postcard::take_from_bytes(body) {
        Ok((tuning, [])) => Ok(tuning),
        Ok((_, rest)) => Err(DecodeError::Trailing(rest.len())),
        Err(postcard::Error::DeserializeUnexpectedEnd) => Err(DecodeError::CutShort),
        Err(_) => Err(DecodeError::BadSetting),
    }
}
