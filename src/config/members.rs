//! The membership, and this server's place in it.

use std::path::Path;

use proto::ServerId;
use proto::membership::{Member, Membership, PeerType};

use super::client_addresses::ClientAddresses;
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
    /// The client addresses that zoo.cfg gives and this server's line does not.
    pub addresses_from_keys: ClientAddresses,
}

pub(super) struct MemberConfig {
    /// `None` for a standalone server.
    pub ensemble: Option<EnsembleConfig>,
    pub client_addresses: ClientAddresses,
    pub standalone_enabled: bool,
    pub reconfig_enabled: bool,
}

impl MemberConfig {
    pub fn read(
        source: &mut ConfigSource,
        zoo_cfg: Option<&Path>,
        data_dir: &Path,
    ) -> Result<Self, ConfigError> {
        let dynamic_file = source.key("dynamicConfigFile").path()?;
        let configured = membership(source, dynamic_file.as_deref())?;
        let standalone_enabled = source.key("standaloneEnabled").boolean(true)?;
        let reconfig_enabled = source.key("reconfigEnabled").boolean(false)?;
        let is_ensemble = is_ensemble(&configured, standalone_enabled)?;
        if let Some(path) = dynamic_file.as_ref().filter(|_| configured.members().len() == 0) {
            refuse_lost_members(path, data_dir)?;
        }
        // A standalone server needs its id only to find its client address.
        let id = match read_id(data_dir) {
            Err(error) if is_ensemble => return Err(error),
            id => id.ok(),
        };
        let own = id.and_then(|id| configured.member(id));
        let mut from_keys = ClientAddresses::read(source)?;
        if from_keys.share_a_port() {
            let problem = "clientPort and secureClientPort are the same port; remove clientPort, or for plain and TLS on one port remove secureClientPort and set client.portUnification=true";
            return Err(ConfigError::Invalid(problem.into()));
        }
        if let Some(own) = own {
            from_keys.check_against(own, source)?;
            from_keys.drop_those_in(own);
        }
        check_peer_type(source, own)?;
        let Some(id) = id.filter(|_| is_ensemble) else {
            multi_address(source, &configured)?;
            let client_addresses = own.map_or_else(|| from_keys.clone(), |own| from_keys.with_line(own));
            return Ok(Self { ensemble: None, client_addresses, standalone_enabled, reconfig_enabled });
        };

        let no_file = || ConfigError::Invalid("an ensemble needs a zoo.cfg; give it with --config".into());
        let files = DynamicFiles::new(zoo_cfg.ok_or_else(no_file)?, data_dir, id);
        let proposed = files.read_proposed(&configured, dynamic_file.is_some())?;
        let membership = files.read_committed(configured, &mut source.warnings)?;
        let Some(own) = membership.member(id) else {
            let reason = format!(
                "it says {id}, but there is no server.{id} among the members; add that line, or correct the id"
            );
            return Err(ConfigError::in_file(&data_dir.join("myid"), reason));
        };
        from_keys.drop_those_in(own);
        let client_addresses = from_keys.with_line(own);
        let voters = membership.voters().count();
        if voters < 3 {
            source.warnings.push(format!("{voters} voting servers cannot outlive the loss of one; 3 can"));
        }
        let ensemble = EnsembleConfig {
            id,
            multi_address_enabled: multi_address(source, &membership)?,
            membership,
            proposed,
            files,
            addresses_from_keys: from_keys,
        };
        Ok(Self { ensemble: Some(ensemble), client_addresses, standalone_enabled, reconfig_enabled })
    }
}

/// ZooKeeper would serve a member's data alone, and take writes that the ensemble never sees.
fn refuse_lost_members(dynamic_file: &Path, data_dir: &Path) -> Result<(), ConfigError> {
    if !data_dir.join("version-2/currentEpoch").exists() {
        return Ok(());
    }
    let reason = "it has no server.N line, but dataDir is a member's; put the lines back, or remove dynamicConfigFile to run standalone";
    Err(ConfigError::in_file(dynamic_file, reason))
}

fn check_peer_type(source: &mut ConfigSource, own: Option<&Member>) -> Result<(), ConfigError> {
    let role = source.key("peerType").parsed("participant or observer", PeerType::parse)?;
    if role.zip(own).is_some_and(|(role, own)| role != own.role) {
        source.warnings.push("ignoring peerType: this server's server.N line overrules it".into());
    }
    Ok(())
}

fn membership(source: &mut ConfigSource, dynamic_file: Option<&Path>) -> Result<Membership, ConfigError> {
    let is_membership = |key: &str| Membership::owns_key(key) || key == "version" && dynamic_file.is_none();
    let all = std::mem::take(&mut source.file).into_iter();
    let (inline, others): (Properties, Properties) = all.partition(|(key, _)| is_membership(key));
    source.file = others;
    match (dynamic_file, inline.keys().next()) {
        (Some(_), Some(key)) => Err(ConfigError::Invalid(format!(
            "{key:?} must be in the dynamicConfigFile, since there is one; move the line there"
        ))),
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
        _ if !membership.is_quorum(|_| true) => {
            "these groups and weights allow no quorum; give some voter a weight above 0"
        }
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
    // A user who may not enter dataDir must not be told that the file is gone.
    if matches!(path.try_exists(), Ok(false)) {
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
