//! ZooKeeper's txn log, and how to tell an interrupted write from damage.

use std::path::Path;

use proto::txn::TxnHeader;
use proto::{Reader, Zxid};
use simd_adler32::Adler32;

use super::disk::SECTOR;
use super::error::Damage;

pub(super) const FILE_HEADER: &[u8; 16] = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";
pub const LOG_HEADER_LEN: usize = FILE_HEADER.len();
/// A checksum of 8 bytes, of which the first 4 are zero, and a length.
pub(super) const PREFIX_LEN: usize = 12;
pub(super) const END_OF_RECORD: u8 = 0x42;
/// No write to a log is longer, so no tear is. A longer record takes several writes.
pub(super) const MAX_WRITE: usize = 1 << 20;

/// As much of a zxid as fits a header beside its check.
const PREDECESSOR_BITS: u32 = 48;
const PREDECESSOR_MASK: i64 = (1 << PREDECESSOR_BITS) - 1;

/// Names the txn before the log's first, in a field that ZooKeeper ignores. Zxids alone do not show
/// whether the end of an epoch is missing.
pub fn file_header(previous: Zxid) -> [u8; FILE_HEADER.len()] {
    let low = previous.0 & PREDECESSOR_MASK;
    let check = i64::from(crc32fast::hash(&low.to_be_bytes()) as u16 & 0x3FFF | 0x4000);
    let mut header = *FILE_HEADER;
    header[8..].copy_from_slice(&(check << PREDECESSOR_BITS | low).to_be_bytes());
    header
}

pub(super) fn record_len(txn: &[u8]) -> usize {
    PREFIX_LEN + txn.len() + 1
}

#[inline]
pub(super) fn record_prefix(txn: &[u8]) -> [u8; PREFIX_LEN] {
    let len = i32::try_from(txn.len()).expect("a txn is shorter than 2 GiB");
    let mut prefix = [0; PREFIX_LEN];
    prefix[4..8].copy_from_slice(&simd_adler32::adler32(&txn).to_be_bytes());
    prefix[8..].copy_from_slice(&len.to_be_bytes());
    prefix
}

#[derive(Clone, Copy, Debug)]
pub struct LogRecord<'a> {
    pub offset: usize,
    pub zxid: Zxid,
    /// For [`proto::txn::Txn::decode`].
    pub txn: &'a [u8],
}

impl LogRecord<'_> {
    pub fn end(&self) -> usize {
        self.offset + record_len(self.txn)
    }
}

/// What follows a log's last sound record, if it is not damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogTail {
    /// Zeros or nothing.
    Clean,
    /// The start of a record, then zeros or nothing.
    CutShort,
    /// Some sectors of one write. Only the newest log may end so.
    Torn,
}

/// Yields a log's records as far as they are sound. [`LogReader::tail`] then classifies the rest.
#[derive(Clone)]
pub struct LogReader<'a> {
    path: &'a Path,
    file: &'a [u8],
    offset: usize,
}

impl<'a> LogReader<'a> {
    pub fn new(path: &'a Path, file: &'a [u8]) -> Result<Self, Damage> {
        if file.len() >= FILE_HEADER.len() && file[..4] != FILE_HEADER[..4] && len_without_zeros(file) > 0 {
            return Err(Damage::corrupt(path, 0, "it does not begin as a log does"));
        }
        Ok(Self::past_header(path, file))
    }

    /// Each record has its own checksum, whatever has become of the header.
    pub(super) fn past_header(path: &'a Path, file: &'a [u8]) -> Self {
        Self { path, file, offset: FILE_HEADER.len().min(file.len()) }
    }

    /// The txn before `first`, the log's name, if the header says.
    pub fn predecessor(&self, first: Zxid) -> Option<Zxid> {
        let field = Reader::new(self.file.get(8..)?).i64().ok()?;
        let previous = Zxid(first.0 - (first.0.wrapping_sub(field) & PREDECESSOR_MASK));
        (file_header(previous)[8..] == field.to_be_bytes()).then_some(previous)
    }

