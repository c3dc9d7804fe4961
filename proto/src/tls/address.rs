//! Where members reach the coordinator.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use rustls::pki_types::DnsName;

pub const DEFAULT_PORT: u16 = 7447;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// A host name, or an IP address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("expected HOST:PORT, such as head:{DEFAULT_PORT}");
        let (host, port) = if let Ok(socket) = text.parse::<SocketAddr>() {
            (socket.ip().to_string(), socket.port())
        } else if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            (ip.to_string(), DEFAULT_PORT)
        } else {
            let (host, port) = match text.split_once(':') {
                Some((host, port)) => (host, port.parse().map_err(|_| invalid())?),
                None => (text, DEFAULT_PORT),
            };
            DnsName::try_from(host).map_err(|_| invalid())?;
            (host.to_owned(), port)
        };
        if port == 0 || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            return Err("other hosts will dial this, so it needs a real host and port".to_owned());
        }
        Ok(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(formatter, "[{host}]:{port}")
        } else {
            write!(formatter, "{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_get_the_default_port_and_must_be_dialable() {
        for (text, shown) in [
            ("head", "head:7447"),
            ("head.lab:1", "head.lab:1"),
            ("10.0.0.1", "10.0.0.1:7447"),
            ("::1", "[::1]:7447"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        for text in ["", ":7447", "7447", "head:0", "0.0.0.0:1", "https://head:1", "a b", "h:99999"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
