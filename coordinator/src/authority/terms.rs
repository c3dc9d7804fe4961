//! What `cluster init` was told: where the coordinator is, and how long certificates last.

use std::time::Duration;

use anyhow::ensure;
use cluster_proto::tls::Address;
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub address: Address,
    /// Of a member's certificate.
    pub lifetime: Duration,
    /// How long after its expiry a certificate can still be renewed.
    pub grace: Duration,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    address: String,
    cert_lifetime_seconds: u32,
    cert_grace_seconds: u32,
}

impl Terms {
    /// A certificate's dates are whole seconds, and it is renewed after a third of its life.
    pub const SHORTEST_LIFETIME: Duration = Duration::from_secs(3);

    pub fn new(address: Address) -> Self {
        let days = |days: u64| Duration::from_secs(days * 86_400);
        Self { address, lifetime: days(7), grace: days(90) }
    }

    /// Whether a certificate that expires at `expires` is past renewing.
    pub fn has_lapsed(&self, expires: Timestamp, now: Timestamp) -> bool {
        Duration::try_from(now.duration_since(expires)).is_ok_and(|since| since > self.grace)
    }

    pub(super) fn to_toml(&self) -> String {
        let (address, lifetime, grace) =
            (&self.address, self.lifetime.as_secs(), self.grace.as_secs());
        format!(
            "# The coordinator reads this when it starts.\n\
             address = \"{address}\"\n\
             cert-lifetime-seconds = {lifetime}\n\
             cert-grace-seconds = {grace}\n"
        )
    }

    pub(super) fn from_toml(text: &str) -> anyhow::Result<Self> {
        let file: File = toml::from_str(text)?;
        let lifetime = Duration::from_secs(file.cert_lifetime_seconds.into());
        let shortest = Self::SHORTEST_LIFETIME;
        ensure!(lifetime >= shortest, "a certificate must last at least {shortest:?}");
        Ok(Self {
            address: file.address.parse().map_err(anyhow::Error::msg)?,
            lifetime,
            grace: Duration::from_secs(file.cert_grace_seconds.into()),
        })
    }
}
