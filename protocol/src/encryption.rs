//! When a client must use TLS.

use std::net::IpAddr;

use drumlin_types::Result;

use crate::Tls;

pub struct Encryption {
    /// What a client that asks for TLS is shown.
    pub(crate) tls: Option<Tls>,
    /// Refuses logins that are not encrypted.
    pub(crate) is_required: bool,
}

impl Encryption {
    /// Where other machines can connect, TLS is always on offer, and required unless the operator turns that off.
    pub fn for_address(address: IpAddr, given: Option<Tls>, allow_plaintext: bool) -> Result<Self> {
        let is_local = address.is_loopback();
        let tls = match given {
            None if !is_local => Some(Tls::self_signed()?),
            given => given,
        };
        Ok(Self { tls, is_required: !is_local && !allow_plaintext })
    }
}
