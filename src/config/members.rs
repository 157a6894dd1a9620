//! The membership, this server's place in it, and where it listens for clients.

use std::path::Path;

use proto::ServerId;
use proto::membership::{Address, Membership, PeerType};

use super::dynamic::{DynamicFiles, read_dynamic};
use super::error::ConfigError;
use super::file::{Properties, read_text};
use super::source::ConfigSource;

/// The ensemble, and this server's id in it.
#[derive(Clone, Debug)]
pub struct EnsembleConfig {
    pub id: ServerId,
    pub membership: Membership,
    /// A change that was proposed before the last stop, and may or may not have committed.
    pub proposed: Option<Membership>,
    pub files: DynamicFiles,
    pub multi_address_enabled: bool,
}

pub(super) struct MemberConfig {
    /// `None` for a standalone server.
    pub ensemble: Option<EnsembleConfig>,
    pub client_address: Option<Address>,
    pub standalone_enabled: bool,
}

impl MemberConfig {
    pub fn read(
        source: &mut ConfigSource,
        zoo_cfg: Option<&Path>,
        data_dir: &Path,
    ) -> Result<Self, ConfigError> {
        let dynamic_file = source.key("dynamicConfigFile").path()?;
        let membership = membership(source, dynamic_file.as_deref())?;
        let standalone_enabled = source.key("standaloneEnabled").boolean(true)?;
        let is_ensemble = is_ensemble(&membership, standalone_enabled)?;
        let multi_address_enabled = multi_address(source, &membership)?;
        // A standalone server needs its id only to find its client address.
        let id = match read_id(data_dir) {
            Err(error) if is_ensemble => return Err(error),
            id => id.ok(),
        };
        let member = id.and_then(|id| membership.member(id));
        let client_address = client_address(source, member.and_then(|own| own.client.clone()))?;
        let role = source.key("peerType").parsed("participant or observer", PeerType::parse)?;
        if role.zip(member).is_some_and(|(role, own)| role != own.role) {
            source.warnings.push("ignoring peerType: this server's server.N line overrules it".into());
        }
        let mut members = Self { ensemble: None, client_address, standalone_enabled };
        let Some(id) = id.filter(|_| is_ensemble) else {
            return Ok(members);
        };
        if member.is_none() {
            let reason = format!("it says {id}, but there is no server.{id} among the members");
            return Err(ConfigError::in_file(&data_dir.join("myid"), reason));
        }
        let no_file = || ConfigError::Invalid("an ensemble needs a zoo.cfg; give it with --config".into());
        let files = DynamicFiles::new(zoo_cfg.ok_or_else(no_file)?, id);
        let proposed = if dynamic_file.is_some() { files.read_next()? } else { None };
        let voters = membership.voters().count();
        if voters < 3 {
            source.warnings.push(format!("{voters} voting servers cannot outlive the loss of one; 3 can"));
        }
        members.ensemble = Some(EnsembleConfig { id, membership, proposed, files, multi_address_enabled });
        Ok(members)
    }
}

fn membership(source: &mut ConfigSource, dynamic_file: Option<&Path>) -> Result<Membership, ConfigError> {
    let is_membership = |key: &str| Membership::owns_key(key) || key == "version" && dynamic_file.is_none();
    let all = std::mem::take(&mut source.file).into_iter();
    let (inline, others): (Properties, Properties) = all.partition(|(key, _)| is_membership(key));
    source.file = others;
    match (dynamic_file, inline.keys().next()) {
        (Some(_), Some(key)) => {
            Err(ConfigError::Invalid(format!("{key:?} must be in the dynamicConfigFile, since there is one")))
        }
        (Some(path), None) => read_dynamic(path),
        (None, _) => Membership::from_properties(inline.iter().map(|(key, value)| (&**key, &**value)))
            .map_err(|error| ConfigError::Invalid(error.to_string())),
    }
}

fn is_ensemble(membership: &Membership, standalone_enabled: bool) -> Result<bool, ConfigError> {
    let voters = membership.voters().count();
    let problem = match voters {
        0 if !standalone_enabled => "standaloneEnabled=false needs a server.N line for a participant",
        0 | 1 if standalone_enabled && membership.members().len() > voters => {
            "observers need two participants, or one and standaloneEnabled=false"
        }
        0 | 1 if standalone_enabled => return Ok(false),
        _ if !membership.is_quorum(|_| true) => "these groups and weights allow no quorum",
        _ => return Ok(true),
    };
    Err(ConfigError::Invalid(problem.into()))
}

fn multi_address(source: &mut ConfigSource, membership: &Membership) -> Result<bool, ConfigError> {
    let is_enabled = source.property("multiAddress.enabled").boolean(false)?;
    if membership.uses_multi_address() && !is_enabled {
        let problem = "a server.N line has several addresses, which needs multiAddress.enabled=true";
        return Err(ConfigError::Invalid(problem.into()));
    }
    Ok(is_enabled)
}

fn read_id(data_dir: &Path) -> Result<ServerId, ConfigError> {
    let path = data_dir.join("myid");
    if !path.exists() {
        let reason = "it is missing; a member of an ensemble needs it, holding the N of its server.N line";
        return Err(ConfigError::in_file(&path, reason));
    }
    let text = read_text(&path)?;
    let line = text.trim().lines().next().unwrap_or_default().trim();
    let id = line.parse().ok().filter(|&id| id != -1).map(ServerId);
    id.ok_or_else(|| {
        let shown: String = line.chars().take(40).collect();
        ConfigError::in_file(&path, format!("it must hold the N of a server.N line, not {shown:?}"))
    })
}

fn client_address(
    source: &mut ConfigSource,
    in_own_line: Option<Address>,
) -> Result<Option<Address>, ConfigError> {
    let host = source.key("clientPortAddress").text();
    let Some(port) = source.key("clientPort").number::<u16>(0..=65535)? else {
        return match host {
            Some(_) => Err(ConfigError::Invalid("clientPortAddress is set, but clientPort is not".into())),
            None => Ok(in_own_line),
        };
    };
    let address = listen_address("clientPortAddress", host.as_deref(), port)?;
    let Some(own) = in_own_line else {
        return Ok(Some(address));
    };
    let is_wildcard = address.ip().is_some_and(|ip| ip.is_unspecified());
    if own.port != port || !is_wildcard && !is_same_host(&address, &own) {
        return Err(ConfigError::Invalid(format!(
            "clientPort and clientPortAddress say {address}, but this server's server.N line says {own}"
        )));
    }
    Ok(Some(own))
}

pub(super) fn listen_address(key: &str, host: Option<&str>, port: u16) -> Result<Address, ConfigError> {
    let host = match host {
        None => "0.0.0.0",
        // Java takes an empty name for the loopback address.
        Some("") => "127.0.0.1",
        Some(host) => host,
    };
    Address::new(host.trim_start_matches('[').trim_end_matches(']'), port)
        .ok_or_else(|| ConfigError::bad_value(key, host, "a host name or an IP address"))
}

fn is_same_host(a: &Address, b: &Address) -> bool {
    use std::net::ToSocketAddrs;
    let resolved =
        |address: &Address| Vec::from_iter((&*address.host, 0).to_socket_addrs().into_iter().flatten());
    a.host == b.host || {
        let of_b = resolved(b);
        resolved(a).iter().any(|ip| of_b.contains(ip))
    }
}
