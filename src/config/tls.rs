//! The keys of TLS: `ssl.*` for clients, and `ssl.quorum.*` for other servers and the admin server.

use std::path::PathBuf;
use std::sync::Arc;

use super::error::ConfigError;
use super::members::MemberConfig;
use super::monitoring::MonitoringConfig;
use super::source::{ConfigEntry, ConfigSource};
use crate::security::tls::{
    CertificateExpiry, ClientAuth, Settings, StoreFile, StorePassword, Suites, TlsContext, TlsListenerConfig,
    TlsSide,
};

const CLIENTS: &str = "ssl.";
const QUORUM: &str = "ssl.quorum.";
const PROMETHEUS: &str = "metricsProvider.ssl.";

#[derive(Clone, Debug, Default)]
pub struct TlsConfig {
    /// Present if there is a secure client port, or a reconfig could open one.
    pub secure: Option<TlsListenerConfig>,
    /// Present if `clientPort` takes TLS as well.
    pub unified: Option<TlsListenerConfig>,
    /// For the quorum and election ports.
    pub from_peers: Option<TlsListenerConfig>,
    /// Present if this server connects to other members with TLS.
    pub to_peers: Option<Arc<TlsContext>>,
    pub admin: Option<TlsListenerConfig>,
    /// For `metricsProvider.httpsPort`.
    pub prometheus: Option<TlsListenerConfig>,
}

/// The TLS of one kind of port.
pub struct PortContext {
    pub port: &'static str,
    /// Of its keys in zoo.cfg.
    pub prefix: &'static str,
    pub context: Arc<TlsContext>,
}

struct AdminHttps {
    allows_plain: bool,
    client_auth: ClientAuth,
}

impl TlsConfig {
    pub fn contexts(&self) -> Vec<PortContext> {
        let all = [
            ("client", CLIENTS, self.secure.as_ref().or(self.unified.as_ref())),
            ("quorum", QUORUM, self.from_peers.as_ref()),
            ("admin", QUORUM, self.admin.as_ref()),
            ("metrics", PROMETHEUS, self.prometheus.as_ref()),
        ];
        let of_port = |(port, prefix, listener): (_, _, Option<&TlsListenerConfig>)| {
            Some(PortContext { port, prefix, context: listener?.context.clone() })
        };
        all.into_iter().filter_map(of_port).collect()
    }

    /// Of the certificates that are in use now.
    pub fn expiries(&self) -> Vec<CertificateExpiry> {
        self.contexts().iter().flat_map(|tls| tls.context.expiries(tls.port)).collect()
    }

    /// What others may refuse about the certificates that are in use now.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for PortContext { port, prefix, context } in self.contexts() {
            let sides =
                if port == "quorum" { &[TlsSide::Server, TlsSide::Client][..] } else { &[TlsSide::Server] };
            for warning in context.warnings(sides) {
                let warning = format!("{prefix}keyStore.location: {warning}");
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        warnings
    }

    pub(super) fn read(
        source: &mut ConfigSource,
        members: &MemberConfig,
        monitoring: &MonitoringConfig,
    ) -> Result<Self, ConfigError> {
        let crl_file = source.ours("ringkeeper.crlFile").path()?;
        let mut tls = Self { prometheus: prometheus(source, monitoring, &crl_file)?, ..Self::default() };
        let is_member = members.ensemble.is_some();

        let has_secure_port = members.client_addresses.secure.is_some();
        let is_unified = unification(source, "client.portUnification", CLIENTS, ConfigSource::property)?;
        let may_gain_port = is_member && members.reconfig_enabled && has_key_store(source, CLIENTS);
        let clients = if has_secure_port || is_unified {
            Some(clients_context(source, &crl_file)?)
        } else if may_gain_port {
            let context = clients_context(source, &crl_file);
            let warning = |error| format!("no reconfig can give this server a secure client port: {error}");
            context.map_err(|error| source.warnings.push(warning(error))).ok()
        } else {
            None
        };
        if let Some(context) = clients {
            let listener = |allows_plain| TlsListenerConfig { context: context.clone(), allows_plain };
            tls.secure = (has_secure_port || may_gain_port).then(|| listener(false));
            tls.unified = is_unified.then(|| listener(true));
        }

        // A standalone server has no port between servers.
        let dials = source.key("sslQuorum").boolean(false)? && is_member;
        let allows_plain = unification(source, "portUnification", QUORUM, ConfigSource::key)? && is_member;
        let admin = admin_https(source, monitoring.admin_address.is_some())?;
        if !dials && !allows_plain && admin.is_none() {
            return Ok(tls);
        }
        let reloads = source.key("sslQuorumReloadCertFiles").boolean(false)?;
        let settings = Settings { reloads, ..settings(source, QUORUM, &crl_file)? };
        if let Some(AdminHttps { allows_plain, client_auth }) = admin {
            let settings = Settings { client_auth, checks_client_name: false, ..settings.clone() };
            tls.admin = Some(TlsListenerConfig { context: context(QUORUM, settings, false)?, allows_plain });
        }
        if dials || allows_plain {
            let context = context(QUORUM, settings, true)?;
            tls.to_peers = dials.then(|| context.clone());
            tls.from_peers = Some(TlsListenerConfig { context, allows_plain });
        }
        Ok(tls)
    }

