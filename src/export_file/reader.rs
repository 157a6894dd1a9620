//! Reading an export, znode by znode.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use state::tree::path;

use super::lines::{BodyLine, ExportHeader, ExportTrailer, FORMAT, VERSION};
use super::znode::Znode;

const MAX_HEADER_BYTES: u64 = 16 << 20;
/// Holds the 256 MiB that our client takes in a reply, in base64.
const MAX_LINE_BYTES: u64 = 512 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct ExportReader<R> {
    lines: Lines<R>,
    pub header: ExportHeader,
}

struct Lines<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    number: u64,
}

impl<R: Read> Lines<R> {
    /// The next line that is not blank.
    fn next(&mut self, max_bytes: u64) -> Result<Option<&[u8]>> {
        loop {
            self.line.clear();
            self.number += 1;
            let count = self.input.by_ref().take(max_bytes).read_until(b'\n', &mut self.line)?;
            ensure!(
                (count as u64) < max_bytes,
                "line {} is longer than {} MiB",
                self.number,
                max_bytes >> 20
            );
            if count == 0 {
                return Ok(None);
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some(self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line)));
            }
        }
    }
}

impl<R: Read> ExportReader<R> {
    pub fn new(input: R) -> Result<Self> {
        let mut lines = Lines { input: BufReader::new(input), line: Vec::new(), number: 0 };
        let first = lines.next(MAX_HEADER_BYTES)?.context("it is empty")?;
        let header = serde_json::from_slice::<ExportHeader>(first).ok();
        let header = header.filter(|header| header.format == FORMAT).context(
            "it is not a file of `ringkeeper export`. For a snapshot or a backup, use `ringkeeper undelete --from`",
        )?;
        ensure!(
            header.version == VERSION,
            "it is in version {} of the format, which needs a later ringkeeper",
            header.version
        );
        ensure!(path::is_valid(&header.root), "its root {:?} is not a znode's path", header.root);
        Ok(Self { lines, header })
    }

    /// Fails unless the file is whole.
    pub fn read_all(&mut self, mut visit: impl FnMut(Znode) -> Result<()>) -> Result<ExportTrailer> {
        let mut count = 0;
        let trailer = loop {
            let Some(line) = self.lines.next(MAX_LINE_BYTES)? else {
                bail!("it is cut short: it ends after {count} znodes, without its last line");
            };
            let parsed = serde_json::from_slice::<BodyLine<'_>>(line).map_err(describe);
            let at_line = || format!("line {}", self.lines.number);
            match parsed.with_context(at_line)? {
                BodyLine { end: Some(trailer), .. } => break trailer,
                line => visit(line.into_znode().with_context(at_line)?)?,
            }
            count += 1;
        };
        ensure!(
            count == trailer.znodes,
            "it has {count} znodes, but its last line counts {}",
            trailer.znodes
        );
        ensure!(self.lines.next(MAX_HEADER_BYTES)?.is_none(), "line {} follows its end", self.lines.number);
        Ok(trailer)
    }
}

/// serde counts lines within the one that it was given.
fn describe(error: serde_json::Error) -> anyhow::Error {
    if error.is_eof() {
        return anyhow!("it is cut short");
    }
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    anyhow!("column {}: {}", error.column(), crate::terminal::text::escape(cause))
}

#[cfg(test)]
mod tests {
    use proto::{Acl, Identity, Perms};

    use super::super::{ExportWriter, ZnodeKind};
    use super::*;

    fn read(text: &[u8]) -> Result<Vec<Znode>> {
        let mut znodes = Vec::new();
        ExportReader::new(text)?.read_all(|znode| {
            znodes.push(znode);
            Ok(())
        })?;
        Ok(znodes)
    }

    #[test]
    fn what_is_written_is_read_and_no_part_of_it_passes_for_the_whole() {
        let values = [None, Some(&b""[..]), Some(b"a\r\n\"b\""), Some(b"\0"), Some(b"\xff")];
        let znodes = values.map(|data| Znode {
            path: "/a \"b\"\\\u{e9}".into(),
            data: data.map(<[u8]>::to_vec),
            acl: [0, 17, 255]
                .map(|bits| Acl { perms: Perms(bits), who: Identity::new("x509", "CN=a,OU=b") })
                .to_vec()
                .into(),
            kind: ZnodeKind::Ttl { ttl_ms: 5 },
            next_sequence: i32::MAX,
        });
        let mut file = Vec::new();
        let mut writer = ExportWriter::new(&mut file, &ExportHeader::new("/", None)).unwrap();
        znodes.iter().for_each(|znode| writer.add(znode).unwrap());
        writer.finish().unwrap();
        assert_eq!(read(&file).unwrap(), znodes);
        let resaved = format!("\u{feff}{}\r\n", String::from_utf8_lossy(&file).replace('\n', " \r\n"));
        assert_eq!(read(resaved.as_bytes()).unwrap(), znodes);
        assert!((0..file.len() - 1).all(|len| read(&file[..len]).is_err()));
    }
}
