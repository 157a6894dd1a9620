//! Writing an export, znode by znode.

use std::io;
use std::io::{BufWriter, Write};

use super::lines::{BodyLine, EndLine, ExportHeader, ExportTrailer};
use super::znode::Znode;

pub struct ExportWriter<'a> {
    out: BufWriter<&'a mut dyn Write>,
    pub trailer: ExportTrailer,
}

impl<'a> ExportWriter<'a> {
    pub fn new(out: &'a mut dyn Write, header: &ExportHeader) -> io::Result<Self> {
        let mut out = BufWriter::new(out);
        write_line(header, &mut out)?;
        Ok(Self { out, trailer: ExportTrailer::default() })
    }

    pub fn add(&mut self, znode: &Znode) -> io::Result<()> {
        self.trailer.znodes += 1;
        write_line(&BodyLine::of(znode), &mut self.out)
    }

    pub fn finish(mut self) -> io::Result<ExportTrailer> {
        write_line(&EndLine { end: &self.trailer }, &mut self.out)?;
        self.out.flush().map(|()| self.trailer)
    }
}

fn write_line(line: &impl serde::Serialize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}