    /// The txn of the damaged record at which the reader has stopped, going by that record's length.
    pub fn claimed_txn(&self) -> Option<&'a [u8]> {
        let (_, len) = decode_prefix(&self.file[self.offset..])?;
        self.file[self.offset + PREFIX_LEN..].get(..usize::try_from(len).ok()?)
    }

    /// The damaged record at which the reader has stopped, if one bit is wrong and that is not in its length.
    pub(super) fn flipped_record(&self) -> Option<LogRecord<'a>> {
        let (checksum, txn) = (decode_prefix(&self.file[self.offset..])?.0 as u32, self.claimed_txn()?);
        let zxid = TxnHeader::decode(&mut Reader::new(txn)).ok()?.zxid;
        let is_flipped = self.has_flipped_bit(checksum, txn.len()) && !ends_early(txn, checksum);
        is_flipped.then_some(LogRecord { offset: self.offset, zxid, txn })
    }

    /// Moves to the next sound record after the damage at which the reader has stopped, if there is one.
    pub fn skip_damage(&mut self) -> Option<LogRecord<'a>> {
        // A znode's data may look like a record, so the damaged record's own length is tried first.
        let claimed = decode_prefix(&self.file[self.offset..]).and_then(|(_, len)| usize::try_from(len).ok());
        let by_length = claimed.map(|len| self.offset + PREFIX_LEN + len + 1);
        let mut offsets = by_length.into_iter().chain(self.offset + 1..len_without_zeros(self.file));
        offsets.find_map(|offset| record_at(self.file, offset)).inspect(|record| self.offset = record.offset)
    }

    /// The rest of the records, past any damage between them.
    pub(super) fn sound_records(&mut self) -> impl Iterator<Item = LogRecord<'a>> {
        std::iter::from_fn(|| self.next().or_else(|| self.skip_damage().and_then(|_| self.next())))
    }

    /// Each offset at which something other than a sound record, or blank space to the end, begins.
    pub(super) fn breaks(mut self) -> Vec<usize> {
        let written = len_without_zeros(self.file);
        let mut offsets = Vec::new();
        loop {
            self.by_ref().for_each(drop);
            offsets.extend(Some(self.offset).filter(|&offset| offset < written));
            if self.offset >= written || self.skip_damage().is_none() {
                return offsets;
            }
        }
    }

    pub(super) fn has_record_at(&self, offset: usize) -> bool {
        record_at(self.file, offset).is_some()
    }

    /// Where the records read so far end.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn tail(&self) -> Result<LogTail, Damage> {
        let rest = &self.file[self.offset..];
        let written = &rest[..len_without_zeros(rest)];
        let Some((checksum, len)) = decode_prefix(written) else {
            return Ok(if written.is_empty() { LogTail::Clean } else { LogTail::CutShort });
        };
        let damage = |reason| Err(Damage::corrupt(self.path, self.offset, reason));
        // Lost sectors only ever turn bytes into zeros.
        let (Ok(checksum), Ok(len)) = (u32::try_from(checksum), usize::try_from(len)) else {
            return damage("a record has an impossible checksum or length");
        };
        let end = PREFIX_LEN + len + 1;
        if ends_early(&written[PREFIX_LEN..written.len().min(end - 1)], checksum) {
            damage("a record has the wrong length")
        } else if self.has_flipped_bit(checksum, len) {
            damage("a bit of a record has flipped")
        } else if written.len() < end {
            Ok(LogTail::CutShort)
        } else if written.len() <= end + MAX_WRITE && self.has_blank_sector(end) {
            Ok(LogTail::Torn)
        } else if (checksum, len) == (0, 0) && self.clone().skip_damage().is_none() {
            // Stray bytes among the zeros where no record was begun.
            Ok(LogTail::Torn)
        } else {
            damage("a record does not match its checksum")
        }
    }

    /// Whether one bit, in a sector that is not blank, is all that is wrong with the next record. A znode's
    /// own zeros would otherwise pass such a record off as torn.
    fn has_flipped_bit(&self, checksum: u32, len: usize) -> bool {
        let start = self.offset + PREFIX_LEN;
        let is_written = |at: usize| {
            let sector = at - at % SECTOR;
            !is_zero(&self.file[sector.max(self.offset)..(sector + SECTOR).min(self.file.len())])
        };
        let sum_of = |len: usize| {
            let (&last, txn) = self.file.get(start..=start + len)?.split_last()?;
            Some((simd_adler32::adler32(&txn), last))
        };
        if is_written(start - 1)
            && (0..31).any(|bit| sum_of(len ^ 1 << bit) == Some((checksum, END_OF_RECORD)))
        {
            return true;
        }
        match sum_of(len) {
            Some((sum, last)) if sum == checksum => last != 0,
            Some((sum, END_OF_RECORD)) if (sum ^ checksum).is_power_of_two() => is_written(self.offset + 4),
            Some((sum, END_OF_RECORD)) => {
                flips_between(&self.file[start..start + len], sum, checksum).any(|at| is_written(start + at))
            }
            _ => false,
        }
    }

    /// Whether the next `len` bytes touch a sector that a write may have failed to reach.
    fn has_blank_sector(&self, len: usize) -> bool {
        let boundary = (self.offset + 1).next_multiple_of(SECTOR);
        let sector = |start: usize, end: usize| &self.file[start..end.min(self.file.len())];
        let first = sector(self.offset, boundary);
        // Every record starts with 4 zeros, so those alone explain nothing.
        (first.len() > 4 && is_zero(first))
            || (boundary..self.offset + len).step_by(SECTOR).any(|at| is_zero(sector(at, at + SECTOR)))
    }
}

