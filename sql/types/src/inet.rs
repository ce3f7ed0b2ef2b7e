//! Network addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::codec::invalid_text;
use crate::{Result, Type, bail};

const WIRE_IPV4: u8 = 2;
const WIRE_IPV6: u8 = 3;

/// An address with the length of its network prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Inet {
    pub address: IpAddr,
    pub prefix: u8,
}

fn address_from(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn write_octets(address: IpAddr, out: &mut Vec<u8>) {
    match address {
        IpAddr::V4(address) => out.extend_from_slice(&address.octets()),
        IpAddr::V6(address) => out.extend_from_slice(&address.octets()),
    }
}

impl Inet {
    pub fn host(address: IpAddr) -> Self {
        Self { address, prefix: if address.is_ipv4() { 32 } else { 128 } }
    }

    /// The bits in the address.
    pub fn width(self) -> u8 {
        Self::host(self.address).prefix
    }

    /// The same prefix with the host's bits cleared.
    pub fn network(self) -> Self {
        let host_bits = u32::from(self.width().saturating_sub(self.prefix));
        let address = match self.address {
            IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() & u32::MAX.unbounded_shl(host_bits)).into(),
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & u128::MAX.unbounded_shl(host_bits)).into(),
        };
        Self { address, ..self }
    }

    /// Whether `other` is this network or lies within it.
    pub fn contains(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.network() == Self { prefix: self.prefix, ..other }.network()
    }

    pub fn parse(text: &str, ty: &Type) -> Result<Self> {
        let parse = || {
            let Some((address, prefix)) = text.split_once('/') else { return text.parse().ok().map(Self::host) };
            // A network may leave out its last octets. Only a `cidr` may leave out one that is wholly in the prefix.
            let padded = |missing: usize| Some((format!("{address}{}", ".0".repeat(missing)).parse().ok()?, missing));
            let (address, missing) = (0..4).find_map(padded)?;
            let inet = Self { address, prefix: prefix.parse().ok()? };
            let spells_prefix = usize::from(inet.prefix / 8) + missing <= usize::from(inet.width() / 8);
            (inet.prefix <= inet.width() && (spells_prefix || *ty == Type::Cidr)).then_some(inet)
        };
        parse().ok_or_else(|| invalid_text(ty.short_name(), text))?.fit(ty)
    }

    /// Checks that the address is a value of one of the network types.
    pub(crate) fn fit(self, ty: &Type) -> Result<Self> {
        match (ty, self.address) {
            (Type::Cidr, _) if self != self.network() => {
                bail!(INVALID_TEXT_REPRESENTATION, "invalid cidr value: \"{self}\"")
            }
            (Type::Ipv4 | Type::Ipv6, _) if self.prefix != self.width() => {
                Err(invalid_text(&ty.clickhouse_name(), &self.to_string()))
            }
            (Type::Ipv4, IpAddr::V6(_)) => Err(invalid_text("IPv4", &self.to_string())),
            (Type::Ipv6, IpAddr::V4(address)) => Ok(Self::host(address.to_ipv6_mapped().into())),
            _ => Ok(self),
        }
    }

    /// Appends the stored form, whose bytes sort as PostgreSQL sorts addresses: width, network, prefix, address.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.push(self.width());
        write_octets(self.network().address, out);
        out.push(self.prefix);
        write_octets(self.address, out);
    }

    /// Reads the stored form. Bytes that are not one, such as those under a NULL, give `0.0.0.0`.
    pub fn decode(stored: &[u8]) -> Self {
        let inet = stored.get(stored.len() / 2..).and_then(<[u8]>::split_first);
        let inet = inet.and_then(|(prefix, octets)| Some(Self { address: address_from(octets)?, prefix: *prefix }));
        inet.unwrap_or(Self::host(Ipv4Addr::UNSPECIFIED.into()))
    }

    pub(crate) fn write_wire(self, is_cidr: bool, out: &mut Vec<u8>) {
        let family = if self.address.is_ipv4() { WIRE_IPV4 } else { WIRE_IPV6 };
        out.extend_from_slice(&[family, self.prefix, is_cidr.into(), self.width() / 8]);
        write_octets(self.address, out);
    }

    pub(crate) fn read_wire(bytes: &[u8]) -> Option<Self> {
        let [WIRE_IPV4 | WIRE_IPV6, prefix, _, _, octets @ ..] = bytes else { return None };
        Some(Self { address: address_from(octets)?, prefix: *prefix }).filter(|inet| inet.prefix <= inet.width())
    }
}

/// Leaves out the prefix of a single host, except in the alternate form `{:#}`.
impl fmt::Display for Inet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            // PostgreSQL spells the old IPv4-compatible addresses with dots too.
            IpAddr::V6(address) if (1 << 16..1 << 32).contains(&address.to_bits()) => {
                write!(f, "::{}", Ipv4Addr::from_bits(address.to_bits() as u32))?;
            }
            address => write!(f, "{address}")?,
        }
        if self.prefix == self.width() && !f.alternate() { Ok(()) } else { write!(f, "/{}", self.prefix) }
    }
}
