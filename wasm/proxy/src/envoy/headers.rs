//! Headers, as they cross to and from the host.
//!
//! A call to the host costs far more than copying a few headers, so a callback that is given headers fetches them all
//! at once. They are searched as they arrive: the SDK would allocate for each, and trap on a name that is not UTF-8.

use std::cell::{OnceCell, RefCell};

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;
use weir_rules::http::Headers;

use crate::Map;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: &mut *mut u8, length: &mut usize) -> u32;
}

thread_local! {
    /// The map that the running callback is about, and its headers once they have been fetched.
    static CURRENT: RefCell<Option<(Map, OnceCell<Vec<u8>>)>> = const { RefCell::new(None) };
}

const fn map_type(map: Map) -> MapType {
    match map {
        Map::Request => MapType::HttpRequestHeaders,
        Map::Response => MapType::HttpResponseHeaders,
        Map::Trailers => MapType::HttpResponseTrailers,
    }
}

/// Runs a callback, during which this map is fetched at most once.
pub fn during<T>(map: Map, callback: impl FnOnce() -> T) -> T {
    CURRENT.set(Some((map, OnceCell::new())));
    let result = callback();
    CURRENT.set(None);
    result
}

fn fetch(map: Map) -> Vec<u8> {
    let (mut data, mut length) = (std::ptr::null_mut(), 0);
    // SAFETY: the host writes one pointer and one length, through references to them.
    unsafe { proxy_get_header_map_pairs(map_type(map), &mut data, &mut length) };
    if data.is_null() {
        return Vec::new();
    }
    // SAFETY: the host has had the SDK allocate exactly this many bytes, has filled them, and has given them up.
    unsafe { Vec::from_raw_parts(data, length, length) }
}

/// Gives `read` the lines of one header.
pub fn lines<T>(map: Map, name: &str, read: impl FnOnce(&mut dyn Iterator<Item = &[u8]>) -> T) -> T {
    // Envoy keeps Host under this name.
    let name = if name == "host" { ":authority" } else { name }.as_bytes();
    with_map(map, |all| read(&mut pairs(all).filter(|(known, _)| *known == name).map(|(_, value)| value)))
}

/// Every line, unless one is not UTF-8.
pub fn all(map: Map) -> Option<Vec<(String, String)>> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
    with_map(map, |all| pairs(all).map(|(name, value)| text(name).zip(text(value))).collect())
}

fn with_map<T>(map: Map, search: impl FnOnce(&[u8]) -> T) -> T {
    CURRENT.with_borrow(|current| match current {
        Some((current, all)) if *current == map => search(all.get_or_init(|| fetch(map))),
        _ => search(&fetch(map)),
    })
}

/// Sets a header of the response.
pub fn set(name: &str, value: &str) {
    _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, name, Some(value));
}

/// In proxy-wasm's form: their count, then each one's two lengths, then each one's name and value, ended by zeros.
pub fn serialized(headers: &Headers) -> Vec<u8> {
    let texts = || headers.iter().flat_map(|(name, value)| [&**name, value]);
    let numbers = [headers.len()].into_iter().chain(texts().map(str::len));
    let numbers = numbers.flat_map(|number| (number as u32).to_le_bytes());
    numbers.chain(texts().flat_map(|text| text.bytes().chain([0]))).collect()
}

/// The names and values in headers of that form.
fn pairs(serialized: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let number = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
    let (count, rest) = serialized.split_first_chunk().unwrap_or((&[0; 4], &[]));
    let (lengths, texts) = rest.split_at_checked(number(count) * 8).unwrap_or_default();
    let mut end = 0;
    lengths.as_chunks().0.as_chunks().0.iter().filter_map(move |[name_length, value_length]| {
        let (start, value_start) = (end, end + number(name_length) + 1);
        end = value_start + number(value_length) + 1;
        texts.get(start..value_start - 1).zip(texts.get(value_start..end - 1))
    })
}
