//! The keys that govern access, and the refusal to start if an unsupported protection is asked for.

use state::acl::{AclPolicy, DigestAlgorithm};
use state::session::SecretKey;

use super::error::ConfigError;
use super::file::read_bytes;
use super::members::EnsembleConfig;
use super::source::ConfigSource;

const PROVIDER_PACKAGE: &str = "org.apache.zookeeper.server.auth.";
const MIN_SECRET_BYTES: usize = 16;

/// ZooKeeper asks its oracle only when there are two voters.
pub(super) fn refuse_oracle(
    source: &mut ConfigSource,
    ensemble: Option<&EnsembleConfig>,
) -> Result<(), ConfigError> {
    if source.key("oraclePath").text().is_none() {
        return Ok(());
    }
    if ensemble.is_some_and(|ensemble| ensemble.membership.voters().count() == 2) {
        return Err(ConfigError::Unsupported { key: "oraclePath".into(), feature: "a quorum oracle" });
    }
    source.warnings.push("ignoring oraclePath: a quorum is always a majority".into());
    Ok(())
}

pub(super) fn policy(source: &mut ConfigSource, has_tls: bool) -> Result<AclPolicy, ConfigError> {
    let algorithm = source.property("DigestAuthenticationProvider.digestAlg");
    let algorithm = algorithm.parsed(DigestAlgorithm::JAVA_NAMES, DigestAlgorithm::from_java_name)?;
    let algorithm = algorithm.unwrap_or(DigestAlgorithm::Sha1);
    let has_digest = source.property("DigestAuthenticationProvider.enabled").boolean(true)?;
    let mut policy = AclPolicy {
        skip_acl: source.property("skipACL").yes_or_no(false),
        digest: has_digest.then_some(algorithm),
        super_digest: source.property("DigestAuthenticationProvider.superDigest").text(),
        any_sasl_user: source.property("letAnySaslUserDoX").text(),
        x509: has_tls,
        super_subject: source.property("X509AuthenticationProvider.superUser").unless_empty().text(),
        ..AclPolicy::default()
    };
    let names = source.property("ensembleAuthName").list();
    for key in source.properties_under("authProvider.") {
        let class = source.property(&key).text().unwrap_or_default();
        let own_name = class.strip_prefix(PROVIDER_PACKAGE);
        match own_name.and_then(|name| name.strip_suffix("AuthenticationProvider")) {
            Some("Digest") => policy.digest = Some(algorithm),
            Some("Ensemble") => policy.ensemble_names = Some(names.clone()),
            Some("SASL") => policy.sasl = true,
            Some("X509") => policy.x509 = true,
            Some("IP") => {}
            // A plug-in may replace a scheme with a stricter one.
            _ if may_be_a_plug_in(&class) => {
                let allowed = format!(
                    "the Digest, IP, Ensemble, SASL or X509 provider of {PROVIDER_PACKAGE}*; Java plug-ins cannot be loaded, so correct or remove the key"
                );
                return Err(ConfigError::bad_value(&key, &class, allowed));
            }
            _ => source
                .warnings
                .push(format!("ignoring {key:?}, as ZooKeeper does: there is no class {class:?}")),
        }
    }
    if policy.skip_acl {
        source.warnings.push("skipACL=yes: any client may read and change any znode".into());
    }
    Ok(policy)
}

/// False for what cannot be a class's name, and for a misspelling of one of ZooKeeper's own classes.
fn may_be_a_plug_in(class: &str) -> bool {
    let own = ["Digest", "Ensemble", "SASL", "X509", "IP"];
    let is_misspelt = own.iter().any(|name| {
        let short = format!("{name}AuthenticationProvider");
        class.eq_ignore_ascii_case(&short)
            || class.eq_ignore_ascii_case(&format!("{PROVIDER_PACKAGE}{short}"))
    });
    !class.is_empty() && class.chars().all(|c| c.is_alphanumeric() || "._$".contains(c)) && !is_misspelt
}

/// A client must prove an identity in one of these schemes, if there are any.
pub(super) fn required_schemes(
    source: &mut ConfigSource,
    policy: &AclPolicy,
) -> Result<Vec<String>, ConfigError> {
    let key = "enforce.auth.schemes";
    let schemes = source.property(key).list();
    let is_enforced = source.property("enforce.auth.enabled").strict_boolean(false)?;
    if source.property("sessionRequireClientSASLAuth").strict_boolean(false)? {
        return Ok(vec!["sasl".into()]);
    } else if !is_enforced {
        return Ok(Vec::new());
    }
    if schemes.is_empty() || !schemes.iter().all(|scheme| policy.is_registered(scheme)) {
        let allowed = "a list of enabled schemes, such as digest or ip, since enforce.auth.enabled is true";
        return Err(ConfigError::bad_value(key, &schemes.join(","), allowed));
    }
    Ok(schemes)
}

pub(super) fn session_secret(source: &mut ConfigSource) -> Result<Option<SecretKey>, ConfigError> {
    let Some(path) = source.ours("ringkeeper.sessionSecretFile").path()? else {
        return Ok(None);
    };
    let bytes = read_bytes(&path)?;
    // Members must agree on the secret, however each one's editor ended the line.
    let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    if secret.len() < MIN_SECRET_BYTES {
        let reason = format!("ringkeeper.sessionSecretFile must hold {MIN_SECRET_BYTES} bytes or more");
        return Err(ConfigError::in_file(&path, reason));
    }
    Ok(Some(SecretKey::new(secret)))
}
