//! zoo.cfg and `-D` flags, read into typed settings as ZooKeeper reads them.

mod client_addresses;
mod clients;
mod cores;
mod disk;
mod dynamic;
mod error;
mod file;
mod ignored;
pub mod locate;
mod members;
mod monitoring;
mod replication;
mod sasl;
mod security;
mod source;
#[cfg(test)]
mod tests;
mod tls;
mod zk_client;

use std::path::Path;
use std::time::Duration;

pub use client_addresses::{
    ClientAddresses, LINEARIZABLE_LISTENER, LINEARIZABLE_PORT_KEY, PLAIN_LISTENER, SECURE_LISTENER,
};
pub use cores::{CoreConfig, IoDriver, parse_list as parse_core_list};
pub use error::ConfigError;
pub use file::{read_properties, read_text};
pub use members::EnsembleConfig;
pub use monitoring::{HttpSettings, LogConfig, MonitoringConfig};
use proto::ServerId;
use proto::membership::Address;
pub use replication::ReplicationConfig;
pub use sasl::{SaslConfig, jvm_property};
use state::acl::AclPolicy;
use state::session::SecretKey;
pub use tls::TlsConfig;
pub use zk_client::{PrincipalHost, ZkClientConfig};

use self::file::Properties;
use self::members::MemberConfig;
use self::source::open;

pub struct Config {
    has_file: bool,
    /// `None` for a standalone server.
    pub ensemble: Option<EnsembleConfig>,
    /// A member of an ensemble need not serve clients.
    pub client_addresses: ClientAddresses,
    pub linearizable_address: Option<Address>,
    pub tls: TlsConfig,
    pub listen_backlog: Option<i32>,
    pub clients: shard::Settings,
    /// The longest record that ZooKeeper would read with the same flags.
    pub txn_limit: usize,
    pub policy: AclPolicy,
    pub session_secret: Option<SecretKey>,
    pub sasl: SaslConfig,
    pub replication: ReplicationConfig,
    pub storage: storage::Settings,
    pub purge_interval: Option<Duration>,
    /// The four-letter words that are answered. `*` stands for all.
    pub whitelist: Vec<String>,
    pub monitoring: MonitoringConfig,
    /// The keys of zoo.cfg, and the properties in force, without their secrets.
    pub shown_keys: Properties,
    pub shown_properties: Properties,
    /// The keys of zoo.cfg with their secrets, only for telling what a reload changes.
    pub file_keys: Properties,
    /// The keys of zoo.cfg that have no effect, or that a flag overrules.
    pub ignored_keys: Vec<String>,
    pub cores: CoreConfig,
    pub spin: Duration,
    pub balances_shards: bool,
    pub io_driver: Option<IoDriver>,
    /// Without this, the budget of the clients' buffers follows the memory that the process may use.
    pub client_buffer_bytes: Option<usize>,
    /// What the operator should be told once logging has started.
    pub warnings: Vec<String>,
}

impl Config {
    /// `flags` are what follows each `-D`.
    pub fn load(zoo_cfg: Option<&Path>, flags: &[String]) -> Result<Self, ConfigError> {
        let mut source = open(zoo_cfg, flags)?;
        let shown_keys = monitoring::redacted(&source.file);
        let file_keys = source.file.clone();
        let jaas = sasl::JaasFile::open(&mut source)?;
        let data_dir = source.key("dataDir").path()?;
        let data_dir = data_dir.ok_or(ConfigError::Missing("dataDir"))?;
        let members = MemberConfig::read(&mut source, zoo_cfg, &data_dir)?;
        security::refuse_oracle(&mut source, members.ensemble.as_ref())?;
        let replication = ReplicationConfig::read(&mut source, &members)?;
        let sasl = SaslConfig::read(&mut source, jaas.as_ref(), members.ensemble.as_ref())?;
        let monitoring = MonitoringConfig::read(&mut source, zoo_cfg.is_some())?;
        let tls = TlsConfig::read(&mut source, &members, &monitoring)?;
        if members.ensemble.is_none() && members.client_addresses == ClientAddresses::default() {
            return Err(ConfigError::Missing("clientPort"));
        }
        let policy = security::policy(&mut source, tls.serves_clients())?;
        let mut whitelist = source.property("4lw.commands.whitelist").list();
        whitelist.push("srvr".into());
        whitelist.extend(replication.read_only_mode.then(|| "isro".into()));
        let backlog = source.key("clientPortListenBacklog").limit(-1)?;
        let clients = clients::settings(
            &mut source,
            replication.tick.0,
            &policy,
            &whitelist,
            members.ensemble.is_some(),
        )?;
        sasl.check_required(&clients.required_auth_schemes)?;
        let mut config = Self {
            has_file: zoo_cfg.is_some(),
            listen_backlog: backlog,
            txn_limit: clients.txn_limit,
            clients,
            session_secret: security::session_secret(&mut source)?,
            storage: disk::settings(&mut source, data_dir, members.ensemble.is_some())?,
            purge_interval: disk::purge_interval(&mut source)?,
            cores: CoreConfig::read(&mut source)?,
            spin: cores::spin(&mut source)?,
            balances_shards: source.ours("ringkeeper.balanceShards").boolean(true)?,
            io_driver: cores::io_driver(&mut source)?,
            client_buffer_bytes: source.ours("ringkeeper.clientBufferBytes").number(1 << 20..=1 << 40)?,
            linearizable_address: members.client_addresses.read_linearizable(&mut source)?,
            ensemble: members.ensemble,
            client_addresses: members.client_addresses,
            tls,
            policy,
            sasl,
            replication,
            whitelist,
            monitoring,
            file_keys,
            shown_keys,
            shown_properties: monitoring::redacted(&source.properties),
            ignored_keys: source.file.keys().chain(&source.overruled).cloned().collect(),
            warnings: ignored::finish(source),
        };
        jaas.inspect(|jaas| jaas.hide_used_properties(&mut config.shown_keys, &mut config.shown_properties));
        Ok(config)
    }

    /// As in ZooKeeper, only a standalone server with a zoo.cfg fails if its admin port is taken.
    pub fn needs_admin_port(&self) -> bool {
        self.has_file && self.ensemble.is_none()
    }

    /// 0 on a standalone server.
    pub fn id(&self) -> ServerId {
        self.ensemble.as_ref().map_or(ServerId(0), |ensemble| ensemble.id)
    }
}
