//! The last good responses, kept as a shared cache must keep them (RFC 9111), so that no user gets another's.
//!
//! A resource has a fixed number of slots, and a directory of them. Each response holds all of its key, so a directory
//! that is out of step can lose a response but never give the wrong one.

use serde::{Deserialize, Serialize};
use weir_core::internal::identify;
use weir_core::{Duration, Instant};

use super::Request;
use super::reply::Reply;

/// The slot that holds a resource's directory.
const DIRECTORY: u32 = u32::MAX;
/// How many responses one URL can have under `Vary`. Each is read in turn.
const MAX_VARIANTS: usize = 8;
/// The most that a response's key and headers can come to.
const MAX_HEAD_BYTES: usize = 16 << 10;

/// A response to a request with one of these words in a header's name may be that user's alone.
const CREDENTIALS: &str =
    "apikey auth authorization cert cookie jwt key password secret session signature token";
/// The statuses which say that a URL's last response must not be given again.
const GONE: [u16; 4] = [403, 404, 410, 451];
const FORBIDDING: [&str; 5] = ["private", "no-store", "no-cache", "must-revalidate", "proxy-revalidate"];
/// The headers that are about one connection or one request. A star stands for any ending.
const NOT_KEPT: &str = ":* age authentication-info cache-control cdn-cache-control connection content-length date expires \
    keep-alive proxy-* ratelimit* retry-after surrogate-control trailer transfer-encoding upgrade x-envoy-* x-ratelimit-* \
    x-request-id x-weir-*";

/// Where a host keeps responses: numbered slots, under each resource's identity.
pub trait Shelf {
    /// What is in a slot. One that has never been written is empty.
    fn read(&mut self, resource: u64, slot: u32) -> Vec<u8>;

    /// Replaces what is in a slot.
    fn write(&mut self, resource: u64, slot: u32, bytes: Vec<u8>);

    /// Changes a slot in one step. `change` may be run again, if another worker gets there first.
    fn update(&mut self, resource: u64, slot: u32, change: &mut dyn FnMut(&mut Vec<u8>)) {
        let mut bytes = self.read(resource, slot);
        change(&mut bytes);
        self.write(resource, slot, bytes);
    }
}

/// The shelf of a host that has its memory to itself.
#[derive(Debug, Default)]
pub struct MemoryShelf(Vec<(u64, Vec<Vec<u8>>)>);

impl MemoryShelf {
    fn slot(&mut self, resource: u64, slot: u32) -> &mut Vec<u8> {
        let position = self.0.binary_search_by_key(&resource, |(id, _)| *id).unwrap_or_else(|position| {
            self.0.insert(position, (resource, Vec::new()));
            position
        });
        let (slots, index) = (&mut self.0[position].1, slot.wrapping_add(1) as usize);
        slots.resize(slots.len().max(index + 1), Vec::new());
        &mut slots[index]
    }

    /// Frees the slots that these rules have no use for.
    pub fn follow(&mut self, rules: &crate::RuleFile) {
        let kept = || rules.index.endpoints.iter().filter_map(|endpoint| endpoint.last_good);
        self.0.retain_mut(|(id, slots)| {
            let bounds = kept().find(|bounds| bounds.resource == *id);
            bounds.inspect(|bounds| slots.truncate(bounds.max_entries as usize + 1)).is_some()
        });
    }
}

impl Shelf for MemoryShelf {
    fn read(&mut self, resource: u64, slot: u32) -> Vec<u8> {
        self.slot(resource, slot).clone()
    }

    fn write(&mut self, resource: u64, slot: u32, bytes: Vec<u8>) {
        *self.slot(resource, slot) = bytes;
    }
}

/// A resource's `last_good`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub resource: u64,
    pub max_age: Duration,
    pub max_bytes: u32,
    pub max_entries: u32,
}

/// All of a stored response but its body, which follows.
#[derive(Serialize, Deserialize)]
struct Head {
    resource: u64,
    max_entries: u32,
    received_at: u64,
    key: Vec<u8>,
    /// The names that it varies by, and what its request had for them.
    vary: Vec<String>,
    variant: Vec<u8>,
    /// Whether the upstream said that it is the same for users who have signed in.
    is_public: bool,
    headers: Vec<(String, String)>,
}

/// One slot in a directory: the hashes of its key and its variant, and when it was written.
type Listing = [[u8; 8]; 3];

