//! Cuts a stream into frames.

use std::io;
use std::io::{Read, Write};

use proto::DecodeError;

/// Servers put no limit on replies. This one holds the names of ten million children.
const MAX_FRAME: usize = 256 << 20;
const FIRST_SIZE: usize = 1 << 10;
/// Up to here the buffer grows whenever a read fills it, so that a burst takes one system call.
const BURST_SIZE: usize = 256 << 10;

pub(super) struct FrameReader {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl FrameReader {
    pub(super) fn new() -> Self {
        Self { bytes: vec![0; FIRST_SIZE], start: 0, end: 0 }
    }

    /// Reads once. Zero means the end of the stream.
    pub(super) fn fill(&mut self, stream: &mut impl Read) -> io::Result<usize> {
        let size = self.bytes.len();
        if self.end == size && (self.start == 0 || size < BURST_SIZE) {
            self.bytes.resize(size * 2, 0);
        }
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        let count = stream.read(&mut self.bytes[self.end..])?;
        self.end += count;
        Ok(count)
    }

    /// The length of the first frame, once all of it is here.
    #[inline]
    pub(super) fn ready(&self) -> Result<Option<usize>, DecodeError> {
        let Some((prefix, rest)) = self.bytes[self.start..self.end].split_first_chunk() else {
            return Ok(None);
        };
        let stated = i32::from_be_bytes(*prefix);
        match usize::try_from(stated) {
            Ok(len @ ..=MAX_FRAME) => Ok((len <= rest.len()).then_some(len)),
            _ => Err(DecodeError::BadLength(stated)),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Result<Option<&[u8]>, DecodeError> {
        Ok(self.ready()?.map(|len| {
            self.start += 4 + len;
            &self.bytes[self.start - len..self.start]
        }))
    }
}

/// For bytes that have been read already.
impl Write for FrameReader {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        self.fill(&mut bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
