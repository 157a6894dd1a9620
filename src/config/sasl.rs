//! The JAAS file, and the keys that govern SASL.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::{Uid, User};

use super::error::ConfigError;
use super::file;
use super::file::Properties;
use super::members::EnsembleConfig;
use super::source::{ConfigSource, is_flag_name};
use crate::security::sasl;
use crate::security::sasl::{
    DigestService, Jaas, JaasSection, LoginModule, NameRules, Naming, QuorumAuth, SaslAcceptor, SaslError,
    SaslInitiator, SaslServer,
};

pub(super) const JAAS_FLAG: &str = "java.security.auth.login.config";

#[derive(Clone)]
pub struct SaslConfig {
    pub clients: Option<Arc<SaslServer>>,
    pub peers: Option<Arc<QuorumAuth>>,
    kerberos_logins: BTreeMap<String, LoginModule>,
}

pub(super) struct JaasFile {
    pub path: PathBuf,
    pub jaas: Jaas,
    /// The properties that the file refers to with `${…}`.
    used: Vec<String>,
}

impl SaslConfig {
    pub(super) fn read(
        source: &mut ConfigSource,
        file: Option<&JaasFile>,
        ensemble: Option<&EnsembleConfig>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            clients: clients(source, file)?.map(Arc::new),
            peers: peers(source, file, ensemble)?.map(Arc::new),
            kerberos_logins: file.map(|file| file.jaas.kerberos_logins()).unwrap_or_default(),
        })
    }

    pub fn take_passwords_of(&self, newer: &Self) {
        self.clients
            .iter()
            .zip(&newer.clients)
            .for_each(|(own, newer)| own.acceptor.take_passwords_of(&newer.acceptor));
        self.peers.iter().zip(&newer.peers).for_each(|(own, newer)| own.take_passwords_of(newer));
    }

    pub fn differs_beyond_passwords(&self, other: &Self) -> bool {
        self.clients.is_some() != other.clients.is_some() || self.kerberos_logins != other.kerberos_logins
    }

    pub(super) fn check_required(&self, schemes: &[String]) -> Result<(), ConfigError> {
        if self.clients.is_none() && schemes == ["sasl"] {
            let reason =
                format!("clients must use SASL, but -D{JAAS_FLAG} names no file with a Server section");
            return Err(ConfigError::Invalid(reason));
        }
        Ok(())
    }
}

impl JaasFile {
    /// Call this before other keys are taken, since the file may refer to any flag.
    pub fn open(source: &mut ConfigSource) -> Result<Option<Self>, ConfigError> {
        let krb5_conf = source.flag("java.security.krb5.conf").path()?;
        let Some(path) = source.flag(JAAS_FLAG).text() else { return Ok(None) };
        // A second = tells Java to read no other file, and a URL may stand for the path.
        let path = path.strip_prefix('=').unwrap_or(&path);
        let path = path.strip_prefix("file:").unwrap_or(path);
        let path = sasl::expand_properties(path, |name| property(source, name));
        let path =
            PathBuf::from(path.map_err(|cause| ConfigError::Invalid(format!("-D{JAAS_FLAG}: {cause}")))?);
        if path.as_os_str().is_empty() {
            return Err(ConfigError::bad_value(JAAS_FLAG, "", "a path; give one, or remove the flag"));
        }
        let mut used = Vec::new();
        let jaas = Jaas::parse(&file::read_text(&path)?, |name| {
            used.push(name.to_owned());
            property(source, name)
        });
        let jaas = jaas.map_err(|error| ConfigError::in_file(&path, error))?;
        for name in used.iter().filter(|name| !is_flag_name(name)) {
            source.flags.remove(name);
        }
        if let Some(conf) = krb5_conf.filter(|_| jaas.has_kerberos()) {
            sasl::use_krb5_conf(&conf).map_err(|error| ConfigError::in_file(&conf, error))?;
        }
        Ok(Some(Self { path, jaas, used }))
    }

    /// A flag or key that the JAAS file refers to may be a password, whatever its name.
    pub fn hide_used_properties(&self, keys: &mut Properties, properties: &mut Properties) {
        for name in &self.used {
            properties.remove(name);
            name.strip_prefix("zookeeper.").and_then(|key| keys.remove(key));
        }
    }

    /// Builds a login from the section `name`, which must exist.
    pub fn login<T>(
        &self,
        name: &str,
        make: impl FnOnce(&JaasSection) -> Result<T, SaslError>,
    ) -> Result<T, ConfigError> {
        let failure = |reason| ConfigError::in_file(&self.path, reason);
        let section =
            self.jaas.section(name).ok_or_else(|| failure(format!("it has no section {name:?}")))?;
        make(section).map_err(|error| failure(format!("section {name:?}: {error}")))
    }
}

/// What Java would have for a system property.
fn property(source: &ConfigSource, name: &str) -> Option<String> {
    let in_file = name.strip_prefix("zookeeper.").and_then(|key| source.file.get(key));
    in_file.or(source.flags.get(name)).or(source.properties.get(name)).cloned().or_else(|| jvm_property(name))
}

