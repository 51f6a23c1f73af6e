//! Envoy's properties, as keys. Envoy gives a value's bytes without its type, and a rule file lists keys as text.

use crate::Proxy;
use crate::warnings::Warnings;

/// The largest whole number that JSON, and so a JWT's claim, holds exactly.
const MAX_EXACT: f64 = (1u64 << 53) as f64;
/// In protobuf, what comes before the bytes of a `google.protobuf.Value` that is a number: its length and its tag.
const NUMBER_VALUE: [u8; 2] = [9, 0x11];

/// The property at a `property:` key's path, as text.
pub fn key<P: Proxy>(proxy: &P, path: &str, warnings: &Warnings<P>) -> Option<Vec<u8>> {
    // The names of filters have dots in them.
    let separator = if path.contains('/') { '/' } else { '.' };
    let value = proxy.property(&path.split(separator).collect::<Vec<_>>());
    let value = value.map(|bytes| scalar(proxy, path, &bytes).map_or(bytes, String::into_bytes));
    warnings.check_once(path, || {
        let problem = match &value {
            None => {
                "a request has no such property, so its key is missing; if none has, check the path, and \
                     that Weir comes after the filter that sets it"
            }
            Some(bytes) if bytes.contains(&0) => {
                "this is not one value, so no override or access list can name \
                     it; add a field's name or a list's index to the path"
            }
            Some(_) => return None,
        };
        Some(format!("property:{path}: {problem}"))
    });
    value
}

/// Where Envoy's JWT filter puts the tokens that it has verified, and the name that Weir looks under there.
const TOKENS: [&str; 3] = ["metadata", "filter_metadata", "envoy.filters.http.jwt_authn"];
const PAYLOAD: &str = "payload";

pub fn has_token(proxy: &impl Proxy) -> bool {
    proxy.property(&TOKENS).is_some()
}

/// A verified token's claim, as text. A list or an object is none.
pub fn claim(proxy: &impl Proxy, path: &[&str]) -> Option<Vec<u8>> {
    let bytes = proxy.property(&[&TOKENS[..], &[PAYLOAD], path].concat())?;
    scalar(proxy, TOKENS[0], &bytes)
        .map(String::into_bytes)
        .or(Some(bytes).filter(|bytes| !bytes.contains(&0)))
}

/// What to log of the first request that lacks a claim, unless its token merely has none of that name.
pub fn claim_problem(proxy: &impl Proxy) -> Option<String> {
    let problem = "a request has no verified token, so its jwt: keys are missing; if none has, put Weir after the \
        jwt_authn filter, and give that filter's provider payload_in_metadata: payload";
    proxy.property(&[&TOKENS[..], &[PAYLOAD]].concat()).is_none().then(|| problem.into())
}

/// The text of a boolean or a number.
fn scalar(proxy: &impl Proxy, path: &str, bytes: &[u8]) -> Option<String> {
    if let [flag @ (0 | 1)] = bytes {
        return Some((*flag == 1).to_string());
    }
    let bytes: [u8; 8] = bytes.try_into().ok()?;
    let is_text = str::from_utf8(&bytes).is_ok_and(|text| !text.contains(char::is_control));
    // Numbers in metadata are floats, and all others are integers.
    if !path.contains("metadata") {
        return (!is_text).then(|| i64::from_le_bytes(bytes).to_string());
    }
    let number = f64::from_le_bytes(bytes);
    if number.fract() != 0.0 || number.abs() > MAX_EXACT {
        return serde_json::Number::from_f64(number).filter(|_| !is_text).map(|number| number.to_string());
    }
    // The bytes of a very long number can also be eight letters. The whole metadata comes with its types.
    let is_number = || {
        let typed = [&NUMBER_VALUE[..], &bytes].concat();
        proxy.property(&["metadata"]).is_some_and(|all| all.windows(typed.len()).any(|part| part == typed))
    };
    (!is_text || is_number()).then(|| (number as i64).to_string())
}
