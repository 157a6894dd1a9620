//! Protocol versions and cipher suites, by their Java names.

use std::sync::Arc;

use anyhow::ensure;
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ALL_VERSIONS, SupportedCipherSuite, SupportedProtocolVersion};

use super::key_exchange::Secp521r1;

/// An empty list allows all that we have.
#[derive(Clone, Default)]
pub struct Suites {
    pub protocols: Vec<String>,
    pub ciphers: Vec<String>,
}

fn cipher_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn is_named(version: &SupportedProtocolVersion, name: &str) -> bool {
    name == "TLS" || name == format!("{:?}", version.version).replace('_', ".")
}

impl Suites {
    /// The names that were given and that we lack.
    pub fn unsupported(&self) -> Vec<&String> {
        let is_known = |name: &str| {
            ALL_VERSIONS.iter().any(|version| is_named(version, name))
                || ring::ALL_CIPHER_SUITES.iter().any(|suite| cipher_name(suite) == name)
        };
        self.protocols.iter().chain(&self.ciphers).filter(|name| !is_known(name)).collect()
    }

    pub(super) fn provider(
        &self,
    ) -> anyhow::Result<(Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>)> {
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, but needs only a C compiler")]
        let mut provider = ring::default_provider();
        provider.kx_groups.push(&Secp521r1);
        provider.cipher_suites.retain(|suite| {
            (self.ciphers.is_empty() || self.ciphers.contains(&cipher_name(suite)))
                && (self.protocols.is_empty()
                    || self.protocols.iter().any(|name| is_named(suite.version(), name)))
        });
        let mut versions = ALL_VERSIONS.to_vec();
        versions.retain(|&version| provider.cipher_suites.iter().any(|suite| suite.version() == version));
        ensure!(
            !versions.is_empty(),
            "the protocols {:?} and cipher suites {:?} leave nothing to use; there are TLSv1.2 and TLSv1.3, with {}",
            self.protocols,
            self.ciphers,
            Vec::from_iter(ring::ALL_CIPHER_SUITES.iter().map(cipher_name)).join(", ")
        );
        Ok((Arc::new(provider), versions))
    }
}
