//! Commands that read and write znodes.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use proto::read::WatchList;
use proto::write::{ANY_VERSION, Create, MultiHeader, Write};
use proto::{Acl, DecodeError, ErrorCode, Identity, OpCode, Perms, Reader, Stat};
use state::tree::{TTL_MAX_MS, path};

use super::failure::{CallError, ShellFailure, ShellResult, keeper_error, unless};
use super::format::{hex_dump, print, print_error, print_list, print_stat};
use super::session::ShellSession;
use super::syntax::CommandLine;
use crate::client::ZkRequest;
use crate::terminal::{progress, text};

/// Well below any server's limit on a request.
const MAX_BATCH_BYTES: usize = 256 << 10;

type CallResult<T> = Result<T, CallError>;

fn names(body: &mut Reader<'_>) -> Result<Vec<String>, DecodeError> {
    let mut names = body.vector(|body| Ok(body.text()?.into_owned()))?.unwrap_or_default();
    names.sort_unstable();
    Ok(names)
}

pub(super) fn data_and_stat(body: &mut Reader<'_>) -> Result<(Option<Vec<u8>>, Stat), DecodeError> {
    Ok((body.buffer()?.map(<[u8]>::to_vec), Stat::decode(body)?))
}

pub(super) fn child_of(parent: &str, name: &str) -> String {
    format!("{}/{name}", path::stored(parent))
}

impl ShellSession {
    pub fn get(&mut self, path: &str, watch: bool) -> CallResult<(Option<Vec<u8>>, Stat)> {
        let full = self.resolve(path)?;
        let found = self.call(path, &ZkRequest::GetData { path: &full, watch }, data_and_stat)?;
        if watch {
            self.note_watch(WatchList::Data, full);
        }
        Ok(found)
    }

    pub fn exists(&mut self, path: &str, watch: bool) -> CallResult<Option<Stat>> {
        let full = self.resolve(path)?;
        let stat = unless(
            ErrorCode::NoNode,
            self.call(path, &ZkRequest::Exists { path: &full, watch }, Stat::decode),
        )?;
        if watch {
            self.note_watch(if stat.is_some() { WatchList::Data } else { WatchList::Exists }, full);
        }
        Ok(stat)
    }

    /// In order.
    pub fn children(&mut self, path: &str, watch: bool) -> CallResult<(Vec<String>, Stat)> {
        let full = self.resolve(path)?;
        let request = ZkRequest::GetChildren { path: &full, watch };
        let found = self.call(path, &request, |body| Ok((names(body)?, Stat::decode(body)?)))?;
        if watch {
            self.note_watch(WatchList::Child, full);
        }
        Ok(found)
    }

    pub fn set(&mut self, path: &str, data: &[u8], version: i32) -> CallResult<Stat> {
        let write = Write::SetData { path: self.resolve(path)?.into(), data: Some(data), version };
        self.call(path, &ZkRequest::Write(write), Stat::decode)
    }

    pub fn delete(&mut self, path: &str, version: i32) -> CallResult<()> {
        self.call(
            path,
            &ZkRequest::Write(Write::Delete { path: self.resolve(path)?.into(), version }),
            |_| Ok(()),
        )
    }

    /// Gives the path that was made.
    pub fn create(&mut self, mut create: Create<'_>) -> CallResult<String> {
        let path = create.path.to_string();
        let suffix = if create.is_sequential() { "0" } else { "" };
        let full = self.resolve(&format!("{path}{suffix}"))?;
        create.path = full[..full.len() - suffix.len()].to_owned().into();
        let made =
            self.call(&path, &ZkRequest::Write(Write::Create(create)), |body| Ok(body.text()?.into_owned()))?;
        Ok(self.client_path(&made).to_owned())
    }

    /// Visits `top`, then each znode's children before any of theirs.
    pub fn walk(
        &mut self,
        top: &str,
        watch: bool,
        mut visit: impl FnMut(&mut Self, &str) -> ShellResult,
    ) -> ShellResult {
        self.get(top, watch)?;
        visit(self, top)?;
        let mut unlisted = vec![top.to_owned()];
        while let Some(parent) = unlisted.pop() {
            let (names, _) = unless(ErrorCode::NoNode, self.children(&parent, watch))?.unwrap_or_default();
            let children: Vec<String> = names.iter().map(|name| child_of(&parent, name)).collect();
            children.iter().try_for_each(|child| visit(self, child))?;
            unlisted.extend(children.into_iter().rev());
        }
        Ok(())
    }
}

pub(super) fn persistent<'a>(path: &'a str, data: Option<&'a [u8]>) -> Create<'a> {
    Create { opcode: OpCode::Create, path: path.into(), data, acl: Acl::OPEN.into(), flags: 0, ttl_ms: -1 }
}

