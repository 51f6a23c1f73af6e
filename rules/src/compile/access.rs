//! Access lists, and the keys that they and overrides name.

use weir_core::internal::step::{AccessStep, Step};

use super::Compiler;
use crate::error::{At, Problem};
use crate::file::AccessSection;
use crate::key::{KeyPart, KeySource};
use crate::network::{self, Network};
use crate::order::sort;
use crate::read::Complaint;

impl Compiler<'_> {
    /// The address or the network that is listed by this name, where the key is `ip`. One that could never match is an error.
    pub(super) fn listed_network(
        &mut self,
        source: &KeySource,
        name: &str,
    ) -> Result<Option<Network>, String> {
        match source.parts() {
            [KeyPart::Ip] => {}
            [_] => return Ok(None),
            _ => return Err("keys can be listed only where the key has a single part".into()),
        }
        let network = Network::read(name).map_err(|complaint| match complaint {
            Complaint::Because(why) => format!("cannot read \"{name}\": {why}"),
            _ => {
                format!("the key is ip, and \"{name}\" is not an address, or a network such as 192.0.2.0/24")
            }
        })?;
        self.index.lists_networks = true;
        let listed = network.only_address().filter(std::net::IpAddr::is_ipv6);
        self.index.listed_clients.extend(listed.map(|address| address.to_string().into_bytes()));
        Ok(Some(network))
    }

    pub(super) fn access(
        &mut self,
        at: At<'_>,
        section: &AccessSection,
        is_global: bool,
    ) -> Result<(), Problem> {
        let (field, names) = match (&section.allow, &section.deny) {
            (Some(names), None) => ("allow", names),
            (None, Some(names)) => ("deny", names),
            _ => return Err(Problem::new(at.0, "an access list has either allow or deny")),
        };
        let (mut keys, mut networks) = (Vec::new(), Vec::new());
        for (index, name) in names.iter().enumerate() {
            match self
                .listed_network(&section.key, name)
                .map_err(|why| at.fault(&format!("{field}[{index}]"), &why))?
            {
                Some(network) => networks.push((network, 0)),
                None => keys.push(name.as_bytes().into()),
            }
        }
        sort(&mut keys, Vec::clone);
        let (key, allows) = (self.key_name(at, &section.key)?, section.allow.is_some());
        self.steps.push(Step::Access(AccessStep {
            key,
            allows,
            keys,
            networks: network::table(networks),
            is_global,
        }));
        Ok(())
    }
}
