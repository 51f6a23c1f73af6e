//! One spelling for each path and host, so that another spelling does not escape a rule.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// In a [strict](strict_path) path, this stands for a slash inside a segment. No UTF-8 text has it.
pub(super) const ENCODED_SLASH: u8 = 0xff;

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// A request target's path, as it was sent.
fn path_of(target: &[u8]) -> &[u8] {
    let target = before(target, b"?#");
    // A proxy's client names the scheme and the host too. An encoded slash in a user's name does not end those.
    let skipped = if before(target, b"/").ends_with(b":") { 3 } else { 0 };
    target.splitn(skipped + 1, is_slash).nth(skipped).unwrap_or_default()
}

/// A request target's path, with all that some server or other would overlook taken out: the query, percent-encoding,
/// `;parameters`, and empty, `.` and `..` segments. It begins and ends with a slash.
pub(crate) fn plain_path(target: &[u8]) -> Vec<u8> {
    let decoded = Cow::from(percent_decode(path_of(target)));
    let mut path = Vec::with_capacity(decoded.len() + 2);
    for segment in decoded.split(is_slash) {
        match before(segment, b";") {
            b"" | b"." => {}
            b".." => path.truncate(path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
            segment => {
                path.push(b'/');
                path.extend_from_slice(segment);
            }
        }
    }
    path.push(b'/');
    path
}

/// The path as a router reads it, where only a plain slash ends a segment, if that is not its [`plain_path`]. One with `..`
/// has none, or it could pass for a parameter on its way to somewhere else.
pub(super) fn strict_path(target: &[u8]) -> Option<Vec<u8>> {
    let sent = Some(path_of(target)).filter(|sent| sent.iter().any(|byte| b"%\\;.".contains(byte)))?;
    if Cow::from(percent_decode(sent)).split(is_slash).any(|segment| before(segment, b";") == b"..") {
        return None;
    }
    let mut path = vec![b'/'];
    for segment in sent.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty()) {
        path.extend(percent_decode(segment).map(|byte| if byte == b'/' { ENCODED_SLASH } else { byte }));
        path.push(b'/');
    }
    Some(path).filter(|path| *path != plain_path(target))
}

/// A host's name in lower case, without its port or a final dot.
pub(crate) fn plain_host(authority: &[u8]) -> Vec<u8> {
    let host = before(authority, if authority.starts_with(b"[") { b"]" } else { b":" });
    host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase()
}

/// All of `text` up to the first of `ends`.
pub(super) fn before<'a>(text: &'a [u8], ends: &[u8]) -> &'a [u8] {
    text.split(|byte| ends.contains(byte)).next().unwrap_or(text)
}
