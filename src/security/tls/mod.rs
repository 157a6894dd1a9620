//! TLS by rustls, from the key stores and settings that a Java server would be given.

mod legacy_cert;
mod names;
mod records;
mod revocation;
mod stores;
mod stream;
mod suites;
mod trust;

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fmt, fs, io};

use anyhow::Context as _;
pub use records::Records;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, CommonState, Connection, ServerConfig, ServerConnection};
pub use stores::{StoreFile, StorePassword};
pub use stream::BlockingStream;
pub use suites::Suites;
pub use trust::ClientAuth;

use self::revocation::Revocation;
use self::trust::TrustVerifier;

/// Every TLS connection begins with this byte, and none of our plain protocols does.
pub const FIRST_BYTE: u8 = 0x16;

#[derive(Clone, Default)]
pub struct Settings {
    /// Without one, connections can only be dialled.
    pub key_store: Option<StoreFile>,
    /// Without one, nobody is trusted.
    pub trust_store: Option<StoreFile>,
    pub suites: Suites,
    pub client_auth: ClientAuth,
    pub checks_server_name: bool,
    pub checks_client_name: bool,
    pub allows_reverse_lookup: bool,
    pub checks_revocation: bool,
    /// Revocation lists that come before those which certificates point to.
    pub crl_file: Option<PathBuf>,
    /// Whether stores that have changed are read again before a handshake.
    pub reloads: bool,
}

/// How a listener uses TLS.
#[derive(Clone, Debug)]
pub struct TlsListenerConfig {
    pub context: Arc<TlsContext>,
    /// Port unification: the first byte says whether the caller speaks TLS.
    pub allows_plain: bool,
}

/// Starts handshakes and verifies their certificates. This may wait for a disk, a name server or a
/// revocation list, so it must not run on a shard or the sequencer.
pub struct TlsContext {
    settings: Settings,
    current: Mutex<LoadedStores>,
}

struct LoadedStores {
    /// Of each store and password file at the last attempt to load them. `None` if it was unreadable.
    stamps: Vec<Option<FileStamp>>,
    configs: RustlsConfigs,
}

/// Changes when the file is written or replaced.
#[derive(PartialEq)]
struct FileStamp {
    inode: u64,
    len: u64,
    ctime: i64,
    ctime_nsec: i64,
}

#[derive(Clone)]
struct RustlsConfigs {
    server: Option<Arc<ServerConfig>>,
    client: Arc<ClientConfig>,
}

impl TlsContext {
    pub fn new(settings: Settings) -> anyhow::Result<Arc<Self>> {
        let current = Mutex::new(LoadedStores { stamps: settings.stamps(), configs: settings.load()? });
        Ok(Arc::new(Self { settings, current }))
    }

    pub fn accept(&self) -> io::Result<Connection> {
        Ok(ServerConnection::new(self.server_config()?).map_err(io::Error::other)?.into())
    }

    /// Call this for each handshake, since the stores may have been reloaded.
    pub fn server_config(&self) -> io::Result<Arc<ServerConfig>> {
        self.configs().server.ok_or_else(|| io::Error::other("there is no key store"))
    }

    fn dial(&self, host: &str, ip: IpAddr) -> io::Result<Connection> {
        // This name is only announced. `identify` checks it.
        let name = ServerName::try_from(host.to_owned()).unwrap_or(ip.into());
        Ok(ClientConnection::new(self.configs().client, name).map_err(io::Error::other)?.into())
    }

    /// Must follow each handshake, before any data: checks the host name, and returns the subject of
    /// the other side's certificate if it showed one. `dialled` is the host that we called.
    pub fn identify(
        &self,
        tls: &CommonState,
        ip: IpAddr,
        dialled: Option<&str>,
    ) -> io::Result<Option<String>> {
        let Some([der, ..]) = tls.peer_certificates() else { return Ok(None) };
        let settings = &self.settings;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(io::Error::other)?;
        let subject = names::rfc2253(certificate.subject());
        let is_checked =
            if dialled.is_some() { settings.checks_server_name } else { settings.checks_client_name };
        if is_checked && !names::is_for_host(&certificate, ip, dialled, settings.allows_reverse_lookup) {
            let host = dialled.map_or(ip.to_string(), |host| host.escape_debug().to_string());
            let reason =
                format!("the certificate of {subject:?} does not name {host} (see hostnameVerification)");
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        Ok(Some(subject))
    }

    fn configs(&self) -> RustlsConfigs {
        let LoadedStores { stamps, configs } = &mut *self.current.lock().expect("a panic ends the process");
        if let Some(changed) =
            self.settings.reloads.then(|| self.settings.stamps()).filter(|now| now != stamps)
        {
            *stamps = changed;
            match self.settings.load() {
                Ok(new) => {
                    *configs = new;
                    tracing::info!("read the changed key and trust stores");
                }
                Err(error) => tracing::error!("keeping the earlier certificates: {error:#}"),
            }
        }
        configs.clone()
    }
}

impl fmt::Debug for TlsContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsContext").finish_non_exhaustive()
    }
}

impl Settings {
    fn stamps(&self) -> Vec<Option<FileStamp>> {
        let files = self.key_store.iter().chain(&self.trust_store).flat_map(StoreFile::files);
        let stamp = |file: fs::Metadata| FileStamp {
            inode: file.ino(),
            len: file.len(),
            ctime: file.ctime(),
            ctime_nsec: file.ctime_nsec(),
        };
        files.map(|path| fs::metadata(path).ok().map(stamp)).collect()
    }

    fn load(&self) -> anyhow::Result<RustlsConfigs> {
        let (provider, versions) = self.suites.provider()?;
        let trusted = self.trust_store.as_ref().map(StoreFile::trusted).transpose()?.unwrap_or_default();
        let revocation =
            self.checks_revocation.then(|| Revocation::new(self.crl_file.clone())).transpose()?;
        let trust = TrustVerifier::new(
            trusted,
            revocation,
            self.client_auth,
            provider.signature_verification_algorithms,
        );
        let trust = Arc::new(trust.context("cannot use the trust store")?);
        let key = self.key_store.as_ref().map(|store| store.key(&provider)).transpose()?;
        let key = key.map(|key| Arc::new(SingleCertAndKey::from(key)));

        // TLS sessions are never resumed, so every connection is checked against the current trust
        // store, date and revocation lists.
        let client =
            ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let client = client.dangerous().with_custom_certificate_verifier(trust.clone());
        let mut client = match key.clone() {
            Some(key) => client.with_client_cert_resolver(key),
            None => client.with_no_client_auth(),
        };
        client.resumption = Resumption::disabled();
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let server = key.map(|key| {
            let mut server = server.with_client_cert_verifier(trust).with_cert_resolver(key);
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Arc::new(server)
        });
        Ok(RustlsConfigs { server, client: Arc::new(client) })
    }
}
