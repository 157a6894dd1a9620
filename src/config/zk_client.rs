//! The login and TLS settings of ZooKeeper's Java client: `-D` flags, and zkCli's `-client-configuration`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::ConfigError;
use super::sasl::{JAAS_FLAG, JaasFile};
use super::source::{ConfigSource, open};
use super::{file, tls};
use crate::security::sasl::SaslInitiator;
use crate::security::tls::{StoreFile, StorePassword, TlsContext};

/// The authorities from which Debian, RHEL and SUSE make the JVM's own trust store.
const SYSTEM_TRUST_STORES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

/// An unused name with one of these words in it gets a warning.
const SECURITY_WORDS: [&str; 6] = ["ssl", "tls", "sasl", "secure", "jaas", "krb5"];
/// Names that only a server uses, or that only choose among Java's implementations.
const HARMLESS_WORDS: [&str; 7] =
    ["quorum", "sslprovider", "authprovider", "securerandom", "serverconfig", "debug", "secureclientport"];

pub struct ZkClientConfig {
    pub tls: Option<Arc<TlsContext>>,
    pub sasl: Option<ZkClientSasl>,
    pub warnings: Vec<String>,
}

pub struct ZkClientSasl {
    pub initiator: Arc<SaslInitiator>,
    pub principal_host: PrincipalHost,
}

/// Which name of a server goes into its Kerberos principal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PrincipalHost {
    #[default]
    AsGiven,
    /// As given, unless that is an IP address. Then as `Canonical`.
    Named,
    /// The name of the address that was dialled, if the address has one.
    Canonical,
}

impl ZkClientConfig {
    /// `jvm_flags` is a JVM's options with blanks between them. The file's keys win over the flags.
    pub fn load(jvm_flags: &str, client_file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut source = open(None, &[])?;
        source.file.clear();
        for word in jvm_flags.split_ascii_whitespace() {
            refuse_hidden_flags(word)?;
            if let Some(flag) = word.strip_prefix("-D") {
                let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
                source.flags.insert(name.into(), value.into());
            }
        }
        source.flags.extend(client_file.map(file::read_properties).transpose()?.unwrap_or_default());
        let sasl = read_sasl(&mut source)?;
        let tls = read_tls(&mut source)?;
        let unused: Vec<&String> = source.flags.keys().filter(|name| concerns_security(name)).collect();
        if !unused.is_empty() {
            let state = match tls {
                Some(_) => "TLS is on",
                None => "TLS is off unless zookeeper.client.secure=true",
            };
            source.warnings.push(format!("these settings have no effect here: {unused:?}. {state}"));
        }
        Ok(Self { tls, sasl, warnings: source.warnings })
    }
}

/// A flag that is passed over might be a login.
fn refuse_hidden_flags(word: &str) -> Result<(), ConfigError> {
    let cause = if word.starts_with('@') || word.starts_with("-XX:VMOptionsFile=") {
        format!("the JVM flag {word:?} names a file of flags, which is not read")
    } else if word.starts_with("\"-D") || word.starts_with("'-D") {
        format!("the JVM flag {:?} begins with a quote", word.split('=').next().unwrap_or_default())
    } else {
        return Ok(());
    };
    Err(ConfigError::Invalid(format!(
        "{cause}; give plain -D flags in CLIENT_JVMFLAGS, or use -client-configuration"
    )))
}

fn concerns_security(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    has_any(&SECURITY_WORDS) && !has_any(&HARMLESS_WORDS)
}

fn read_sasl(source: &mut ConfigSource) -> Result<Option<ZkClientSasl>, ConfigError> {
    if !source.property("sasl.client").strict_boolean(true)? {
        return Ok(None);
    }
    let in_home = std::env::home_dir().map(|home| home.join(".java.login.config"));
    if let Some(path) = in_home.filter(|path| path.exists()) {
        source.flags.entry(JAAS_FLAG.into()).or_insert(path.display().to_string());
    }
    let file = JaasFile::open(source).map_err(|error| {
        ConfigError::Invalid(format!("{error}; to connect without a login, set zookeeper.sasl.client=false"))
    })?;
    let chosen = source.property("sasl.clientconfig").text();
    let file = match (file, &chosen) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(super::sasl::needs_jaas("zookeeper.sasl.clientconfig")),
        // JVMFLAGS often names the server's own file. zkCli too warns, and goes on.
        (Some(file), None) if file.jaas.section("Client").is_none() => {
            source.warnings.push(format!("not logging in by SASL: {:?} has no section Client", file.path));
            return Ok(None);
        }
        (Some(file), _) => file,
    };
    let service = source.property("sasl.client.username").text().unwrap_or("zookeeper".into());
    let principal = source.property("server.principal").text().unwrap_or(format!("{service}/_HOST"));
    let realm = source.property("server.realm").text();
    let is_canonical = source.property("sasl.client.canonicalize.hostname").boolean(true)?;
    let login = file.login(chosen.as_deref().unwrap_or("Client"), |section| {
        let principal = match realm.as_deref().or(section.kerberos_realm()) {
            Some(realm) if !principal.contains('@') => format!("{principal}@{realm}"),
            _ => principal,
        };
        let initiator = SaslInitiator::new(section, Some(principal))?;
        let principal_host = match initiator.is_kerberos() {
            true if is_canonical => PrincipalHost::Canonical,
            true => PrincipalHost::Named,
            false => PrincipalHost::AsGiven,
        };
        Ok(ZkClientSasl { initiator: Arc::new(initiator), principal_host })
    });
    login.map(Some)
}

fn read_tls(source: &mut ConfigSource) -> Result<Option<Arc<TlsContext>>, ConfigError> {
    if !source.property("client.secure").strict_boolean(false)? {
        return Ok(None);
    }
    let mut settings = tls::settings(source, "ssl.", &None)?;
    if settings.trust_store.is_none() {
        settings.trust_store = Some(jvm_trust_store(source)?);
    }
    let context = TlsContext::new(settings);
    context.map(Some).map_err(|error| ConfigError::Invalid(format!("zookeeper.ssl.*: {error:#}")))
}

fn jvm_trust_store(source: &mut ConfigSource) -> Result<StoreFile, ConfigError> {
    // The type is found from the content.
    source.flag("javax.net.ssl.trustStoreType");
    let password = source.flag("javax.net.ssl.trustStorePassword").text().unwrap_or_default();
    let of_system = || SYSTEM_TRUST_STORES.map(PathBuf::from).into_iter().find(|path| path.exists());
    let path = source.flag("javax.net.ssl.trustStore").unless_empty().path()?.or_else(of_system);
    let path = path.ok_or(ConfigError::Missing("zookeeper.ssl.trustStore.location"))?;
    Ok(StoreFile { path, password: StorePassword::Text(password) })
}