/// The system properties that a JVM sets by itself.
pub fn jvm_property(name: &str) -> Option<String> {
    // Java asks the user database, and only then the environment.
    let user = || User::from_uid(Uid::current()).ok().flatten();
    let text = |path: PathBuf| path.into_os_string().into_string().ok();
    Some(match name {
        "user.home" => text(user().map(|user| user.dir).or_else(std::env::home_dir)?)?,
        "user.dir" => text(std::env::current_dir().ok()?)?,
        "user.name" => user().map_or("?".into(), |user| user.name),
        "java.home" => std::env::var("JAVA_HOME").ok()?,
        "java.io.tmpdir" => "/tmp".into(),
        "file.separator" => "/".into(),
        "path.separator" => ":".into(),
        "line.separator" => "\n".into(),
        "file.encoding" => "UTF-8".into(),
        "os.name" => "Linux".into(),
        "os.arch" => std::env::consts::ARCH.replace("x86_64", "amd64"),
        "os.version" => rustix::system::uname().release().to_string_lossy().into_owned(),
        _ => return None,
    })
}

pub(super) fn needs_jaas(key: &str) -> ConfigError {
    ConfigError::Invalid(format!("{key} needs a JAAS file; give it as -D{JAAS_FLAG}=…"))
}

fn clients(source: &mut ConfigSource, file: Option<&JaasFile>) -> Result<Option<SaslServer>, ConfigError> {
    let chosen = source.property("sasl.serverconfig").text();
    let file = match (file, &chosen) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(needs_jaas("sasl.serverconfig")),
        (Some(file), None) if file.jaas.section("Server").is_none() => {
            source.warnings.push(format!("clients cannot use SASL: {:?} has no section Server", file.path));
            return Ok(None);
        }
        (Some(file), _) => file,
    };
    let super_password = source.property("SASLAuthenticationProvider.superPassword").text();
    let section = chosen.as_deref().unwrap_or("Server");
    let acceptor =
        file.login(section, |section| SaslAcceptor::new(section, DigestService::CLIENTS, super_password))?;
    let mut super_keys = source.properties_under("superUser.");
    super_keys.push("superUser".into());
    Ok(Some(SaslServer {
        naming: naming(source, &acceptor)?,
        super_users: super_keys.iter().filter_map(|key| source.property(key).text()).collect(),
        keeps_failed: source.property("allowSaslFailedClients").boolean(false)?,
        acceptor,
    }))
}

fn peers(
    source: &mut ConfigSource,
    file: Option<&JaasFile>,
    ensemble: Option<&EnsembleConfig>,
) -> Result<Option<QuorumAuth>, ConfigError> {
    // Operators enable these keys in this order, with a rolling restart for each.
    let keys = ["quorum.auth.enableSasl", "quorum.auth.learnerRequireSasl", "quorum.auth.serverRequireSasl"];
    let [is_on, dials, is_required] = keys.map(|key| source.key(key).boolean(false));
    let switches @ [is_on, dials, is_required] = [is_on?, dials?, is_required?];
    if let Some(at) = switches.windows(2).position(|pair| pair == [false, true]) {
        return Err(ConfigError::Invalid(format!("{} is true, so {} must be too", keys[at + 1], keys[at])));
    }
    let Some(ensemble) = ensemble.filter(|_| is_on) else { return Ok(None) };
    let file = file.ok_or_else(|| needs_jaas(keys[0]))?;
    let mut text = |key, default: &str| source.key(key).text().unwrap_or_else(|| default.into());
    let server = text("quorum.auth.server.saslLoginContext", "QuorumServer");
    let learner = text("quorum.auth.learner.saslLoginContext", "QuorumLearner");
    let principal = text("quorum.auth.kerberos.servicePrincipal", "zkquorum/localhost");
    let acceptor = file.login(&server, |section| SaslAcceptor::new(section, DigestService::QUORUM, None))?;
    // The key changes which principals are members, and which principal a member is expected to have.
    let key = "kerberos.canonicalizeHostNames";
    if acceptor.is_kerberos() && source.property(key).boolean(false)? {
        return Err(ConfigError::Invalid(format!(
            "{key} is not supported; put each member's canonical name in its server.N line, and remove the key"
        )));
    }
    let initiator =
        dials.then(|| file.login(&learner, |section| SaslInitiator::new(section, Some(principal))));
    let quorum = QuorumAuth::new(acceptor, is_required, initiator.transpose()?);
    quorum.admit(&ensemble.membership);
    Ok(Some(quorum))
}

fn naming(source: &mut ConfigSource, acceptor: &SaslAcceptor) -> Result<Naming, ConfigError> {
    let key = "security.auth_to_local";
    let rules = source.property(key).text().map(|rules| NameRules::parse(&rules)).transpose();
    // ZooKeeper takes only a lower-case `true`, and identities must not change in a swap.
    let mut is_true = |key: &str| match source.property(key).text().as_deref() {
        Some("true") => true,
        None | Some("false") => false,
        Some(value) => {
            source
                .warnings
                .push(format!("{key}={value:?} is not true; taking it as false, as ZooKeeper does"));
            false
        }
    };
    Ok(Naming {
        rules: rules.map_err(|cause| ConfigError::Invalid(format!("{key}: {cause}")))?.unwrap_or_default(),
        remove_host: is_true("kerberos.removeHostFromPrincipal"),
        remove_realm: is_true("kerberos.removeRealmFromPrincipal"),
        default_realm: source.flag("java.security.krb5.realm").text().or_else(|| acceptor.default_realm()),
    })
}
