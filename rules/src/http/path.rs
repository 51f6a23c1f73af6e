//! One spelling for each path and host, so that another spelling does not escape a rule.

use percent_encoding::percent_decode;

/// A request target's path, with all that some server or other would overlook taken out: the query, percent-encoding,
/// case, `;parameters`, and empty, `.` and `..` segments. It always ends in a slash.
pub(crate) fn plain_path(target: &[u8]) -> Vec<u8> {
    let target = before(target, b"?#");
    let is_slash = |byte: &u8| matches!(byte, b'/' | b'\\');
    // A proxy's client names the scheme and the host too. An encoded slash in a user's name does not end those.
    let skipped = if before(target, b"/").ends_with(b":") { 3 } else { 0 };
    let target = target.splitn(skipped + 1, is_slash).nth(skipped).unwrap_or_default();
    let decoded: Vec<u8> = percent_decode(target).map(|byte| byte.to_ascii_lowercase()).collect();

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

/// A host's name in lower case, without its port or a final dot.
pub(crate) fn plain_host(authority: &[u8]) -> Vec<u8> {
    let host = before(authority, if authority.starts_with(b"[") { b"]" } else { b":" });
    host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase()
}

/// All of `text` up to the first of `ends`.
pub(super) fn before<'a>(text: &'a [u8], ends: &[u8]) -> &'a [u8] {
    text.split(|byte| ends.contains(byte)).next().unwrap_or(text)
}
