//! Opens the port of a coordinator that others will dial by a host's name.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use tokio::net::TcpListener;

use crate::error::{Error, Result};

/// Every interface, unless the cluster's address says that it is for this host alone.
pub async fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let ip = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => ip,
        _ if host == "localhost" => Ipv4Addr::LOCALHOST.into(),
        Ok(IpAddr::V4(_)) => Ipv4Addr::UNSPECIFIED.into(),
        // This takes IPv4 too, where the host has IPv6 at all.
        _ => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(listener) => return Ok(listener),
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        },
    };
    let address = SocketAddr::new(ip, port);
    TcpListener::bind(address).await.map_err(|error| unusable(address, error))
}

pub fn unusable(address: SocketAddr, error: io::Error) -> Error {
    Error::failure(format!("cannot listen on {address}: {error}")).hint(match error.kind() {
        io::ErrorKind::AddrInUse => {
            format!("`ss -ltnp sport {}` shows what has the port", address.port())
        }
        io::ErrorKind::PermissionDenied => "choose a port above 1023".to_owned(),
        _ => "choose one of this host's addresses, or 0.0.0.0 for all of them".to_owned(),
    })
}
