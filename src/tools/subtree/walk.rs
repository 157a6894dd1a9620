//! Exporting through a client port, which any server has.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use proto::{Acl, ErrorCode, Reader, Stat};
use state::tree::{Lifetime, path};

use super::endpoint::{Endpoint, refusal};
use super::requests::{is_redacted, next_sequence};
use crate::client::{ZkClient, ZkRequest};
use crate::export_file::{ExportHeader, ExportTrailer, ExportWriter, Znode, ZnodeKind, is_carried};
use crate::terminal::progress;

/// Znodes that are asked for together.
const CHUNK: usize = 1000;
const NAMED_MAX: usize = 10;

#[derive(Clone, Copy)]
enum Read {
    Data,
    Acl,
    Children,
}

struct Walk<'a> {
    root: &'a str,
    unvisited: VecDeque<String>,
    writer: ExportWriter<'a>,
}

/// What the replies about one znode have brought so far.
#[derive(Default)]
struct Replies {
    data: Option<Vec<u8>>,
    acl: Vec<Acl>,
    is_gone: bool,
    is_unreadable: bool,
}

pub(super) fn export(
    endpoint: &Endpoint,
    root: &str,
    skips_unreadable: bool,
    out: &mut dyn Write,
) -> Result<(ExportHeader, ExportTrailer)> {
    let mut header = ExportHeader::new(root, None);
    header.notes.push(
        "The znodes were read one after another through a client port, which shows a container or a TTL znode as a persistent one.".into(),
    );
    let mut walk = Walk { root, unvisited: [root.into()].into(), writer: ExportWriter::new(out, &header)? };
    let spinner = progress::spinner("reading");
    endpoint.persevere(false, |session, has_advanced| walk.go_on(session, has_advanced, &spinner))?;
    let ExportTrailer { znodes, ephemerals_left_out, unreadable } = &walk.writer.trailer;
    if !unreadable.is_empty() && (!skips_unreadable || *znodes == 0) {
        bail!(
            "no permission to read {} znodes, such as {}. A digest ACL is readable only with the permission `a`. \
             Log in with --auth, --jaas or --key-store, or leave them out with --skip-unreadable",
            unreadable.len(),
            unreadable[..unreadable.len().min(NAMED_MAX)].join(", ")
        );
    }
    ensure!(znodes + ephemerals_left_out > 0, "there is no znode {root}");
    Ok((header, walk.writer.finish()?))
}

impl Walk<'_> {
    fn go_on(
        &mut self,
        session: &mut ZkClient,
        has_advanced: &mut bool,
        spinner: &ProgressBar,
    ) -> Result<()> {
        while !self.unvisited.is_empty() {
            let chunk = Vec::from_iter(self.unvisited.iter().take(CHUNK).cloned());
            let requests = chunk.iter().flat_map(|path| {
                [
                    ((path, Read::Data), ZkRequest::GetData { path, watch: false }),
                    ((path, Read::Acl), ZkRequest::GetAcl { path }),
                    ((path, Read::Children), ZkRequest::GetChildren { path, watch: false }),
                ]
            });
            let mut replies = Replies::default();
            session.exchange(requests, |(path, read), reply| {
                let children = replies.take(path, read, reply)?;
                if matches!(read, Read::Children) {
                    self.finish(path, std::mem::take(&mut replies), children)?;
                    *has_advanced = true;
                }
                anyhow::Ok(())
            })?;
            spinner.set_message(format!("read {} znodes", self.writer.trailer.znodes));
        }
        Ok(())
    }

    fn finish(&mut self, path: &str, replies: Replies, children: Option<(Vec<String>, Stat)>) -> Result<()> {
        self.unvisited.pop_front();
        let trailer = &mut self.writer.trailer;
        match children {
            _ if replies.is_gone => {}
            Some((_, stat)) if is_ephemeral(&stat) => trailer.ephemerals_left_out += 1,
            Some((mut names, stat)) if !replies.is_unreadable => {
                self.writer.add(&Znode {
                    path: path.into(),
                    data: replies.data,
                    acl: replies.acl.into(),
                    kind: ZnodeKind::Persistent,
                    next_sequence: next_sequence(&stat),
                })?;
                names.sort_unstable();
                let below = names.iter().map(|name| format!("{}/{name}", path::stored(path)));
                self.unvisited.extend(below.filter(|child| is_carried(child, self.root)));
            }
            _ => trailer.unreadable.push(path.into()),
        }
        Ok(())
    }
}

/// Some releases show the mark of a container, or of a TTL, as the owner.
fn is_ephemeral(stat: &Stat) -> bool {
    ![0, i64::MIN].contains(&stat.ephemeral_owner) && !Lifetime::has_ttl_mark(stat.ephemeral_owner)
}

impl Replies {
    /// Gives the children, if the reply has them.
    fn take(
        &mut self,
        path: &str,
        read: Read,
        reply: Result<&mut Reader<'_>, ErrorCode>,
    ) -> Result<Option<(Vec<String>, Stat)>> {
        match (read, reply) {
            (_, Err(ErrorCode::NoNode)) => self.is_gone = true,
            (_, Err(ErrorCode::NoAuth)) => self.is_unreadable = true,
            (_, Err(code)) => return Err(refusal(code, "read", path)),
            (Read::Data, Ok(body)) => self.data = body.buffer()?.map(<[u8]>::to_vec),
            (Read::Acl, Ok(body)) => {
                self.acl = Acl::decode_list(body)?.unwrap_or_default().into_owned();
                self.is_unreadable |= is_redacted(&self.acl);
            }
            (Read::Children, Ok(body)) => {
                let names = body.vector(|body| Ok(body.text()?.into_owned()))?;
                return Ok(Some((names.unwrap_or_default(), Stat::decode(body)?)));
            }
        }
        Ok(None)
    }
}
