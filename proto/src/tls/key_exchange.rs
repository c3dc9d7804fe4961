//! TLS's hybrid key exchange, X25519MLKEM768, which ring lacks.
//!
//! This only joins two libraries' algorithms. Each share, and the secret, is ML-KEM's part followed
//! by X25519's. docs/security.md says why it is preferred.

use libcrux_ml_kem::mlkem768::{self, MlKem768Ciphertext, MlKem768PrivateKey, MlKem768PublicKey};
use rustls::{
    Error, NamedGroup, PeerMisbehaved, ProtocolVersion,
    crypto::{
        ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup,
        ring::kx_group::X25519,
    },
};

const INVALID_SHARE: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);

#[derive(Debug)]
pub struct X25519MlKem768;

/// A client's keys, while it waits for the server's share.
struct ClientKeys {
    ml_kem: MlKem768PrivateKey,
    x25519: Box<dyn ActiveKeyExchange>,
    share: Vec<u8>,
}

impl SupportedKxGroup for X25519MlKem768 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let (ml_kem, public_key) = mlkem768::generate_key_pair(random()?).into_parts();
        let x25519 = X25519.start()?;
        let share = [public_key.as_ref(), x25519.pub_key()].concat();
        Ok(Box::new(ClientKeys { ml_kem, x25519, share }))
    }

    /// The server's side.
    fn start_and_complete(&self, client_share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let (public_key, point) = client_share.split_first_chunk().ok_or(INVALID_SHARE)?;
        let public_key = MlKem768PublicKey::from(public_key);
        if !mlkem768::validate_public_key(&public_key) {
            return Err(INVALID_SHARE);
        }
        let x25519 = X25519.start_and_complete(point)?;
        let (ciphertext, secret) = mlkem768::encapsulate(&public_key, random()?);
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: [ciphertext.as_ref(), &x25519.pub_key].concat(),
            secret: [&secret, x25519.secret.secret_bytes()].concat().into(),
        })
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

impl ActiveKeyExchange for ClientKeys {
    fn complete(self: Box<Self>, server_share: &[u8]) -> Result<SharedSecret, Error> {
        let (ciphertext, point) = server_share.split_first_chunk().ok_or(INVALID_SHARE)?;
        let secret = mlkem768::decapsulate(&self.ml_kem, &MlKem768Ciphertext::from(ciphertext));
        Ok([&secret, self.x25519.complete(point)?.secret_bytes()].concat().into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        X25519MlKem768.name()
    }
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES], Error> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_get_one_secret_that_depends_on_both_parts() {
        // The first byte is ML-KEM's, and byte 1,100 is X25519's.
        for (spoiled, expected) in
            [(None, [true, true]), (Some(0), [false, true]), (Some(1_100), [true, false])]
        {
            let client = X25519MlKem768.start().unwrap();
            let mut server = X25519MlKem768.start_and_complete(client.pub_key()).unwrap();
            assert_eq!((client.pub_key().len(), server.pub_key.len()), (1_216, 1_120));
            spoiled.into_iter().for_each(|index: usize| server.pub_key[index] ^= 1);
            let secret = client.complete(&server.pub_key).unwrap();
            let [ours, theirs] = [&secret, &server.secret].map(SharedSecret::secret_bytes);
            assert_eq!([ours[..32] == theirs[..32], ours[32..] == theirs[32..]], expected);
        }
    }

    #[test]
    fn a_share_of_the_wrong_length_or_with_an_invalid_key_is_refused() {
        let start = || X25519MlKem768.start().unwrap();
        let share = start().pub_key().to_vec();
        let (ml_kem, point) = share.split_at(1_184);
        let invalid_keys = [[&[0xff; 1_184], point].concat(), [ml_kem, &[0; 32]].concat()];
        let wrong_lengths = [0, 1_088, 1_119, 1_121, 1_184, 1_215, 1_217].map(|n| vec![1; n]);
        for bad in invalid_keys.iter().chain(&wrong_lengths) {
            assert!(X25519MlKem768.start_and_complete(bad).is_err());
            assert!(start().complete(bad).is_err());
        }
    }
}
