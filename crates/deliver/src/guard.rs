//! Keeps customers' webhooks to the public internet.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use shukei_model::Allowed;

/// From IANA's registries of special-purpose addresses.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
                    192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
                    168.63.129.16/32 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    networks.split_whitespace().map(|network| network.parse().expect("a network")).collect()
});

#[derive(Debug, Clone)]
pub(crate) struct Guard(pub Vec<Allowed>);

impl Guard {
    pub fn allows_host(&self, host: &str) -> bool {
        self.0.iter().any(
            |allowed| matches!(allowed, Allowed::Host(name) if name == host.trim_end_matches('.')),
        )
    }

    pub fn allows(&self, address: IpAddr) -> bool {
        let address = reached_through(address);
        let is_listed = self.0.iter().any(
            |allowed| matches!(allowed, Allowed::Network(network) if network.contains(&address)),
        );
        is_listed || !NOT_PUBLIC.iter().any(|network| network.contains(&address))
    }
}

/// An IPv6 address that only wraps an IPv4 one is judged as that.
fn reached_through(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(nat64) if nat64.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(nat64.to_bits() as u32).into()
        }
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_and_listed_addresses_pass() {
        let guard = Guard(vec!["10.1.0.0/16".to_owned().try_into().unwrap()]);
        for address in [
            "127.0.0.1",
            "0.0.0.0",
            "10.2.0.1",
            "172.31.0.1",
            "192.168.1.1",
            "169.254.169.254",
            "100.100.100.200",
            "224.0.0.1",
            "255.255.255.255",
            "::",
            "::1",
            "::ffff:127.0.0.1",
            "::127.0.0.1",
            "64:ff9b::a9fe:a9fe",
            "2002:7f00:1::",
            "fe80::1",
            "fd00:ec2::254",
            "ff02::1",
        ] {
            assert!(!guard.allows(address.parse().unwrap()), "{address}");
        }
        for address in [
            "10.1.2.3",
            "::ffff:10.1.2.3",
            "93.184.216.34",
            "172.32.0.1",
            "2606:2800:220:1::1",
            "64:ff9b::5db8:d822",
        ] {
            assert!(guard.allows(address.parse().unwrap()), "{address}");
        }
    }
}