fn listings(directory: &mut [u8]) -> &mut [Listing] {
    directory.as_chunks_mut().0.as_chunks_mut().0
}

fn hash(bytes: &[u8]) -> [u8; 8] {
    identify(0, bytes).to_le_bytes()
}

/// Adds a part with its length, so that text cannot move from one part to the next.
pub(super) fn push_part(key: &mut Vec<u8>, part: Option<&[u8]>) {
    key.extend_from_slice(&part.map_or(u32::MAX, |part| part.len() as u32).to_le_bytes());
    key.extend_from_slice(part.unwrap_or_default());
}

/// The lines of one header.
fn lines<'a>(headers: &'a [(String, String)], name: &'a str) -> impl Iterator<Item = &'a String> {
    headers.iter().filter(move |(known, _)| known == name).map(|(_, line)| line)
}

/// The items of a header that is a list, in lower case.
fn items(headers: &[(String, String)], name: &str) -> Vec<String> {
    let items = lines(headers, name).flat_map(|line| line.split(','));
    items.map(|item| item.trim().to_ascii_lowercase()).filter(|item| !item.is_empty()).collect()
}

/// What a `GET` is known by.
#[derive(Clone, Debug)]
pub(super) struct Lookup {
    bounds: Bounds,
    key: Vec<u8>,
    has_credentials: bool,
    /// For `Vary`. Envoy lets a filter read none of them once the request has gone on.
    headers: Vec<(String, String)>,
}

/// A response that may be kept, once all its body has come.
#[derive(Debug)]
pub struct Recording {
    /// For [`keep`], with the body after it.
    pub head: Vec<u8>,
    /// The longest that the body may be.
    pub max_bytes: usize,
}

impl Lookup {
    /// `audience` is the keys by which the rules tell the request's user from others.
    pub fn new(bounds: Bounds, request: &dyn Request, audience: Vec<u8>) -> Option<Self> {
        request.header(":method").filter(|method| method == b"GET")?;
        let mut key = audience;
        push_part(&mut key, request.user().as_deref());
        for name in [":authority", ":path"] {
            push_part(&mut key, request.header(name).as_deref());
        }
        let headers = request.all_headers()?;
        let is_credential = |(name, value): &(String, String)| {
            !value.is_empty()
                && name.split(['-', '_']).any(|word| CREDENTIALS.split(' ').any(|it| it == word))
        };
        Some(Self {
            bounds,
            key,
            has_credentials: headers.iter().any(is_credential) || request.is_signed_in(),
            headers,
        })
    }

    /// What its request has for these headers.
    fn variant(&self, vary: &[String]) -> Vec<u8> {
        let mut variant = Vec::new();
        for name in vary {
            lines(&self.headers, name).for_each(|line| push_part(&mut variant, Some(line.as_bytes())));
            push_part(&mut variant, None);
        }
        variant
    }

    /// `headers` has every line of the response's, with their names in lower case.
    pub fn record(&self, now: Instant, status: u16, headers: &[(String, String)]) -> Option<Recording> {
        let [directives, mut vary, own_hop] =
            ["cache-control", "vary", "connection"].map(|name| items(headers, name));
        let lines = |name| lines(headers, name);
        // A later filter may work such a header out from the credentials, and its value is never seen here.
        let is_unseen = |name: &String| {
            name != "origin"
                && !name.starts_with("accept")
                && self::lines(&self.headers, name).next().is_none()
        };
        let says =
            |word: &str| directives.iter().any(|item| item.split('=').next().map(str::trim) == Some(word));
        // Frameworks send `public, max-age=0` by default, even with a file that only its owner may have.
        let is_zero = |age: &str| directives.iter().any(|item| item.strip_prefix(age) == Some("=0"));
        let is_public =
            if says("s-maxage") { !is_zero("s-maxage") } else { says("public") && !is_zero("max-age") };
        let max_bytes = self.bounds.max_bytes as usize;
        let is_forbidden = status != 200
            || items(&self.headers, "cache-control").iter().any(|item| item == "no-store")
            || self.has_credentials && (!is_public || vary.iter().any(is_unseen))
            || FORBIDDING.into_iter().any(says)
            || lines("set-cookie").next().is_some()
            || !vary.iter().all(|name| name != "*" && crate::values::is_token(name))
            || lines("content-type").any(|kind| kind.starts_with("text/event-stream"))
            || lines("content-length").any(|length| super::count(length.as_bytes()) > Some(max_bytes as u32));
        if is_forbidden {
            return None;
        }

        vary.extend(lines("content-encoding").map(|_| "accept-encoding".into()));
        let is_kept = |(name, _): &&(String, String)| {
            let covers = |it: &str| it.strip_suffix('*').map_or(name == it, |start| name.starts_with(start));
            !own_hop.contains(name) && !NOT_KEPT.split(' ').any(covers)
        };
        let head = Head {
            resource: self.bounds.resource,
            max_entries: self.bounds.max_entries,
            received_at: now.as_micros(),
            key: self.key.clone(),
            variant: self.variant(&vary),
            vary,
            is_public,
            headers: headers.iter().filter(is_kept).cloned().collect(),
        };
        let head = postcard::to_allocvec(&head).ok().filter(|head| head.len() <= MAX_HEAD_BYTES)?;
        Some(Recording { head, max_bytes })
    }