    pub fn serves_clients(&self) -> bool {
        self.secure.is_some() || self.unified.is_some()
    }
}

fn has_key_store(source: &ConfigSource, prefix: &str) -> bool {
    source.peek_property(&format!("{prefix}keyStore.location")).is_some_and(|path| !path.is_empty())
}

/// A unified port allows plain callers anyway, and without a key store ZooKeeper serves those.
fn unification(
    source: &mut ConfigSource,
    key: &str,
    prefix: &str,
    take: for<'a> fn(&'a mut ConfigSource, &str) -> ConfigEntry<'a>,
) -> Result<bool, ConfigError> {
    let is_on = take(source, key).boolean(false)?;
    if is_on && !has_key_store(source, prefix) {
        source.warnings.push(format!("ignoring {key}: TLS needs {prefix}keyStore.location"));
        return Ok(false);
    }
    Ok(is_on)
}

fn clients_context(
    source: &mut ConfigSource,
    crl_file: &Option<PathBuf>,
) -> Result<Arc<TlsContext>, ConfigError> {
    if source.property("ssl.authProvider").text().is_some_and(|scheme| scheme != "x509") {
        return Err(ConfigError::Unsupported { key: "ssl.authProvider".into(), feature: "a Java plug-in" });
    }
    let reloads = source.property("client.certReload").boolean(false)?;
    let settings = Settings { reloads, ..settings(source, CLIENTS, crl_file)? };
    context(CLIENTS, settings, false)
}

fn prometheus(
    source: &mut ConfigSource,
    monitoring: &MonitoringConfig,
    crl_file: &Option<PathBuf>,
) -> Result<Option<TlsListenerConfig>, ConfigError> {
    let Some(port) = monitoring.prometheus_ports.iter().find(|port| port.has_tls) else { return Ok(None) };
    let mut switch = |name| source.property(&format!("{PROMETHEUS}{name}.client.auth")).strict_boolean(true);
    let client_auth = match (switch("need")?, switch("want")?) {
        (true, _) => ClientAuth::Need,
        (false, true) => ClientAuth::Want,
        (false, false) => ClientAuth::None,
    };
    let mut settings = Settings { client_auth, reloads: true, ..settings(source, PROMETHEUS, crl_file)? };
    if client_auth == ClientAuth::Want && settings.trust_store.is_none() {
        settings.client_auth = ClientAuth::None;
    }
    let context = context(PROMETHEUS, settings, false)?;
    Ok(Some(TlsListenerConfig { context, allows_plain: port.allows_plain }))
}

/// `None` unless the admin server has HTTPS.
fn admin_https(source: &mut ConfigSource, has_admin: bool) -> Result<Option<AdminHttps>, ConfigError> {
    let keys = ["admin.forceHttps", "admin.portUnification", "admin.needClientAuth"];
    let [is_forced, is_unified, needs_certificate] =
        keys.map(|key| source.property(key).strict_boolean(false));
    let is_forced = is_forced?;
    let is_unified = is_unified?;
    let needs_certificate = needs_certificate?;
    if has_admin && needs_certificate && !is_forced && !is_unified {
        return Err(ConfigError::Invalid(
            "admin.needClientAuth does nothing without admin.forceHttps; set that, or remove the key".into(),
        ));
    }
    let client_auth = if needs_certificate { ClientAuth::Need } else { ClientAuth::None };
    Ok((has_admin && (is_forced || is_unified))
        .then_some(AdminHttps { allows_plain: !is_forced, client_auth }))
}

