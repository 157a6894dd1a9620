//! The credentials and the trust store of ringkeeper's own commands.

use std::fmt;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context as _;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::config;
use crate::config::{PrincipalHost, ZkClientConfig};
use crate::security::sasl::{Jaas, SaslInitiator};
use crate::security::tls;
use crate::security::tls::{StoreFile, StorePassword};

/// The files are read while the command line is parsed, so an unusable file is reported as a bad
/// option.
#[derive(Clone, Debug, Default)]
pub struct Login {
    pub auth: Option<Credential>,
    pub tls: Option<Arc<tls::TlsContext>>,
    pub sasl: Option<Arc<SaslInitiator>>,
    pub principal_host: PrincipalHost,
}

impl Login {
    /// Takes the TLS and the SASL of the Java client's settings, where our own options gave none.
    pub fn add(&mut self, java: ZkClientConfig) {
        self.tls = self.tls.take().or(java.tls);
        if let (None, Some(sasl)) = (&self.sasl, java.sasl) {
            self.sasl = Some(sasl.initiator);
            self.principal_host = sasl.principal_host;
        }
    }

    /// The name for the Kerberos principal of a server that was dialled as `given`.
    pub(super) fn server_name(&self, given: &str, address: IpAddr) -> String {
        let is_looked_up = match self.principal_host {
            PrincipalHost::AsGiven => false,
            PrincipalHost::Named => given.parse::<IpAddr>().is_ok(),
            PrincipalHost::Canonical => true,
        };
        // As in Java, the name counts only if it leads back to the address.
        let leads_back = |name: &String| {
            (name.as_str(), 0).to_socket_addrs().is_ok_and(|mut found| found.any(|it| it.ip() == address))
        };
        let found = is_looked_up.then(|| dns_lookup::lookup_addr(&address).ok()).flatten();
        found.filter(|name| name.parse::<IpAddr>().is_err()).filter(leads_back).unwrap_or(given.into())
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub scheme: String,
    pub secret: String,
}

const HEADING: &str = "Security";

#[derive(Args)]
struct LoginArgs {
    /// Who to be, such as digest:user:password. Other users can see arguments, but not the variable
    #[arg(long, env = "RINGKEEPER_AUTH", hide_env_values = true, value_name = "SCHEME:CREDENTIAL")]
    #[arg(help_heading = HEADING)]
    auth: Option<Credential>,
    /// Use TLS, and trust these certificates: PEM, PKCS12 or JKS
    #[arg(long, env = "RINGKEEPER_TRUST_STORE", value_name = "FILE", help_heading = HEADING)]
    trust_store: Option<PathBuf>,
    /// The trust store's password
    #[arg(long, env = "RINGKEEPER_TRUST_STORE_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    #[arg(help_heading = HEADING)]
    trust_store_password: Option<String>,
    /// Our own key and certificate: PEM, PKCS12 or JKS
    #[arg(long, env = "RINGKEEPER_KEY_STORE", requires = "trust_store", value_name = "FILE")]
    #[arg(help_heading = HEADING)]
    key_store: Option<PathBuf>,
    /// The key store's password
    #[arg(long, env = "RINGKEEPER_KEY_STORE_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    #[arg(help_heading = HEADING)]
    key_store_password: Option<String>,
    /// Accept a trusted certificate that does not name the server's host
    #[arg(long, requires = "trust_store", help_heading = HEADING)]
    no_hostname_verification: bool,
    /// Log in by SASL, DIGEST-MD5 or Kerberos, as this JAAS file says
    #[arg(long, env = "RINGKEEPER_JAAS", value_name = "FILE", help_heading = HEADING)]
    jaas: Option<PathBuf>,
    /// The section of the JAAS file
    #[arg(long, default_value = "Client", requires = "jaas", value_name = "NAME", help_heading = HEADING)]
    jaas_section: String,
    /// The servers' Kerberos principal, where _HOST is each one's host [default: the service zookeeper]
    #[arg(long, requires = "jaas", value_name = "PRINCIPAL", help_heading = HEADING)]
    server_principal: Option<String>,
}

impl LoginArgs {
    fn load(self) -> anyhow::Result<Login> {
        let store = |path: Option<PathBuf>, password: Option<String>| {
            path.map(|path| StoreFile { path, password: StorePassword::Text(password.unwrap_or_default()) })
        };
        let settings = tls::Settings {
            key_store: store(self.key_store, self.key_store_password),
            trust_store: store(self.trust_store, self.trust_store_password),
            checks_server_name: !self.no_hostname_verification,
            ..tls::Settings::default()
        };
        let log_in = |path: PathBuf| {
            let text = config::read_text(&path)?;
            let name = &self.jaas_section;
            let read = || {
                let jaas = Jaas::parse(&text, config::jvm_property)?;
                let section = jaas.section(name).with_context(|| format!("it has no section {name:?}"))?;
                anyhow::Ok(Arc::new(SaslInitiator::new(section, self.server_principal)?))
            };
            read().with_context(|| format!("cannot use {path:?}"))
        };
        Ok(Login {
            auth: self.auth,
            tls: settings.trust_store.is_some().then(|| tls::TlsContext::new(settings)).transpose()?,
            sasl: self.jaas.map(log_in).transpose()?,
            principal_host: PrincipalHost::AsGiven,
        })
    }
}

impl FromArgMatches for Login {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let refusal = |error| clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{error:#}"));
        LoginArgs::from_arg_matches(matches)?.load().map_err(refusal)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|login| *self = login)
    }
}

impl Args for Login {
    fn augment_args(command: Command) -> Command {
        LoginArgs::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        LoginArgs::augment_args_for_update(command)
    }
}

/// Never fails, as an error would quote the secret. The server refuses what it does not know.
impl FromStr for Credential {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, secret) = text.split_once([':', ' ']).unwrap_or((text, ""));
        Ok(Self { scheme: scheme.into(), secret: secret.into() })
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}
