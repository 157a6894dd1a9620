//! A whole export in memory, checked, and with the paths that it is to get.

use std::collections::HashMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use state::tree::path;

use super::export::omissions;
use crate::export_file::{ExportHeader, ExportReader, Znode, ZnodeKind, is_carried, is_within};

pub struct Subtree {
    pub(super) header: ExportHeader,
    /// Each after its parent. Those before `top` are above the subtree, and are only ever created.
    pub(super) znodes: Vec<Znode>,
    pub(super) top: usize,
    /// The index of each znode's parent.
    pub(super) parents: Vec<Option<usize>>,
}

impl Subtree {
    /// `to` takes the place of the export's root.
    pub fn read(input: impl Read, to: Option<&str>) -> Result<Self> {
        let mut reader = ExportReader::new(input)?;
        let mut header = reader.header.clone();
        let root = to.unwrap_or(&header.root);
        let mut above = HashMap::new();
        let mut inside = Vec::new();
        let trailer = reader.read_all(|mut znode| {
            if is_within(&znode.path, &header.root) {
                let rest = &path::stored(&znode.path)[path::stored(&header.root).len()..];
                znode.path = path::shown(&format!("{}{rest}", path::stored(root))).into();
                ensure!(
                    is_carried(&znode.path, root),
                    "{} is the server's own, and cannot be written",
                    znode.path
                );
                inside.push(znode);
            } else {
                ensure!(
                    is_within(&header.root, &znode.path),
                    "{} is not below its root, {}",
                    znode.path,
                    header.root
                );
                above.insert(znode.path.clone(), znode);
            }
            Ok(())
        })?;
        let first =
            inside.first().filter(|first| first.path == root).context("its first znode is not its root")?;
        // A parent of which nothing is known is as closed as the subtree.
        let empty = |path: &str| Znode {
            path: path.into(),
            data: Some(Vec::new()),
            acl: first.acl.clone(),
            kind: ZnodeKind::Persistent,
            next_sequence: 0,
        };
        let paths_above = root.match_indices('/').skip(1).map(|(end, _)| &root[..end]);
        let mut znodes =
            Vec::from_iter(paths_above.map(|path| above.remove(path).unwrap_or_else(|| empty(path))));
        let top = znodes.len();
        znodes.append(&mut inside);
        header.notes.extend(omissions(&trailer));
        Ok(Self { parents: find_parents(&znodes)?, header, znodes, top })
    }

    /// A password that only those who have the file can know, and that is the same at each attempt.
    pub(super) fn secret(&self) -> String {
        // Each run of `undelete` makes its export anew, at another time.
        let mut hash = Sha256::new_with_prefix(self.header.zxid.as_ref().unwrap_or(&self.header.time));
        for znode in &self.znodes {
            // With lengths, so that files which differ never share a secret.
            let mut add = |field: &[u8]| {
                hash.update((field.len() as u64).to_be_bytes());
                hash.update(field);
            };
            add(znode.path.as_bytes());
            add(&[znode.data.is_some().into()]);
            add(znode.data.as_deref().unwrap_or_default());
            for entry in znode.acl.iter() {
                add(&entry.perms.0.to_be_bytes());
                add(entry.who.scheme.as_bytes());
                add(entry.who.id.as_bytes());
            }
        }
        hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn find_parents(znodes: &[Znode]) -> Result<Vec<Option<usize>>> {
    let mut seen = HashMap::with_capacity(znodes.len());
    let mut parents = Vec::with_capacity(znodes.len());
    for (index, znode) in znodes.iter().enumerate() {
        let path = path::stored(&znode.path);
        let parent = path::split(path).and_then(|(parent, _)| seen.get(parent).copied());
        ensure!(seen.insert(path, index).is_none(), "it has {} twice", znode.path);
        ensure!(index == 0 || parent.is_some(), "{path} does not come after its parent");
        parents.push(parent);
    }
    Ok(parents)
}
