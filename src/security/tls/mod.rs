//! TLS by rustls, from the key stores and settings that a Java server would be given.

mod certificate;
mod expiry;
mod failure;
mod key_exchange;
mod names;
mod own_keys;
mod pkix;
mod private_key;
mod records;
mod revocation;
mod revocation_list;
mod signatures;
mod stores;
mod stream;
mod suites;
mod trust;

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, fs, io};

use anyhow::Context as _;
pub use certificate::TlsSide;
pub use expiry::CertificateExpiry;
pub use failure::explain;
pub use records::Records;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, ClientConnection, CommonState, Connection, ServerConfig, ServerConnection};
pub use stores::{StoreFile, StorePassword};
pub use stream::BlockingStream;
pub use suites::Suites;
pub use trust::ClientAuth;

use self::certificate::Certificate;
use self::own_keys::{OwnKey, OwnKeys, now};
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

#[derive(Clone)]
struct LoadedStores {
    /// The context's settings, with the files that the last reload named.
    settings: Settings,
    /// Of each store and password file at the last attempt to load them. `None` if it was unreadable.
    stamps: Vec<Option<FileStamp>>,
    /// When a certificate that was refused at that attempt becomes valid, in seconds since 1970.
    retry_at: Option<i64>,
    stores: Stores,
    configs: RustlsConfigs,
}

#[derive(Clone)]
struct Stores {
    keys: Option<Arc<OwnKeys>>,
    /// In DER.
    trusted: Vec<Vec<u8>>,
}

/// Changes when the file is written or replaced.
#[derive(Clone, PartialEq)]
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
        let stamps = settings.stamps();
        let stores = settings.read_stores()?;
        let configs = settings.configs(&stores)?;
        let current =
            Mutex::new(LoadedStores { settings: settings.clone(), stamps, retry_at: None, stores, configs });
        Ok(Arc::new(Self { settings, current }))
    }

    /// Reads the stores again, from the files of `configured`, and gives the step that installs them.
    pub fn reread<'a>(&'a self, configured: Option<&Self>) -> anyhow::Result<impl FnOnce() + use<'a>> {
        let mut newer = self.current.lock().expect("a panic ends the process").clone();
        if let Some(Self { settings, .. }) = configured {
            newer.settings.key_store.clone_from(&settings.key_store);
            // Callers must show a certificate until the restart, so somebody must stay trusted.
            newer.settings.trust_store = settings.trust_store.clone().or(newer.settings.trust_store);
        }
        newer.stamps = newer.settings.stamps();
        newer.reload()?;
        Ok(|| *self.current.lock().expect("a panic ends the process") = newer)
    }

    /// What others may refuse about our own certificate, when we take these sides. ZooKeeper starts with
    /// such a certificate, and a peer that has the certificate itself in its trust store takes it.
    pub fn warnings(&self, sides: &[TlsSide]) -> Vec<String> {
        let current = self.current();
        let Some((keys, store)) = current.stores.keys.as_ref().zip(current.settings.key_store.as_ref())
        else {
            return Vec::new();
        };
        keys.faults(sides).iter().map(|fault| format!("in {:?}, {fault}", store.path)).collect()
    }

    /// The certificates that the next handshake may show, and the authorities above them.
    pub fn expiries(&self, port: &str) -> Vec<CertificateExpiry> {
        let stores = self.current().stores.clone();
        let chains = Vec::from_iter(stores.keys.iter().flat_map(|keys| &keys.0).map(OwnKey::certificates));
        expiry::list(port, &chains, &stores.parse_trusted().expect("the stores in use have been parsed"))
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
            let key = if dialled.is_some() { "hostnameVerification" } else { "clientHostnameVerification" };
            let reason = format!(
                "the certificate of {subject:?} does not name {host}; issue it with that name in its \
                 subjectAltName, or turn {key} off"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        Ok(Some(subject))
    }

    fn configs(&self) -> RustlsConfigs {
        self.current().configs.clone()
    }

    fn current(&self) -> MutexGuard<'_, LoadedStores> {
        let mut current = self.current.lock().expect("a panic ends the process");
        if self.settings.reloads {
            let stamps = current.settings.stamps();
            if stamps != current.stamps || current.retry_at.is_some_and(|time| time <= now()) {
                current.stamps = stamps;
                match current.reload() {
                    Ok(()) => tracing::info!("read the changed key and trust stores"),
                    Err(error) => tracing::error!("keeping the earlier certificates: {error:#}"),
                }
            }
        }
        current
    }
}

impl LoadedStores {
    /// Installs both stores or neither. The dates in a store that has not changed are no obstacle.
    fn reload(&mut self) -> anyhow::Result<()> {
        let settings = &self.settings;
        let now = now();
        self.retry_at = None;
        let mut stores = settings.read_stores()?;
        if let (Some(store), Some(keys), Some(old)) =
            (&settings.key_store, &mut stores.keys, &self.stores.keys)
        {
            self.retry_at = keys.next_start(now);
            let current = keys.replacing(old, now);
            *keys = Arc::new(current.with_context(|| format!("cannot use the key store {:?}", store.path))?);
        }
        if let Some(store) = settings.trust_store.as_ref().filter(|_| stores.trusted != self.stores.trusted) {
            let trusted = stores.parse_trusted()?;
            let verdicts = trusted.iter().map(|one| one.check_dates(now).map_err(|fault| one.blame(fault)));
            if let Some(Err(error)) = verdicts.min_by_key(Result::is_err) {
                let starts = trusted.iter().map(|one| one.validity().not_before.timestamp());
                self.retry_at = starts.filter(|&start| start > now).min();
                return Err(
                    error.context(format!("nothing in the trust store {:?} is valid today", store.path))
                );
            }
        }
        self.configs = settings.configs(&stores)?;
        self.stores = stores;
        Ok(())
    }
}

impl Stores {
    fn parse_trusted(&self) -> anyhow::Result<Vec<Certificate<'_>>> {
        self.trusted.iter().map(|der| Certificate::parse(der)).collect()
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

    fn read_stores(&self) -> anyhow::Result<Stores> {
        Ok(Stores {
            trusted: self.trust_store.as_ref().map(StoreFile::trusted).transpose()?.unwrap_or_default(),
            keys: self.key_store.as_ref().map(StoreFile::keys).transpose()?.map(Arc::new),
        })
    }

    fn configs(&self, stores: &Stores) -> anyhow::Result<RustlsConfigs> {
        let (provider, versions) = self.suites.provider()?;
        let revocation =
            self.checks_revocation.then(|| Revocation::new(self.crl_file.clone())).transpose()?;
        let trust = Arc::new(TrustVerifier::new(&stores.parse_trusted()?, revocation, self.client_auth));

        // TLS sessions are never resumed, so every connection is checked against the current trust
        // store, date and revocation lists.
        let client =
            ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions)?;
        let client = client.dangerous().with_custom_certificate_verifier(trust.clone());
        let mut client = match stores.keys.clone() {
            Some(key) => client.with_client_cert_resolver(key),
            None => client.with_no_client_auth(),
        };
        client.resumption = Resumption::disabled();
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let server = stores.keys.clone().map(|key| {
            let mut server = server.with_client_cert_verifier(trust).with_cert_resolver(key);
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Arc::new(server)
        });
        Ok(RustlsConfigs { server, client: Arc::new(client) })
    }
}
