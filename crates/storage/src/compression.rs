//! The compression formats of a snapshot.

use std::io;
use std::io::{Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use proto::Reader;

/// snappy-java's stream is this header, then raw blocks behind their lengths.
const SNAPPY_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const BLOCK_LEN: usize = 32 << 10;
/// Snappy's best case is 64 bytes from 3.
const MAX_SNAPPY_RATIO: usize = 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
}

impl Compression {
    pub(super) fn of_file(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => Self::Gzip,
            Some("snappy") => Self::Snappy,
            _ => Self::None,
        }
    }

    /// For a snapshot that came without its name.
    pub fn of_content(file: &[u8]) -> Self {
        match file {
            [0x1F, 0x8B, ..] => Self::Gzip,
            _ if file.starts_with(&SNAPPY_HEADER[..8]) => Self::Snappy,
            _ => Self::None,
        }
    }

    pub fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Snappy => ".snappy",
        }
    }
}

pub(super) enum Compressor<W: Write> {
    None(W),
    Gzip(Box<GzEncoder<W>>),
    Snappy(Box<snap::raw::Encoder>, W),
}

impl<W: Write> Compressor<W> {
    pub(super) fn new(compression: Compression, mut out: W) -> io::Result<Self> {
        Ok(match compression {
            Compression::None => Self::None(out),
            Compression::Gzip => Self::Gzip(Box::new(GzEncoder::new(out, flate2::Compression::fast()))),
            Compression::Snappy => {
                out.write_all(SNAPPY_HEADER)?;
                Self::Snappy(Box::new(snap::raw::Encoder::new()), out)
            }
        })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(out) => out.write_all(bytes),
            Self::Gzip(out) => out.write_all(bytes),
            Self::Snappy(encoder, out) => bytes.chunks(BLOCK_LEN).try_for_each(|block| {
                let packed = encoder.compress_vec(block)?;
                out.write_all(&(packed.len() as u32).to_be_bytes())?;
                out.write_all(&packed)
            }),
        }
    }

    pub(super) fn finish(self) -> io::Result<()> {
        match self {
            Self::None(mut out) | Self::Snappy(_, mut out) => out.flush(),
            Self::Gzip(out) => out.finish()?.flush(),
        }
    }
}

/// A file's uncompressed content, piece by piece.
pub(super) enum Decompressor<'a> {
    None(&'a [u8]),
    Gzip(Box<MultiGzDecoder<&'a [u8]>>, Vec<u8>),
    Snappy(Reader<'a>, Vec<u8>),
}

impl<'a> Decompressor<'a> {
    pub(super) fn new(compression: Compression, file: &'a [u8]) -> Self {
        match compression {
            Compression::None => Self::None(file),
            Compression::Gzip => Self::Gzip(Box::new(MultiGzDecoder::new(file)), vec![0; 8 * BLOCK_LEN]),
            Compression::Snappy => Self::Snappy(Reader::new(file), Vec::new()),
        }
    }

    /// A container that is cut short gives `UnexpectedEof`.
    pub(super) fn next_piece(&mut self) -> io::Result<Option<&[u8]>> {
        match self {
            Self::None(rest) => Ok(Some(std::mem::take(rest)).filter(|piece| !piece.is_empty())),
            Self::Gzip(input, piece) => input.read(piece).map(|len| (len > 0).then(|| &piece[..len])),
            Self::Snappy(input, _) if input.is_empty() => Ok(None),
            Self::Snappy(input, piece) => decompress_snappy_block(input, piece).map(|()| Some(&piece[..])),
        }
    }
}

fn decompress_snappy_block(input: &mut Reader<'_>, piece: &mut Vec<u8>) -> io::Result<()> {
    let cut_short = |_| io::Error::from(io::ErrorKind::UnexpectedEof);
    piece.clear();
    if input.rest().starts_with(&SNAPPY_HEADER[..8]) {
        return input.take(SNAPPY_HEADER.len()).map(drop).map_err(cut_short);
    }
    let packed = input.buffer().map_err(cut_short)?.unwrap_or_default();
    let len = snap::raw::decompress_len(packed)?;
    if len > packed.len() * MAX_SNAPPY_RATIO {
        return Err(io::Error::other("a Snappy block has an impossible length"));
    }
    piece.resize(len, 0);
    snap::raw::Decoder::new().decompress(packed, piece)?;
    Ok(())
}