/// `-w`, or the older form with any word after the path.
fn wants_watch(line: &CommandLine<'_>, name: &str, options: &str) -> bool {
    let is_older_form = line.operands.len() > 1;
    if is_older_form {
        print_error(format_args!(
            "'{name} path [watch]' has been deprecated. Please use '{name} {options} path' instead."
        ));
    }
    is_older_form || line.has("w")
}

/// `-v`, or the older form with the version as operand number `index`.
fn version(line: &CommandLine<'_>, index: usize) -> ShellResult<i32> {
    let older_form =
        line.operands.get(index).map(|word| word.parse().map_err(|_| line.usage())).transpose()?;
    Ok(line.number("v")?.or(older_form).unwrap_or(ANY_VERSION))
}

pub(super) fn print_stat_if_asked(line: &CommandLine<'_>, stat: &Stat) -> ShellResult {
    if line.has("s") {
        print_stat(stat);
    }
    Ok(())
}

pub(super) fn get(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let (data, stat) = session.get(line.path(), wants_watch(line, "get", "[-s] [-w]"))?;
    let data = data.as_deref().unwrap_or(b"null");
    match (line.has("x"), line.has("b")) {
        (true, _) => print(hex_dump(data)),
        (false, true) => print(STANDARD.encode(data)),
        (false, false) => print(String::from_utf8_lossy(data)),
    }
    print_stat_if_asked(line, &stat)
}

pub(super) fn stat(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let stat = session.exists(line.path(), wants_watch(line, "stat", "[-w]"))?;
    print_stat(&stat.ok_or(CallError::Refused(ErrorCode::NoNode, line.path().into()))?);
    Ok(())
}

pub(super) fn ls(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let watch = wants_watch(line, "ls", "[-w]");
    if line.has("R") {
        return session.walk(line.path(), watch, |_, path| {
            print(path);
            Ok(())
        });
    }
    let (names, stat) = session.children(line.path(), watch)?;
    print_list(&names);
    print_stat_if_asked(line, &stat)
}

pub(super) fn ls2(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let (names, stat) = session.children(line.path(), line.operands.len() > 1)?;
    print_list(&names);
    print_stat(&stat);
    Ok(())
}

pub(super) fn set(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let word = line.operands[1];
    let data: Cow<'_, [u8]> = match line.has("b") {
        true => STANDARD_NO_PAD
            .decode(word.trim_end_matches('='))
            .map_err(|error| format!("Not base64: {error}"))?
            .into(),
        false => word.as_bytes().into(),
    };
    print_stat_if_asked(line, &session.set(line.path(), &data, version(line, 2)?)?)
}

pub(super) fn create(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let mut create = persistent(line.path(), line.operands.get(1).map(|data| data.as_bytes()));
    if let Some(acl) = line.operands.get(2) {
        create.acl = parse_acl(acl)?.into();
    }
    let ephemeral = line.has("e");
    let sequential = line.has("s");
    match (line.has("c"), line.number::<i64>("t")?) {
        (true, _) if ephemeral || sequential => {
            return Err(
                "-c cannot be combined with -s or -e. Containers cannot be ephemeral or sequential.".into()
            );
        }
        (true, Some(_)) => return Err("TTLs cannot be used with Container znodes".into()),
        (_, Some(_)) if ephemeral => return Err("TTLs cannot be used with Ephemeral znodes".into()),
        (_, Some(ttl @ 1..=TTL_MAX_MS)) => {
            create.opcode = OpCode::CreateTtl;
            create.flags = Create::TTL + i32::from(sequential);
            create.ttl_ms = ttl;
        }
        (_, Some(_)) => {
            return Err(format!("ttl must be positive and cannot be larger than: {TTL_MAX_MS}").into());
        }
        (true, None) => {
            create.opcode = OpCode::CreateContainer;
            create.flags = Create::CONTAINER;
        }
        (false, None) => {
            create.flags =
                i32::from(ephemeral) * Create::EPHEMERAL + i32::from(sequential) * Create::SEQUENTIAL;
        }
    }
    let made = session.create(create);
    if let Err(CallError::Refused(code @ ErrorCode::InvalidAcl, path)) = &made {
        print_error(keeper_error(*code, path));
    }
    print_error(format_args!("Created {}", made?));
    Ok(())
}

pub(super) fn delete(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    if line.operands.len() > 1 {
        print_error(
            "'delete path [version]' has been deprecated. Please use 'delete [-v version] path' instead.",
        );
    }
    Ok(session.delete(line.path(), version(line, 1)?)?)
}

