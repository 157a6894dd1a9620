//! Whether the data that is there loads, and suits the settings.

use std::collections::BTreeSet;
use std::sync::Arc;

use state::tree::{Lifetime, Tree};
use storage::{
    Examined, LoadedHistory, {self},
};

use super::{Diagnosis, Level};
use crate::config::Config;
use crate::disk::RealDisk;
use crate::tools::progress;

pub(super) fn check(config: &Config, found: &mut Diagnosis) {
    let _spinner = progress::spinner("loading the data");
    match storage::examine(Arc::new(RealDisk), config.storage.clone()) {
        Ok(Examined { loss: Some(loss), .. }) => {
            let text = format!(
                "this member has lost data: {}. Once started, it refills from the others before it votes. If a disk is \
                 only missing, put it back first",
                loss.cause
            );
            found.add(Level::Problem, "data", text);
        }
        Ok(Examined { history, .. }) if history.is_empty() => {
            found.add(Level::Ok, "data", "there is none yet, so the server would start empty")
        }
        Ok(Examined { history: LoadedHistory { tree, digest_mismatches, .. }, .. }) => {
            found.add(
                Level::Ok,
                "data",
                format!("{} znodes load, up to zxid {}", tree.descendant_count("/") + 1, tree.zxid()),
            );
            if digest_mismatches > 0 {
                let text = format!(
                    "{digest_mismatches} digests do not match the tree; compare this member with the others"
                );
                found.add(Level::Advice, "data", text);
            }
            check_znodes(config, &tree, found);
        }
        Err(error) => {
            found.add(
                Level::Problem,
                "data",
                format!("{error}. If a server is writing these files, stop it and look again"),
            );
        }
    }
}

fn check_znodes(config: &Config, tree: &Tree, found: &mut Diagnosis) {
    let has_lost_ttl = |lifetime| matches!(lifetime, Lifetime::Ephemeral(owner) if Lifetime::has_ttl_mark(owner.0) && tree.session_timeout(owner).is_none());
    if let Some(node) = tree.subtree("/").find(|node| has_lost_ttl(node.lifetime())) {
        found.add(
            Level::Problem,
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
        found.add(Level::Advice, "data", text);
    }
    let entries = tree.subtree("/").flat_map(|node| tree.acl_of(node));
    let mut schemes: BTreeSet<&str> = entries.map(|entry| &*entry.who.scheme).collect();
    schemes.retain(|scheme| *scheme != "world" && !config.policy.is_registered(scheme));
    if !schemes.is_empty() {
        found.add(
            Level::Advice,
            "data",
            format!("ACLs name the schemes {schemes:?}, in which no client could prove an identity"),
        );
    }
}