fn context(prefix: &str, settings: Settings, dials: bool) -> Result<Arc<TlsContext>, ConfigError> {
    let problem = if settings.key_store.is_none() {
        format!("TLS is on, but {prefix}keyStore.location is not set")
    } else if settings.trust_store.is_none() && (dials || settings.client_auth != ClientAuth::None) {
        format!(
            "certificates are to be checked, but {prefix}trustStore.location is not set; no authority is trusted by default"
        )
    } else {
        return TlsContext::new(settings)
            .map_err(|error| ConfigError::Invalid(format!("{prefix}*: {error:#}")));
    };
    Err(ConfigError::Invalid(problem))
}

pub(super) fn settings(
    source: &mut ConfigSource,
    prefix: &str,
    crl_file: &Option<PathBuf>,
) -> Result<Settings, ConfigError> {
    let key = |name: &str| format!("{prefix}{name}");
    if source.property(&key("ocsp")).strict_boolean(false)? {
        return Err(ConfigError::Unsupported { key: key("ocsp"), feature: "OCSP" });
    }
    if source.property(&key("context.supplier.class")).text().is_some() {
        return Err(ConfigError::Unsupported {
            key: key("context.supplier.class"),
            feature: "a Java plug-in",
        });
    }
    let client_auth =
        source.property(&key("clientAuth")).parsed("need, want or none", |text| {
            match &*text.to_ascii_lowercase() {
                "need" | "" => Some(ClientAuth::Need),
                "want" => Some(ClientAuth::Want),
                "none" => Some(ClientAuth::None),
                _ => None,
            }
        })?;
    // In fips-mode, its default, ZooKeeper checks no host name between servers. A key that asks for a check
    // is obeyed all the same.
    let checks_by_default = prefix != QUORUM || !source.property("fips-mode").boolean(true)?;
    let parse = |text: &str| text.to_ascii_lowercase().parse().ok();
    let asks_for_names = source.property(&key("hostnameVerification")).parsed("true or false", parse)?;
    let checks_server_name = asks_for_names.unwrap_or(checks_by_default);
    let mut switch = |name, default| source.property(&key(name)).strict_boolean(default);
    Ok(Settings {
        checks_server_name,
        checks_client_name: switch("clientHostnameVerification", prefix == QUORUM && checks_server_name)?
            && asks_for_names != Some(false),
        allows_reverse_lookup: switch("allowReverseDnsLookup", prefix == QUORUM)?,
        checks_revocation: switch("crl", false)? || crl_file.is_some(),
        crl_file: crl_file.clone(),
        key_store: store(source, &key("keyStore"))?,
        trust_store: store(source, &key("trustStore"))?,
        suites: suites(source, prefix),
        client_auth: client_auth.unwrap_or_default(),
        reloads: false,
    })
}

fn suites(source: &mut ConfigSource, prefix: &str) -> Suites {
    let mut list = |name: &str| source.property(&format!("{prefix}{name}")).list();
    let one = list("protocol");
    let enabled = list("enabledProtocols");
    let ciphers = list("ciphersuites");
    let suites = Suites { protocols: if enabled.is_empty() { one } else { enabled }, ciphers };
    if let names @ [_, ..] = &suites.unsupported()[..] {
        source
            .warnings
            .push(format!("{prefix}*: these protocols and cipher suites are not offered: {names:?}"));
    }
    suites
}

fn store(source: &mut ConfigSource, prefix: &str) -> Result<Option<StoreFile>, ConfigError> {
    let key = |name: &str| format!("{prefix}.{name}");
    let is_read =
        |kind: &str| ["", "JKS", "PKCS12", "PEM"].contains(&&*kind.to_ascii_uppercase()).then_some(());
    source.property(&key("type")).parsed("JKS, PKCS12 or PEM", is_read)?;
    let text = StorePassword::Text(source.property(&key("password")).text().unwrap_or_default());
    let password =
        source.property(&key("passwordPath")).unless_empty().path()?.map_or(text, StorePassword::InFile);
    Ok(source.property(&key("location")).unless_empty().path()?.map(|path| StoreFile { path, password }))
}
