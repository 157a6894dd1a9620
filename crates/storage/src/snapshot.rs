//! ZooKeeper's snapshot file: a header, the serialized tree, and trailers. A seal (an Adler-32 of all
//! earlier bytes, and a `/`) follows the tree and each trailer.

use std::io;
use std::io::Write;
use std::path::Path;

use bytes::BufMut;
use proto::release::Release;
use proto::txn::DIGEST_VERSION;
use proto::{DecodeError, Reader, Zxid};
use simd_adler32::Adler32;
use state::tree::path::CONFIG;
use state::tree::serialize::{Task, TreeDecoder, TreeEncoder, WINDOW_LEN, run_in_turn};
use state::tree::{Tree, TreeOptions, TreeView, ZxidDigest};

use super::compression::{Compression, Compressor, Decompressor};
use super::error::Damage;

const FILE_HEADER: &[u8; 16] = b"ZKSN\0\0\0\x02\xff\xff\xff\xff\xff\xff\xff\xff";
const SEAL_LEN: usize = 13;
const DIGEST_LEN: usize = 8 + 4 + 8 + SEAL_LEN;
const LAST_ZXID_LEN: usize = 8 + SEAL_LEN;
/// Far above the three seals and what lies between them.
const MAX_TRAILER_LEN: usize = 1024;
/// Encoding and writing so much takes about a tenth of a millisecond.
pub(super) const PIECE_LEN: usize = 64 << 10;

/// ZooKeeper expects exactly the trailers that its own settings ask for.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotFormat {
    pub compression: Compression,
    pub with_digest: bool,
    pub with_last_zxid: bool,
}

#[derive(Debug)]
pub struct Snapshot {
    /// It needs [`Tree::finish_replay`], after any txns that follow.
    pub tree: Tree,
    /// The tree's digest at a zxid. In a fuzzy snapshot that zxid is a later one than the tree's.
    pub digest: Option<ZxidDigest>,
    pub release: Release,
}

fn seal(sum: &Adler32) -> [u8; SEAL_LEN] {
    let mut seal = *b"\0\0\0\0\0\0\0\0\0\0\0\x01/";
    seal[4..8].copy_from_slice(&sum.finish().to_be_bytes());
    seal
}

pub fn write_snapshot(view: TreeView, format: SnapshotFormat, out: impl Write) -> io::Result<()> {
    let (zxid, digest) = (view.zxid(), view.digest());
    let mut out = Compressor::new(format.compression, out)?;
    let mut sum = Adler32::new();
    let mut emit = |piece: &mut Vec<u8>, sealed: bool| {
        sum.write(piece);
        if sealed {
            let seal = seal(&sum);
            sum.write(&seal);
            piece.put_slice(&seal);
        }
        out.write(piece).map(|()| piece.clear())
    };
    let mut piece = FILE_HEADER.to_vec();
    let mut encoder = TreeEncoder::new(view);
    while !encoder.fill(&mut piece, PIECE_LEN) {
        emit(&mut piece, false)?;
    }
    emit(&mut piece, true)?;
    if format.with_digest {
        piece.put_i64(zxid.0);
        piece.put_i32(DIGEST_VERSION);
        piece.put_u64(digest);
        emit(&mut piece, true)?;
    }
    if format.with_last_zxid {
        piece.put_i64(zxid.0);
        emit(&mut piece, true)?;
    }
    out.finish()
}

/// Reads the content `file` of `path`. As in ZooKeeper, `zxid` comes from the file's name.
pub fn load_snapshot(path: &Path, file: &[u8], zxid: Zxid, options: TreeOptions) -> Result<Snapshot, Damage> {
    load_snapshot_with(path, file, zxid, options, &run_in_turn)
}

pub(super) fn load_snapshot_with(
    path: &Path,
    file: &[u8],
    zxid: Zxid,
    options: TreeOptions,
    run_all: &dyn Fn(Vec<Task<'_>>),
) -> Result<Snapshot, Damage> {
    // Whatever was once written must load, even if jute.maxbuffer has been lowered since.
    let decoder = TreeDecoder::new(options, i32::MAX as usize);
    let mut loader = SnapshotLoader { path, file, decoder, run_all, sum: Adler32::new(), offset: 0 };
    let mut pieces = Decompressor::new(Compression::of_file(path), file);
    let mut rest = Vec::new();
    let end = loop {
        match pieces.next_piece() {
            Ok(Some(piece)) if rest.is_empty() && piece.len() >= file.len() => {
                rest.extend_from_slice(&piece[loader.feed(piece)?..])
            }
            Ok(Some(piece)) => {
                rest.extend_from_slice(piece);
                if rest.len() >= WINDOW_LEN {
                    rest.drain(..loader.feed(&rest)?);
                }
            }
            end => break end.map(drop),
        }
    };
    rest.drain(..loader.feed(&rest)?);
    end.map_err(|error| loader.bad_container(&error))?;
    let digest = loader.read_trailers(&rest)?;
    let tree = loader.decoder.finish(zxid);
    let release = match rest.len() - SEAL_LEN {
        0 if tree.get(CONFIG).is_none() && !tree.has_containers_or_ttl_nodes() => Release::V3_4,
        0 => Release::V3_5,
        len if len == LAST_ZXID_LEN || len == DIGEST_LEN + LAST_ZXID_LEN => Release::V3_9,
        _ => Release::V3_6,
    };
    Ok(Snapshot { tree, digest, release })
}

/// Finds whether a snapshot is whole and as it was written, from its uncompressed pieces.
#[derive(Default)]
pub struct SealCheck {
    /// The bytes where the last seal belongs, and the sum of all before them.
    last: Vec<u8>,
    sum: Adler32,
}

impl SealCheck {
    pub fn feed(&mut self, piece: &[u8]) {
        let (body, end) = piece.split_at(piece.len().saturating_sub(SEAL_LEN));
        self.last.extend_from_slice(end);
        let passed = self.last.len().saturating_sub(SEAL_LEN);
        self.sum.write(self.last.drain(..passed).as_slice());
        self.sum.write(body);
    }

    pub fn is_sealed(&self) -> bool {
        self.last == seal(&self.sum)
    }

    /// `None` if the file cannot be decompressed.
    fn of_file(path: &Path, file: &[u8]) -> Option<Self> {
        let (mut check, mut pieces) = (Self::default(), Decompressor::new(Compression::of_file(path), file));
        while let Some(piece) = pieces.next_piece().ok()? {
            check.feed(piece);
        }
        Some(check)
    }
}

/// Whether the file is whole and as it was written, found without building its tree.
pub(super) fn is_sealed(path: &Path, file: &[u8]) -> bool {
    SealCheck::of_file(path, file).is_some_and(|check| check.is_sealed())
}

struct SnapshotLoader<'a> {
    path: &'a Path,
    file: &'a [u8],
    decoder: TreeDecoder,
    run_all: &'a dyn Fn(Vec<Task<'_>>),
    sum: Adler32,
    offset: usize,
}

