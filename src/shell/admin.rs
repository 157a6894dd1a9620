//! Commands about the session, its watches and the ensemble.

use std::path::Path;

use proto::membership::Membership;
use proto::read::{WatchList, WatcherType};
use proto::write::{Reconfig, Write};
use proto::{ErrorCode, Identity};
use state::tree::path::CONFIG;

use super::failure::{CallError, ShellFailure, ShellResult};
use super::format::print;
use super::nodes::{data_and_stat, print_stat_if_asked};
use super::session::ShellSession;
use super::syntax::CommandLine;
use crate::client::{Credential, ZkRequest};
use crate::config::read_properties;

pub(super) fn add_auth(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let secret = line.operands.get(1).copied().unwrap_or_default();
    session.add_auth(Credential { scheme: line.operands[0].into(), secret: secret.into() })
}

pub(super) fn who_am_i(session: &mut ShellSession, _: &CommandLine<'_>) -> ShellResult {
    let identities = session.call("", &ZkRequest::WhoAmI, |body| body.vector(Identity::decode))?;
    print("Auth scheme: User");
    identities.iter().flatten().for_each(|who| print(format_args!("{}: {}", who.scheme, who.id)));
    Ok(())
}

pub(super) fn sync(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let path = &session.resolve(line.path())?;
    session.call(line.path(), &ZkRequest::Sync { path }, |_| Ok(()))?;
    print("Sync is OK");
    Ok(())
}

pub(super) fn add_watch(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let list = match line.value("m").map(str::to_uppercase).as_deref() {
        None | Some("PERSISTENT_RECURSIVE") => WatchList::Recursive,
        Some("PERSISTENT") => WatchList::Persistent,
        Some(_) => return Err(line.usage().into()),
    };
    let path = session.resolve(line.path())?;
    session.call(
        line.path(),
        &ZkRequest::AddWatch { path: &path, recursive: list == WatchList::Recursive },
        |_| Ok(()),
    )?;
    session.note_watch(list, path);
    Ok(())
}

pub(super) fn remove_watches(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    use WatcherType::{Any, Children, Data, Persistent, PersistentRecursive};
    let kinds = [("c", Children), ("d", Data), ("p", Persistent), ("r", PersistentRecursive)];
    let which = kinds.iter().find(|(option, _)| line.has(option)).map_or(Any, |(_, kind)| *kind);
    let path = &session.resolve(line.path())?;
    match session.call(line.path(), &ZkRequest::RemoveWatches { path, which }, |_| Ok(())) {
        Err(CallError::Refused(ErrorCode::ConnectionLoss, _)) if line.has("l") => {}
        result => result?,
    }
    session.forget_watches(which, line.path());
    Ok(())
}

pub(super) fn config(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let watch = line.has("w");
    let (data, stat) = session.call(CONFIG, &ZkRequest::GetData { path: CONFIG, watch }, data_and_stat)?;
    if watch {
        session.note_watch(WatchList::Data, CONFIG.into());
    }
    let text = String::from_utf8_lossy(data.as_deref().unwrap_or(b"null"));
    if line.has("c") {
        // A standalone server has no members.
        let membership = Membership::parse(&text).ok().filter(|_| !text.is_empty());
        print(membership.map_or(" ".into(), |membership| client_addresses(&membership)));
    } else {
        print(text);
    }
    print_stat_if_asked(line, &stat)
}

fn client_addresses(membership: &Membership) -> String {
    let addresses: Vec<String> =
        membership.members().filter_map(|member| Some(member.client.as_ref()?.to_string())).collect();
    format!("{:x} {}", membership.version.0, addresses.join(","))
}

pub(super) fn reconfig(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let list =
        |option| line.has(option).then(|| line.values(option).collect::<Vec<_>>().join(",").to_lowercase());
    let joining = list("add");
    let leaving = list("remove");
    let new_members = match (list("members"), line.value("file"), joining.is_some() || leaving.is_some()) {
        (None, None, true) => None,
        (Some(members), None, false) => Some(members),
        (None, Some(file), false) => Some(members_in(Path::new(file))?),
        _ => return Err(line.usage().into()),
    };
    let from_version =
        line.value("v").map_or(Ok(-1), |hex| i64::from_str_radix(hex.trim_start_matches("0x"), 16));
    let reconfig = Reconfig {
        joining: joining.map(Into::into),
        leaving: leaving.map(Into::into),
        new_members: new_members.map(Into::into),
        from_version: from_version.map_err(|_| "-v takes the version that `config` shows, in hex")?,
    };
    let request = ZkRequest::Write(Write::Reconfig(reconfig));
    let (data, stat) = session.call(CONFIG, &request, data_and_stat).map_err(explain_reconfig)?;
    print(format_args!(
        "Committed new configuration:\n{}",
        String::from_utf8_lossy(&data.unwrap_or_default())
    ));
    print_stat_if_asked(line, &stat)
}

fn explain_reconfig(error: CallError) -> ShellFailure {
    let advice = match &error {
        CallError::Refused(ErrorCode::NoAuth, _) => {
            "A reconfig needs the super user, or write permission on that znode. On a member's machine, \
             `ringkeeper member add`, `promote` and `remove` need no credential. Or log in here first: \
             addauth digest super:<password>"
        }
        CallError::Refused(ErrorCode::ReconfigDisabled, _) => {
            "Set reconfigEnabled=true in the zoo.cfg of every member, and restart the members one at a time"
        }
        CallError::Refused(ErrorCode::BadVersion, _) => {
            "The members have changed; `config` shows the version for -v"
        }
        CallError::Refused(ErrorCode::BadArguments, _) => {
            "A line has the form server.4=zk4:2888:3888;2181, with addresses of its own. Two voters must stay, \
             or one with standaloneEnabled=false. Groups and weights need -members or -file"
        }
        _ => return error.into(),
    };
    format!("{}\n{advice}", ShellFailure::from(error).message).into()
}

fn members_in(file: &Path) -> ShellResult<String> {
    let properties = read_properties(file).map_err(|error| error.to_string())?;
    let lines = properties.iter().filter(|(key, _)| Membership::owns_key(key));
    Ok(lines.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
}
