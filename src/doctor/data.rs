//! Whether the data that is there loads, and suits the settings.

use std::collections::BTreeSet;
use std::sync::Arc;

use state::tree::{Lifetime, Tree};
use storage::{self, Examined, LoadedHistory};

use super::diagnosis::{Diagnosis, Severity};
use super::source;
use crate::config::Config;
use crate::disk::RealDisk;
use crate::terminal::progress;

pub(super) fn check(config: &Config, diagnosis: &mut Diagnosis) {
    let _spinner = progress::spinner("loading the data");
    let examined = storage::examine(Arc::new(RealDisk), config.storage.clone());
    examined.iter().for_each(|examined| source::check(config, examined, diagnosis));
    match examined {
        Ok(Examined { loss: Some(loss), .. }) => {
            let text = format!(
                "this member has lost data: {}. Once started, it refills from the others before it votes. If a disk is \
                 only missing, put it back first",
                loss.cause
            );
            diagnosis.add(Severity::Problem, "data", text);
        }
        Ok(Examined { history, .. }) if history.is_empty() => {
            diagnosis.add(Severity::Ok, "data", "there is none yet, so the server would start empty")
        }
        Ok(Examined { history: LoadedHistory { tree, digest_mismatches, .. }, .. }) => {
            diagnosis.add(
                Severity::Ok,
                "data",
                format!("{} znodes load, up to zxid {}", tree.descendant_count("/") + 1, tree.zxid()),
            );
            if digest_mismatches > 0 {
                let text = format!(
                    "{digest_mismatches} digests do not match the tree; compare this member with the others"
                );
                diagnosis.add(Severity::Advice, "data", text);
            }
            check_znodes(config, &tree, diagnosis);
        }
        Err(error) => diagnosis.add(Severity::Problem, "data", error.to_string()),
    }
}

fn check_znodes(config: &Config, tree: &Tree, diagnosis: &mut Diagnosis) {
    let has_lost_ttl = |lifetime| matches!(lifetime, Lifetime::Ephemeral(owner) if Lifetime::has_ttl_mark(owner.0) && tree.session_timeout(owner).is_none());
    if let Some(node) = tree.subtree("/").find(|node| has_lost_ttl(node.lifetime())) {
        diagnosis.add(
            Severity::Problem,
            "data",
            format!("there are TTL znodes, such as {:?}; set extendedTypesEnabled=true", node.path()),
        );
    }
    if let Some(node) = tree.subtree("/").find(|node| node.data_len() > config.clients.max_frame) {
        let text = format!(
            "{:?} has {} bytes, more than a client may write; give -Djute.maxbuffer",
            node.path(),
            node.data_len()
        );
        diagnosis.add(Severity::Advice, "data", text);
    }
    let entries = tree.subtree("/").flat_map(|node| tree.acl_of(node));
    let mut schemes: BTreeSet<&str> = entries.map(|entry| &*entry.who.scheme).collect();
    schemes.retain(|scheme| *scheme != "world" && !config.policy.is_registered(scheme));
    if !schemes.is_empty() {
        diagnosis.add(
            Severity::Advice,
            "data",
            format!("ACLs name the schemes {schemes:?}, in which no client could prove an identity"),
        );
    }
}
