//! Network addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use drumlin_types::inet::Inet;
use drumlin_types::{Result, Type, bail, error};

use crate::{Input, Output, Registry, operator};

pub(crate) fn register(r: &mut Registry) {
    type Test = fn(Inet, Inet) -> bool;
    let tests: [(&str, Test); 6] = [
        (">>=", Inet::contains),
        ("<<=", |a, b| b.contains(a)),
        (">>", |a, b| a.prefix < b.prefix && a.contains(b)),
        ("<<", |a, b| b.prefix < a.prefix && b.contains(a)),
        ("&&", |a, b| a.contains(b) || b.contains(a)),
        ("inet_same_family", |a, b| a.width() == b.width()),
    ];
    for (name, test) in tests {
        r.function(&format!("{name}(inet, inet) -> bool"), move |c| c.map2(test));
    }
    r.function("~(inet) -> inet", |c| c.map1(|inet: Inet| with_bits(inet, !bits(inet))));
    r.function("&(inet, inet) -> inet", |c| c.map2(|a: Inet, b: Inet| Ok(with_bits(longer(a, b)?, bits(a) & bits(b)))));
    r.function("|(inet, inet) -> inet", |c| c.map2(|a: Inet, b: Inet| Ok(with_bits(longer(a, b)?, bits(a) | bits(b)))));
    r.function("+(inet, int8) -> inet", |c| c.map2(|inet: Inet, steps: i64| moved(inet, steps.into())));
    r.rewrite("+(int8, inet) -> inet", |args| operator("+", args.into_iter().rev().collect::<Vec<_>>()));
    r.function("-(inet, int8) -> inet", |c| c.map2(|inet: Inet, steps: i64| moved(inet, -i128::from(steps))));
    r.function("-(inet, inet) -> int8", |c| {
        c.map2(|a: Inet, b: Inet| {
            longer(a, b)?;
            bits(a)
                .checked_signed_diff(bits(b))
                .and_then(|distance| i64::try_from(distance).ok())
                .ok_or_else(out_of_range)
        })
    });

    r.function("family(inet) -> int4", |c| c.map1(|inet: Inet| if inet.address.is_ipv4() { 4i32 } else { 6 }));
    r.function("masklen(inet) -> int4", |c| c.map1(|inet: Inet| i32::from(inet.prefix)));
    r.function("host(inet) -> text", |c| c.map1(|inet: Inet| Inet::host(inet.address).to_string()));
    r.function("abbrev(inet) -> text", |c| c.map1(|inet: Inet| inet.to_string()));
    r.function("abbrev(cidr) -> text", |c| c.map1(|inet: Inet| format!("{}/{}", abbreviated(inet), inet.prefix)));
    r.function("network(inet) -> cidr", |c| c.map1(Inet::network));
    r.function("broadcast(inet) -> inet", |c| c.map1(|inet: Inet| with_bits(inet, bits(inet) | host_mask(inet))));
    r.function("netmask(inet) -> inet", |c| c.map1(|inet: Inet| Inet::host(with_bits(inet, !host_mask(inet)).address)));
    r.function("hostmask(inet) -> inet", |c| c.map1(|inet: Inet| Inet::host(with_bits(inet, host_mask(inet)).address)));
    r.function("set_masklen(inet, int4) -> inet", |c| c.map2(with_prefix));
    r.function("set_masklen(cidr, int4) -> cidr", |c| {
        c.map2(|inet, prefix| with_prefix(inet, prefix).map(Inet::network))
    });
    r.function("inet_merge(inet, inet) -> cidr", |c| {
        c.map2(|a: Inet, b: Inet| {
            let shared = (bits(a) ^ bits(b)).leading_zeros() as u8 - (128 - longer(a, b)?.width());
            Ok(Inet { prefix: shared.min(a.prefix).min(b.prefix), ..a }.network())
        })
    });

    r.function("IPv4NumToString(int8) -> text", |c| {
        c.map1(|number: i64| Ipv4Addr::from_bits(number as u32).to_string())
    });
    r.rewrite("IPv4NumToString IPv6NumToString(inet) -> text", |args| crate::scalar("host", args));
    r.function("IPv4NumToStringClassC(int8) -> text", |c| {
        c.map1(|number: i64| itertools::join(&Ipv4Addr::from_bits(number as u32).octets()[..3], ".") + ".xxx")
    });
    for version in ["IPv4", "IPv6"] {
        r.rewrite(&format!("{version}CIDRToRange(any, int4) -> anytuple"), |args| {
            let ty = args[0].ty.clone();
            let network = crate::scalar("set_masklen", args)?;
            let bound = |name| crate::scalar("host", [crate::scalar(name, [network.clone()])?])?.cast_to(&ty);
            crate::row(vec![bound("network")?, bound("broadcast")?])
        });
    }
    r.function("IPv4StringToNum(text) -> UInt32", |c| {
        c.map1(|text: &str| Ok(bits(Inet::parse(text, &Type::Ipv4)?) as i64))
    });
    r.function("isIPv4String(text) -> bool", |c| c.map1(|text: &str| text.parse::<Ipv4Addr>().is_ok()));
    r.function("isIPv6String(text) -> bool", |c| c.map1(|text: &str| text.parse::<Ipv6Addr>().is_ok()));
    r.rewrite("isIPAddressInRange(any, any) -> bool", |args| {
        operator("<<=", args.into_iter().map(|arg| arg.cast_to(&Type::Inet)).collect::<Result<Vec<_>>>()?)
    });
}