    /// Forgets every response to its URL, if this status says that they are no longer good.
    pub fn forget_if_gone(&self, shelf: &mut dyn Shelf, status: u16) {
        let (resource, wanted) = (self.bounds.resource, hash(&self.key));
        let is_wanted = |[key, ..]: &Listing| *key == wanted;
        if GONE.contains(&status) && listings(&mut shelf.read(resource, DIRECTORY)).iter().any(is_wanted) {
            shelf.update(resource, DIRECTORY, &mut |directory| {
                listings(directory)
                    .iter_mut()
                    .filter(|it| is_wanted(it))
                    .for_each(|it| *it = Listing::default());
            });
        }
    }

    /// Puts the newest response that fits this request into a reply.
    pub fn recall(&self, shelf: &mut dyn Shelf, now: Instant, reply: &mut Reply) -> Option<()> {
        let (Bounds { resource, max_age, max_entries, .. }, wanted) = (self.bounds, hash(&self.key));
        let (mut directory, mut newest) = (shelf.read(resource, DIRECTORY), None::<(Duration, _, _)>);
        for (slot, _) in
            (0..max_entries).zip(listings(&mut directory)).filter(|(_, [key, ..])| *key == wanted)
        {
            let stored = shelf.read(resource, slot);
            let Ok((head, body)) = postcard::take_from_bytes::<Head>(&stored) else { continue };
            let age = now - Instant::from_micros(head.received_at);
            let fits = head.key == self.key
                && (head.is_public || !self.has_credentials)
                && head.variant == self.variant(&head.vary);
            if fits && age <= newest.as_ref().map_or(max_age, |(age, ..)| *age) {
                newest = Some((age, head.headers, body.to_vec()));
            }
        }
        let (age, headers, body) = newest?;
        reply.headers.extend(headers.into_iter().map(|(name, value)| (name.into(), value)));
        reply.headers.push(("age".into(), (age.as_micros() / 1_000_000).to_string()));
        (reply.status, reply.body) = (200, body);
        Some(())
    }
}

/// Keeps a response: a [`Recording`]'s head, and then its whole body. It takes the place of the last one like it, or
/// else of the oldest.
pub fn keep(shelf: &mut dyn Shelf, response: Vec<u8>) {
    let Ok((head, _)) = postcard::take_from_bytes::<Head>(&response) else { return };
    let (new, mut slot) = ([hash(&head.key), hash(&head.variant), head.received_at.to_be_bytes()], 0);
    shelf.update(head.resource, DIRECTORY, &mut |directory| {
        directory.truncate(head.max_entries as usize * size_of::<Listing>());
        let all = listings(directory);
        let is_crowded = all.iter().filter(|[key, ..]| *key == new[0]).count() >= MAX_VARIANTS;
        let may_go = |[key, ..]: &Listing| {
            if is_crowded { *key == new[0] } else { all.len() == head.max_entries as usize }
        };
        let oldest = || (0..all.len()).filter(|slot| may_go(&all[*slot])).min_by_key(|slot| all[*slot][2]);
        slot = all.iter().position(|old| old[..2] == new[..2]).or_else(oldest).unwrap_or(all.len());
        directory.resize(directory.len().max((slot + 1) * size_of::<Listing>()), 0);
        listings(directory)[slot] = new;
    });
    shelf.write(head.resource, slot as u32, response);
}
