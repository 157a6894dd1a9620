//! Comparing a subtree with what the ensemble has at its paths.

use std::collections::HashSet;

use anyhow::Result;
use proto::{Acl, ErrorCode, Stat};

use super::endpoint::refusal;
use super::loaded::Subtree;
use super::requests::{UnfinishedMark, is_redacted, next_sequence};
use crate::client::{ZkClient, ZkRequest};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Found {
    Missing,
    Present(Present),
    /// It belongs to a session, so it is left alone.
    Ephemeral,
    BelowEphemeral,
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Present {
    pub stat: Stat,
    pub data_differs: bool,
    pub acl_differs: bool,
    /// An import of the same content created it, and has yet to give it its own ACL.
    pub is_unfinished: bool,
    /// An import of other content did. That is a difference like any other.
    pub is_of_other_import: bool,
}

pub(super) fn survey(subtree: &Subtree, mark: &UnfinishedMark, session: &mut ZkClient) -> Result<Vec<Found>> {
    let znodes = &subtree.znodes;
    let mut found = vec![Found::Missing; znodes.len()];
    let get_data = znodes.iter().map(|znode| ZkRequest::GetData { path: &znode.path, watch: false });
    session.exchange(get_data.enumerate(), |index, reply| {
        found[index] = match reply {
            Ok(body) => {
                let data_differs = body.buffer()? != znodes[index].data.as_deref();
                match Stat::decode(body)? {
                    stat if stat.ephemeral_owner != 0 => Found::Ephemeral,
                    stat => Found::Present(Present {
                        stat,
                        data_differs,
                        acl_differs: false,
                        is_unfinished: false,
                        is_of_other_import: false,
                    }),
                }
            }
            Err(ErrorCode::NoNode) => Found::Missing,
            Err(ErrorCode::NoAuth) => Found::Unreadable,
            Err(code) => return Err(refusal(code, "read", &znodes[index].path)),
        };
        Ok(())
    })?;
    let present =
        Vec::from_iter((0..znodes.len()).filter(|&index| matches!(found[index], Found::Present(_))));
    let get_acl = present.into_iter().map(|index| (index, ZkRequest::GetAcl { path: &znodes[index].path }));
    session.exchange(get_acl, |index, reply| {
        found[index] = match (found[index], reply) {
            (Found::Present(present), Ok(body)) => {
                with_acl(present, &Acl::decode_list(body)?.unwrap_or_default(), &znodes[index].acl, mark)
            }
            (_, Err(code)) if code != ErrorCode::NoNode => {
                return Err(refusal(code, "read the ACL of", &znodes[index].path));
            }
            _ => Found::Missing,
        };
        Ok(())
    })?;
    for (index, parent) in subtree.parents.iter().enumerate() {
        if parent.is_some_and(|parent| matches!(found[parent], Found::Ephemeral | Found::BelowEphemeral)) {
            found[index] = Found::BelowEphemeral;
        }
    }
    Ok(found)
}

fn with_acl(present: Present, acl: &[Acl], wanted: &[Acl], mark: &UnfinishedMark) -> Found {
    // A server drops repeated entries, and their order means nothing.
    let acl_differs = acl != wanted && HashSet::<&Acl>::from_iter(acl) != HashSet::from_iter(wanted);
    if acl_differs && is_redacted(acl) {
        return Found::Unreadable;
    }
    let is_unfinished = acl_differs && mark.is_on(acl);
    Found::Present(Present {
        acl_differs,
        is_unfinished,
        is_of_other_import: acl_differs && !is_unfinished && UnfinishedMark::is_any_on(acl),
        ..present
    })
}

/// For each znode, how far its counter will be short once its missing children have been created.
pub(super) fn counter_gaps(subtree: &Subtree, found: &[Found]) -> Vec<u32> {
    let gap = |index: usize| {
        let now = match found[index] {
            Found::Missing => 0,
            Found::Present(present) if index >= subtree.top || present.is_unfinished => {
                next_sequence(&present.stat)
            }
            _ => return 0,
        };
        (subtree.znodes[index].next_sequence - now).max(0) as u32
    };
    let mut gaps = Vec::from_iter((0..found.len()).map(gap));
    for (found, parent) in found.iter().zip(&subtree.parents) {
        if let (Found::Missing, &Some(parent)) = (found, parent) {
            gaps[parent] = gaps[parent].saturating_sub(1);
        }
    }
    gaps
}