impl SnapshotLoader<'_> {
    /// Gives the number of bytes used.
    fn feed(&mut self, bytes: &[u8]) -> Result<usize, Damage> {
        let start = self.offset;
        if start == 0 {
            match bytes.get(..FILE_HEADER.len()) {
                None => return Ok(0),
                Some(header) if header[..4] == FILE_HEADER[..4] => self.pass(header),
                Some(_) => return Err(self.corrupt("it does not begin as a snapshot does")),
            }
        }
        // Slices that place an error.
        let mut window = WINDOW_LEN;
        while !self.decoder.is_done() {
            let rest = &bytes[self.offset - start..];
            match self
                .decoder
                .feed_with(&rest[..rest.len().min(window)], self.run_all, &mut |used| self.sum.write(used))
                .map_err(|error| self.corrupt(error))?
            {
                0 if window >= rest.len() => return Ok(self.offset - start),
                0 => window *= 2,
                used => self.offset += used,
            }
        }
        match bytes.len() - (self.offset - start) {
            ..=MAX_TRAILER_LEN => Ok(self.offset - start),
            _ => Err(self.corrupt("it goes on after the last znode")),
        }
    }

    fn read_trailers(&mut self, mut rest: &[u8]) -> Result<Option<ZxidDigest>, Damage> {
        if !self.decoder.is_done() {
            return Err(self.ran_out());
        }
        self.pass_sealed(&mut rest, 0)?;
        let mut digest = None;
        // The trailers have no tags: only their lengths tell them apart.
        if rest.len() > LAST_ZXID_LEN {
            let mut input = Reader::new(rest);
            digest = decode_digest(&mut input).map_err(|_| self.ran_out())?;
            let len = rest.len() - input.rest().len();
            self.pass_sealed(&mut rest, len)?;
        }
        if !rest.is_empty() {
            self.pass_sealed(&mut rest, LAST_ZXID_LEN - SEAL_LEN)?;
        }
        if rest.is_empty() { Ok(digest) } else { Err(self.corrupt("it goes on after the last seal")) }
    }

    /// Takes `len` bytes and the seal behind them off `rest`.
    fn pass_sealed(&mut self, rest: &mut &[u8], len: usize) -> Result<(), Damage> {
        let (body, found) = rest.split_off(..len + SEAL_LEN).ok_or_else(|| self.unfinished())?.split_at(len);
        self.pass(body);
        if found != seal(&self.sum) {
            return Err(self.corrupt("the bytes before it do not match the checksum there"));
        }
        self.pass(found);
        Ok(())
    }

    fn pass(&mut self, bytes: &[u8]) {
        self.sum.write(bytes);
        self.offset += bytes.len();
    }

    fn corrupt(&self, reason: impl ToString) -> Damage {
        Damage::corrupt(self.path, self.offset, reason)
    }

    /// A damaged length also asks for more bytes than are left, but its file still ends in a seal.
    fn ran_out(&self) -> Damage {
        match SealCheck::of_file(self.path, self.file).unwrap_or_default().last[..] {
            [0, 0, 0, 0, _, _, _, _, 0, 0, 0, 1, b'/'] => {
                self.corrupt("a length or a count runs past the end")
            }
            _ => self.unfinished(),
        }
    }

    fn unfinished(&self) -> Damage {
        Damage::Unfinished { path: self.path.into(), offset: self.offset as u64 }
    }

    fn bad_container(&self, error: &io::Error) -> Damage {
        if error.kind() == io::ErrorKind::UnexpectedEof { self.unfinished() } else { self.corrupt(error) }
    }
}

fn decode_digest(input: &mut Reader<'_>) -> Result<Option<ZxidDigest>, DecodeError> {
    let (zxid, version) = (Zxid(input.i64()?), input.i32()?);
    // ZooKeeper writes "no digest" in the current version, with zxid 0.
    if version < DIGEST_VERSION {
        return input.buffer().map(|_| None);
    }
    let digest = input.i64()? as u64;
    Ok((version == DIGEST_VERSION && zxid > Zxid::ZERO).then_some(ZxidDigest { zxid, digest }))
}
