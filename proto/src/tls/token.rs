//! The text that lets a host join: where the coordinator is, how to know it, and a secret.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{Address, Fingerprint};
use crate::identity::Role;

/// Holds the format's version, and keeps a token from starting like a flag.
const PREFIX: &str = "cluster1_";
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    role: Role,
    authority: Fingerprint,
    secret: [u8; 16],
    address: Address,
}

/// All that the coordinator keeps of a token's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenHash(pub [u8; 32]);

impl TokenHash {
    /// A short name for logs and lists.
    pub fn id(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl Token {
    pub fn generate(
        role: Role,
        authority: Fingerprint,
        address: Address,
    ) -> Result<Self, getrandom::Error> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)?;
        Ok(Self { role, authority, secret, address })
    }

    /// Tells the joining host where to keep its identity. The coordinator goes by its own record.
    pub fn role(&self) -> Role {
        self.role
    }

    pub fn authority(&self) -> Fingerprint {
        self.authority
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// For a host that reaches the coordinator another way. The authority still proves who answers.
    pub fn with_address(self, address: Address) -> Self {
        Self { address, ..self }
    }

    pub fn hash(&self) -> TokenHash {
        TokenHash(blake3::hash(&self.secret).into())
    }

    fn decode(encoded: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        if *sum != checksum(body) {
            return None;
        }
        let (role, rest) = body.split_first()?;
        let (authority, rest) = rest.split_first_chunk()?;
        let (secret, address) = rest.split_first_chunk()?;
        Some(Self {
            role: Role::from_wire(i32::from(*role))?,
            authority: Fingerprint(*authority),
            secret: *secret,
            address: str::from_utf8(address).ok()?.parse().ok()?,
        })
    }
}

/// Catches a bad paste, which could otherwise spell another host's address.
fn checksum(body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = blake3::hash(body);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let encoded = text
            .strip_prefix(PREFIX)
            .ok_or_else(|| format!("that is not a token: one starts with {PREFIX}"))?;
        Self::decode(encoded).ok_or_else(|| "the token is cut short or mistyped".to_owned())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (role, address) = ([self.role.to_wire() as u8], self.address.to_string());
        let mut bytes = [&role[..], &self.authority.0, &self.secret, address.as_bytes()].concat();
        bytes.extend(checksum(&bytes));
        write!(formatter, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// Leaves out the secret.
impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Token({})", self.hash().id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> Token {
        Token::generate(Role::Agent, Fingerprint::of(b"x"), "head:7447".parse().unwrap()).unwrap()
    }

    #[test]
    fn a_token_fits_a_line_and_survives_being_saved_in_a_file() {
        let token = token();
        assert!(token.to_string().len() < 80);
        assert_eq!(format!("\u{feff}{token}\r\n").parse(), Ok(token));
    }

    #[test]
    fn a_token_that_is_cut_or_changed_anywhere_is_refused() {
        let text = token().to_string();
        for at in 0..text.len() {
            assert!(text[..at].parse::<Token>().is_err());
            let mut changed = text.clone();
            changed.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            assert!(changed.parse::<Token>().is_err());
        }
    }
}
