//! What the audit log says of each event, in ZooKeeper's fields.

use proto::write::{MultiHeader, Write};
use proto::{Acl, DecodeError, ErrorCode, OpCode, Perms, Reader, Stat};
use shard::AuditedWrite;
use state::acl::{AclPolicy, Identities};
use state::tree::path::CONFIG;

use super::event::AuditEvent;

const SUCCESS: &str = "success";
pub(super) const FAILURE: &str = "failure";
const INVOKED: &str = "invoked";

/// Indexed by a create's flags.
const ZNODE_TYPES: [&str; 7] = [
    "persistent",
    "ephemeral",
    "persistent_sequential",
    "ephemeral_sequential",
    "container",
    "persistent_with_ttl",
    "persistent_sequential_with_ttl",
];

/// Empty fields are left out.
#[derive(Clone, Copy, Default)]
pub(super) struct AuditEntry<'a> {
    session: &'a str,
    user: &'a str,
    ip: &'a str,
    operation: &'a str,
    znode: &'a str,
    znode_type: &'a str,
    acl: &'a str,
    pub result: &'a str,
}

type Emit<'a> = &'a mut dyn FnMut(AuditEntry<'_>);

impl AuditEntry<'_> {
    pub fn fields(&self) -> Vec<(&'static str, &str)> {
        let all = [
            ("session", self.session),
            ("user", self.user),
            ("ip", self.ip),
            ("operation", self.operation),
            ("znode", self.znode),
            ("znode_type", self.znode_type),
            ("acl", self.acl),
            ("result", self.result),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

pub(super) struct AuditFormatter {
    pub policy: AclPolicy,
    /// The name of the user that the server runs as.
    pub user: String,
}

impl AuditFormatter {
    pub fn describe(&self, event: &AuditEvent, emit: Emit<'_>) {
        let own =
            |operation, result| AuditEntry { user: &self.user, operation, result, ..AuditEntry::default() };
        match event {
            AuditEvent::Start => emit(own("serverStart", SUCCESS)),
            AuditEvent::Stop(_) => emit(own("serverStop", INVOKED)),
            AuditEvent::DeletedEphemerals(session, paths) => {
                let removal = own("ephemeralZNodeDeletionOnSessionCloseOrExpire", SUCCESS);
                let session = &session.to_string();
                String::from_utf8_lossy(paths)
                    .lines()
                    .for_each(|znode| emit(AuditEntry { session, znode, ..removal }));
            }
            AuditEvent::Write(write) => {
                self.describe_write(write, emit).expect("the request was checked, and the reply is our own")
            }
        }
    }

    fn describe_write(&self, event: &AuditedWrite, emit: Emit<'_>) -> Result<(), DecodeError> {
        let names = event.who.iter().map(|identity| self.policy.user_name(identity));
        let address = Identities::of_address(event.address.to_canonical());
        let session = event.session.to_string();
        let result = match event.reply {
            None => INVOKED,
            Some((ErrorCode::Ok, _)) => SUCCESS,
            Some(_) => FAILURE,
        };
        let user = &Vec::from_iter(names.filter(|name| !name.trim().is_empty())).join(",");
        let entry = AuditEntry {
            session: &session,
            user,
            ip: &address.as_slice()[0].id,
            result,
            ..AuditEntry::default()
        };
        let reply = &mut Reader::new(event.reply.as_ref().map_or(&[], |(_, body)| body));
        let parts = match Write::decode(event.opcode, &event.request)? {
            Write::Multi(parts) => parts,
            write => return describe_part(&write, entry, reply, emit),
        };
        // Every result of a failed multi is an error.
        let has_failed = |reply: &[u8]| {
            let first = MultiHeader::decode(&mut Reader::new(reply));
            first.is_ok_and(|first| !first.done && first.code == OpCode::Error as i32)
        };
        if result == FAILURE || has_failed(reply.rest()) {
            emit(AuditEntry { operation: "multiOperation", result: FAILURE, ..entry });
            return Ok(());
        }
        for part in &parts {
            let header = (result == SUCCESS).then(|| MultiHeader::decode(reply)).transpose()?;
            describe_part(part, entry, reply, emit)?;
            if header.is_some_and(|h| h.code == OpCode::Create2 as i32 || h.code == OpCode::SetData as i32) {
                Stat::decode(reply)?;
            }
        }
        Ok(())
    }
}

/// Takes a created path from `reply`, since only that has a sequential node's number.
fn describe_part(
    write: &Write<'_>,
    entry: AuditEntry<'_>,
    reply: &mut Reader<'_>,
    emit: Emit<'_>,
) -> Result<(), DecodeError> {
    match write {
        Write::Create(create) => {
            let created = (entry.result == SUCCESS).then(|| reply.text()).transpose()?;
            let znode_type = ZNODE_TYPES.get(create.flags as usize).unwrap_or(&"");
            emit(AuditEntry {
                operation: "create",
                znode: created.as_ref().unwrap_or(&create.path),
                znode_type,
                ..entry
            });
        }
        Write::Delete { path, .. } => emit(AuditEntry { operation: "delete", znode: path, ..entry }),
        Write::SetData { path, .. } => emit(AuditEntry { operation: "setData", znode: path, ..entry }),
        Write::SetAcl { path, acl, .. } => {
            let acl = &String::from_iter(acl.iter().map(acl_text));
            emit(AuditEntry { operation: "setAcl", znode: path, acl, ..entry });
        }
        Write::Reconfig(_) => {
            let znode = if entry.result == SUCCESS { CONFIG } else { "" };
            emit(AuditEntry { operation: "reconfig", znode, ..entry });
        }
        Write::Check { .. } | Write::Multi(_) | Write::CreateSession { .. } | Write::CloseSession => {}
    }
    Ok(())
}

fn acl_text(acl: &Acl) -> String {
    let letters = [
        (Perms::CREATE, 'c'),
        (Perms::DELETE, 'd'),
        (Perms::READ, 'r'),
        (Perms::WRITE, 'w'),
        (Perms::ADMIN, 'a'),
    ];
    let granted =
        letters.into_iter().filter(|&(perm, _)| acl.perms.intersects(perm)).map(|(_, letter)| letter);
    format!("{}:{}:{}", acl.who.scheme, acl.who.id, String::from_iter(granted))
}
