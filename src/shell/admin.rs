//! Commands about the session, its watches and the ensemble.

use std::path::Path;

use proto::membership::Membership;
use proto::read::{WatchList, WatcherType};
use proto::write::{Reconfig, Write};
use proto::{ErrorCode, Identity};
use state::tree::path::CONFIG;

use super::failure::{CallError, Outcome};
use super::format::say;
use super::link::Link;
use super::nodes::{data_and_stat, say_stat_if_asked};
use super::syntax::Line;
use crate::client::{Credential, Request};
use crate::config::read_properties;

pub(super) fn add_auth(link: &mut Link, line: &Line<'_>) -> Outcome {
    let secret = line.operands.get(1).copied().unwrap_or_default();
    link.add_auth(Credential { scheme: line.operands[0].into(), secret: secret.into() })
}

pub(super) fn who_am_i(link: &mut Link, _: &Line<'_>) -> Outcome {
    let identities = link.call("", &Request::WhoAmI, |body| body.vector(Identity::decode))?;
    say("Auth scheme: User");
    identities.iter().flatten().for_each(|who| say(format_args!("{}: {}", who.scheme, who.id)));
    Ok(())
}

pub(super) fn sync(link: &mut Link, line: &Line<'_>) -> Outcome {
    let path = &link.resolve(line.path())?;
    link.call(line.path(), &Request::Sync { path }, |_| Ok(()))?;
    say("Sync is OK");
    Ok(())
}

pub(super) fn add_watch(link: &mut Link, line: &Line<'_>) -> Outcome {
    let list = match line.value("m").map(str::to_uppercase).as_deref() {
        None | Some("PERSISTENT_RECURSIVE") => WatchList::Recursive,
        Some("PERSISTENT") => WatchList::Persistent,
        Some(_) => return Err(line.usage().into()),
    };
    let path = link.resolve(line.path())?;
    link.call(
        line.path(),
        &Request::AddWatch { path: &path, recursive: list == WatchList::Recursive },
        |_| Ok(()),
    )?;
    link.note_watch(list, path);
    Ok(())
}

pub(super) fn remove_watches(link: &mut Link, line: &Line<'_>) -> Outcome {
    use WatcherType::{Any, Children, Data, Persistent, PersistentRecursive};
    let kinds = [("c", Children), ("d", Data), ("p", Persistent), ("r", PersistentRecursive)];
    let which = kinds.iter().find(|(option, _)| line.has(option)).map_or(Any, |(_, kind)| *kind);
    let path = &link.resolve(line.path())?;
    match link.call(line.path(), &Request::RemoveWatches { path, which }, |_| Ok(())) {
        Err(CallError::Refused(ErrorCode::ConnectionLoss, _)) if line.has("l") => {}
        result => result?,
    }
    link.forget_watches(which, line.path());
    Ok(())
}

pub(super) fn config(link: &mut Link, line: &Line<'_>) -> Outcome {
    let watch = line.has("w");
    let (data, stat) = link.call(CONFIG, &Request::GetData { path: CONFIG, watch }, data_and_stat)?;
    if watch {
        link.note_watch(WatchList::Data, CONFIG.into());
    }
    let text = String::from_utf8_lossy(data.as_deref().unwrap_or(b"null"));
    if line.has("c") {
        // A standalone server has no members.
        let membership = Membership::parse(&text).ok().filter(|_| !text.is_empty());
        say(membership.map_or(" ".into(), |membership| client_addresses(&membership)));
    } else {
        say(text);
    }
    say_stat_if_asked(line, &stat)
}

fn client_addresses(membership: &Membership) -> String {
    let addresses: Vec<String> =
        membership.members().filter_map(|member| Some(member.client.as_ref()?.to_string())).collect();
    format!("{:x} {}", membership.version.0, addresses.join(","))
}

pub(super) fn reconfig(link: &mut Link, line: &Line<'_>) -> Outcome {
    let list =
        |option| line.has(option).then(|| line.values(option).collect::<Vec<_>>().join(",").to_lowercase());
    let (joining, leaving) = (list("add"), list("remove"));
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
    let (data, stat) = link.call("", &Request::Write(Write::Reconfig(reconfig)), data_and_stat)?;
    say(format_args!("Committed new configuration:\n{}", String::from_utf8_lossy(&data.unwrap_or_default())));
    say_stat_if_asked(line, &stat)
}

fn members_in(file: &Path) -> Outcome<String> {
    let properties = read_properties(file).map_err(|error| error.to_string())?;
    let lines = properties.iter().filter(|(key, _)| Membership::owns_key(key));
    Ok(lines.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
}
