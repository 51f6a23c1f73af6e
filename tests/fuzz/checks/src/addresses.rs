//! Clients' addresses agree with `std`, and a network holds just the addresses that share its prefix.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use serde_json::{Value, json};
use weir_core::{Call, Guard, Instant};
use weir_rules::http::{Exchange, address};
use weir_rules::{Host, RuleFile};

use crate::input::{Input, Parts};

const WORDS: &str = "192.0.2.1 192.0.2.0 :: ::ffff: 2001:db8 : . [ ] % / 0 1 00 24 80 96 120 256 ffff \t";

/// One of a few addresses, with up to two bits changed, so that two of them often share a network.
fn some_address(input: &mut Input) -> IpAddr {
    let base = input.pick(&[0xffff_c000_0200, 0x2001_0db8 << 96, 0]);
    let bits = input.several(2, |input| 1u128 << input.below(128)).iter().fold(base, |bits, bit| bits ^ bit);
    let v6 = Ipv6Addr::from_bits(bits);
    if input.any() { v6.into() } else { v6.to_canonical() }
}

fn binary(address: IpAddr) -> String {
    match address {
        IpAddr::V4(v4) => format!("{:032b}", Ipv4Addr::to_bits(v4)),
        IpAddr::V6(v6) => format!("{:0128b}", v6.to_bits()),
    }
}

/// Whether a network holds the client, or `None` if it is not a network.
fn holds(network: &str, client: IpAddr) -> Option<bool> {
    let (first, prefix) =
        network.split_once('/').map_or((network, None), |(first, bits)| (first, Some(bits)));
    let first: IpAddr = first.parse().ok()?;
    let bits = binary(first);
    let (_, free) = bits.split_at_checked(prefix.map_or(Ok(bits.len()), str::parse).ok()?)?;
    let (first, client) = (binary(first.to_canonical()), binary(client.to_canonical()));
    (!free.contains('1'))
        .then(|| first.len() == client.len() && client.starts_with(&first[..first.len() - free.len()]))
}

/// Whether the second request passes a limit of one for each client, or `None` if the rules are refused.
fn passes(http: Value, requests: [&[(&str, &str)]; 2]) -> Option<bool> {
    let file = json!({ "http": http, "resources": { "api": { "limits": [{ "rate": "1/h", "key": "ip", "max_keys": 2 }] } } });
    let rules = Arc::new(RuleFile::from_json(&file.to_string()).ok()?);
    let mut engine = rules.engine(&Host::new(0));
    let [_, second] = requests.map(|parts| {
        let exchange = Exchange::new(&rules, &Parts(parts), Some(0));
        engine.admit(Instant::ZERO, &exchange.call(Call::new(), &exchange.keys())).is_ok()
    });
    Some(second)
}

/// Checks the readers alone, and then the keys and exemptions that come of them.
pub fn check(data: &[u8]) {
    let input = &mut Input::new(data);
    let (text, client, other) = (input.text(8, WORDS), some_address(input), some_address(input));
    let socket = SocketAddr::new(client, input.any()).to_string();
    for text in [&text, &client.to_string(), &socket] {
        let found = address(text.as_bytes());
        match text.parse().or(text.parse().map(|socket: SocketAddr| socket.ip())) {
            Ok(expected) => assert_eq!(found, Some(IpAddr::to_canonical(&expected)), "{text:?}"),
            Err(_) => assert_eq!(found.and_then(|found| address(found.to_string().as_bytes())), found),
        }
    }

    let direct: &[_] = &[("peer", &*socket)];
    for network in [text.clone(), format!("{other}/{}", input.below(130))] {
        let is_exempt = passes(json!({ "exempt": [network] }), [direct; 2]);
        assert_eq!(is_exempt, holds(&network, client), "{client} in {network:?}");
    }

    // Nothing that a client writes before the proxies' entries changes its key.
    let (hops, prefix) = (input.below(3), input.below(128) + 1);
    let forwarded = format!("{text}, {other}{}", ",198.51.100.1".repeat(hops));
    let proxied = &[("peer", "198.51.100.2"), ("x-forwarded-for", &*forwarded)];
    let [first, second] = [client, other].map(|address| binary(address.to_canonical()));
    let is_same =
        first == second || (first.len() + second.len() == 256 && first[..prefix] == second[..prefix]);
    let http = json!({ "trusted_hops": hops + 1, "ipv6_prefix": prefix });
    assert_eq!(
        passes(http, [direct, proxied]),
        Some(!is_same),
        "{client} and {forwarded:?}, by {prefix} bits"
    );
}