impl<'a> Iterator for LogReader<'a> {
    type Item = LogRecord<'a>;

    fn next(&mut self) -> Option<LogRecord<'a>> {
        record_at(self.file, self.offset).inspect(|record| self.offset = record.end())
    }
}

/// The sound records with which a part of a log begins.
pub fn leading_records(part: &[u8]) -> impl Iterator<Item = LogRecord<'_>> {
    std::iter::successors(record_at(part, 0), |record| record_at(part, record.end()))
}

/// The length that the first record in a part of a log claims to have.
pub fn claimed_record_len(part: &[u8]) -> Option<usize> {
    Some(PREFIX_LEN + usize::try_from(decode_prefix(part)?.1).ok()? + 1)
}

#[inline]
fn record_at(file: &[u8], offset: usize) -> Option<LogRecord<'_>> {
    let rest = file.get(offset..)?;
    let (checksum, len) = decode_prefix(rest)?;
    let checksum = u32::try_from(checksum).ok()?;
    let (&last, txn) = rest[PREFIX_LEN..].get(..=usize::try_from(len).ok()?)?.split_last()?;
    if last != END_OF_RECORD || checksum != simd_adler32::adler32(&txn) {
        return None;
    }
    Some(LogRecord { offset, zxid: TxnHeader::decode(&mut Reader::new(txn)).ok()?.zxid, txn })
}

/// The bytes in which flipping one bit would turn the Adler-32 `sum` into `wanted`. Its low half adds up the
/// bytes, and its high half weighs each by its distance from the end.
fn flips_between(bytes: &[u8], sum: u32, wanted: u32) -> impl Iterator<Item = usize> {
    const MODULUS: i64 = 65521;
    let change_in = move |shift: u32| i64::from((wanted >> shift) as u16) - i64::from((sum >> shift) as u16);
    let change = (change_in(0) + MODULUS / 2).rem_euclid(MODULUS) - MODULUS / 2;
    let bit = u8::try_from(change.abs()).ok().filter(|bit| bit.is_power_of_two());
    bit.into_iter().flat_map(move |bit| {
        (0..bytes.len()).filter(move |&at| {
            (bytes[at] & bit == 0) == (change > 0)
                && (change * (bytes.len() - at) as i64 - change_in(16)) % MODULUS == 0
        })
    })
}

fn decode_prefix(bytes: &[u8]) -> Option<(i64, i32)> {
    let mut input = Reader::new(bytes);
    Some((input.i64().ok()?, input.i32().ok()?))
}

/// Whether a whole record lies at the start of what its length claims. If so the length is damaged,
/// and would otherwise pass the records behind it off as one that was cut short.
fn ends_early(claimed: &[u8], checksum: u32) -> bool {
    let mut sum = Adler32::new();
    claimed.split_inclusive(|&byte| byte == END_OF_RECORD).any(|piece| {
        let (before, last) = piece.split_at(piece.len() - 1);
        sum.write(before);
        let whole = last == [END_OF_RECORD] && sum.finish() == checksum;
        sum.write(last);
        whole
    })
}

/// At most one sector.
fn is_zero(bytes: &[u8]) -> bool {
    *bytes == [0; SECTOR][..bytes.len()]
}

pub(super) fn len_without_zeros(bytes: &[u8]) -> usize {
    let blank: usize = bytes.rchunks(SECTOR).take_while(|chunk| is_zero(chunk)).map(<[u8]>::len).sum();
    bytes[..bytes.len() - blank].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}