impl<'a> Input<'a> for Inet {
    type Values = <&'a [u8] as Input<'a>>::Values;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        <&[u8] as Input>::values(array)
    }

    fn get(values: Self::Values, row: usize) -> Inet {
        Inet::decode(Input::get(values, row))
    }
}

impl Output for Inet {
    type Builder = <Vec<u8> as Output>::Builder;

    fn builder(rows: usize) -> Self::Builder {
        <&[u8]>::builder(rows)
    }

    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        let mut stored = Vec::new();
        self.encode(&mut stored);
        stored.append_to(builder)
    }

    fn push_null(builder: &mut Self::Builder) {
        <&[u8]>::push_null(builder);
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        <&[u8]>::finish(builder, data_type)
    }
}

/// A network's address without the octets or groups that lie beyond its prefix.
fn abbreviated(Inet { address, prefix }: Inet) -> String {
    let dotted = |octets: &[u8], count: u8| itertools::join(&octets[..usize::from(count)], ".");
    let address = match address {
        IpAddr::V4(address) => return dotted(&address.octets(), prefix.div_ceil(8).max(1)),
        IpAddr::V6(address) => address,
    };
    let groups = &address.segments()[..usize::from(prefix.div_ceil(16).max(2))];
    let hex = |groups: &[u16]| itertools::join(groups.iter().map(|group| format!("{group:x}")), ":");
    let ipv4 = || dotted(&address.octets()[12..], (prefix - 96).div_ceil(8).max(2));
    // The first of the longest runs of zeros is left out, even a run of one.
    let zeros_from = |start: &usize| groups[*start..].iter().take_while(|group| **group == 0).count();
    let start = (0..groups.len()).rev().max_by_key(zeros_from).unwrap_or(0);
    match (groups, zeros_from(&start)) {
        (_, 0) => hex(groups),
        ([0, 0, 0, 0, 0, 0xffff, _, ..], _) => format!("::ffff:{}", ipv4()),
        ([0, 0, 0, 0, 0, 0, 1..=u16::MAX, ..], _) => format!("::{}", ipv4()),
        (_, zeros) => format!("{}::{}", hex(&groups[..start]), hex(&groups[start + zeros..])),
    }
}

fn bits(inet: Inet) -> u128 {
    match inet.address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The same family and prefix, with as many of the low bits as the family has.
fn with_bits(inet: Inet, bits: u128) -> Inet {
    let address =
        if inet.address.is_ipv4() { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).into() };
    Inet { address, ..inet }
}

fn host_mask(inet: Inet) -> u128 {
    !u128::MAX.unbounded_shl(inet.width().saturating_sub(inet.prefix).into())
}

/// Of two addresses of one family, the one with the longer prefix.
fn longer(a: Inet, b: Inet) -> Result<Inet> {
    if a.width() != b.width() {
        bail!(INVALID_PARAMETER_VALUE, "cannot combine inet values of different sizes");
    }
    Ok(if a.prefix < b.prefix { b } else { a })
}

fn out_of_range() -> drumlin_types::Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}

fn moved(inet: Inet, steps: i128) -> Result<Inet> {
    let target = bits(inet).checked_add_signed(steps).filter(|target| bits(with_bits(inet, *target)) == *target);
    Ok(with_bits(inet, target.ok_or_else(out_of_range)?))
}

fn with_prefix(inet: Inet, prefix: i32) -> Result<Inet> {
    match u8::try_from(prefix) {
        _ if prefix == -1 => Ok(Inet::host(inet.address)),
        Ok(prefix) if prefix <= inet.width() => Ok(Inet { prefix, ..inet }),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid mask length: {prefix}"),
    }
}