pub(super) fn delete_all(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let wanted = line.number::<i32>("b")?.unwrap_or(1000).max(1) as usize;
    let mut paths = Vec::new();
    let listing = progress::spinner("listing");
    session.walk(line.path(), false, |session, path| {
        paths.push(session.server_path(path));
        Ok(())
    })?;
    drop(listing);
    paths.reverse();
    let longest = paths.iter().map(String::len).max().unwrap_or(0);
    let bar = progress::count("deleting", paths.len());
    for batch in paths.chunks(wanted.min(1 + MAX_BATCH_BYTES / (longest + 20))) {
        let parts = batch.iter().map(|path| Write::Delete { path: path.into(), version: ANY_VERSION });
        let refusal =
            session.call(line.path(), &ZkRequest::Write(Write::Multi(parts.collect())), first_refusal)?;
        if let Some((index, code)) = refusal {
            let cause = keeper_error(code, session.client_path(batch.get(index).map_or("", String::as_str)));
            let remedy = match code {
                ErrorCode::NoAuth => {
                    "; `getAcl` on its parent shows who may delete it, and `addauth` logs in"
                }
                ErrorCode::NoNode | ErrorCode::NotEmpty => {
                    "; another client changed the subtree, so run this again"
                }
                _ => "",
            };
            return Err(format!("Failed to delete some node(s) in the subtree! {cause}{remedy}").into());
        }
        bar.inc(batch.len() as u64);
    }
    Ok(())
}

/// The place and the error of the delete that made a multi fail.
fn first_refusal(input: &mut Reader<'_>) -> Result<Option<(usize, ErrorCode)>, DecodeError> {
    let mut index = 0;
    while let MultiHeader { code, done: false, .. } = MultiHeader::decode(input)?
        && code == OpCode::Error as i32
    {
        match ErrorCode::from_code(input.i32()?).unwrap_or(ErrorCode::SystemError) {
            ErrorCode::Ok => index += 1,
            error => return Ok(Some((index, error))),
        }
    }
    Ok(None)
}

pub(super) fn count_descendants(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let path = &session.resolve(line.path())?;
    print(session.call(line.path(), &ZkRequest::CountDescendants { path }, |body| body.i32())?);
    Ok(())
}

pub(super) fn ephemerals(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let prefix = &session.resolve(line.operands.first().unwrap_or(&"/"))?;
    let paths = session.call("", &ZkRequest::GetEphemerals { prefix }, names)?;
    print_list(&paths.iter().map(|path| session.client_path(path).to_owned()).collect::<Vec<_>>());
    Ok(())
}

pub(super) fn get_acl(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let path = &session.resolve(line.path())?;
    let (acl, stat) = session.call(line.path(), &ZkRequest::GetAcl { path }, |body| {
        Ok((Acl::decode_list(body)?.unwrap_or_default(), Stat::decode(body)?))
    })?;
    for Acl { perms, who } in acl.iter() {
        print(format_args!("'{},'{}\n: {}", who.scheme, who.id, text::perms(*perms)));
    }
    print_stat_if_asked(line, &stat)
}

pub(super) fn set_acl(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let acl = parse_acl(line.operands[1])?;
    let version = version(line, 2)?;
    let set = |session: &mut ShellSession, path: &str| {
        let write = Write::SetAcl { path: session.resolve(path)?.into(), acl: acl.clone().into(), version };
        session.call(path, &ZkRequest::Write(write), Stat::decode)
    };
    if !line.has("R") {
        return print_stat_if_asked(line, &set(session, line.path())?);
    }
    let mut refused = 0;
    session.walk(line.path(), false, |session, path| {
        if let Err(error) = set(session, path) {
            print_error(ShellFailure::from(error).message);
            refused += 1;
        }
        Ok(())
    })?;
    if refused == 0 { Ok(()) } else { Err(format!("{refused} znode(s) kept their ACL").into()) }
}

/// Fails on a malformed entry. zkCli skips such an entry, which can lock its user out.
fn parse_acl(list: &str) -> ShellResult<Vec<Acl>> {
    let entry = |entry: &str| {
        let parts = entry.split_once(':').and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once(':')?)));
        let (scheme, (id, letters)) =
            parts.ok_or(format!("{entry} does not have the form scheme:id:perm"))?;
        let mut perms = Perms(0);
        for letter in letters.chars() {
            let known = text::PERM_LETTERS.iter().find(|(known, _)| *known == letter);
            perms.0 |= known.ok_or(format!("Unknown perm type: {letter}"))?.1.0;
        }
        Ok(Acl { perms, who: Identity::new(scheme.to_owned(), id.to_owned()) })
    };
    list.split_terminator(',').map(entry).collect()
}
