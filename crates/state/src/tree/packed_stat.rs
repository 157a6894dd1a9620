//! A znode's data and Stat as the body of its record.
//!
//! The body has the data, unless that is long, then two groups of numbers, and then a trailer of eight bytes.
//! A number takes only the bytes that it needs, so a zero takes none. The trailer has the widths of the first
//! group, whose last number has those of the second. The second group is all zeros for a plain leaf.

use bytes::Bytes;
use proto::Zxid;

use super::acl_table::AclId;
use super::map::{BODY_MAX, Contents, RecordRef};
use super::meta::Meta;

/// Longer values are the head of the record, so that a new child or ACL does not copy them.
const INLINE_DATA_MAX: usize = 1024;
/// The thirteen numbers at their widest, and the trailer.
const STAT_MAX: usize = 14 * 8;
const _: () = assert!(INLINE_DATA_MAX + STAT_MAX <= BODY_MAX);

/// From its lowest bit, the trailer has the length of the data in the body, the widths, and the digest.
const LENGTH_BITS: u32 = 11;
const DIGEST_SHIFT: u32 = 32;
/// The length that stands for null data, and for long data.
const NO_INLINE_DATA: usize = (1 << LENGTH_BITS) - 1;
/// A width is written in three bits, as an index into these.
const WIDTHS: [u8; 8] = [0, 1, 2, 3, 4, 5, 6, 8];
const MASKS: [u64; 8] = [0, !0 >> 56, !0 >> 48, !0 >> 40, !0 >> 32, !0 >> 24, !0 >> 16, !0];

pub(super) type NodeRecord<'a> = RecordRef<'a, Bytes>;

/// A znode's data, with the checksum of its path and data, from which the digest continues.
pub(super) struct NodeContent<'a> {
    crc: u32,
    inline: Option<&'a [u8]>,
    long: Option<Bytes>,
}

impl<'a> NodeContent<'a> {
    #[inline]
    pub fn of(path: &str, data: Option<&'a [u8]>) -> Self {
        let mut crc = crc32fast::Hasher::new();
        crc.update(path.as_bytes());
        crc.update(data.unwrap_or_default());
        let long = data.filter(|data| data.len() > INLINE_DATA_MAX).map(Bytes::copy_from_slice);
        Self { crc: crc.finalize(), inline: data.filter(|_| long.is_none()), long }
    }

    /// For a new Stat over the same path and data.
    pub fn kept_from(record: NodeRecord<'a>) -> Self {
        let stat = PackedStat::of(record);
        match stat.unpack().1 {
            Some(crc) => Self { crc, inline: stat.inline_data(), long: record.optional_head().cloned() },
            None => Self::of(record.name(), stat.inline_data()),
        }
    }
}

/// Room for one body.
pub(super) struct Packer(Box<[u8; INLINE_DATA_MAX + STAT_MAX]>);

impl Default for Packer {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl Packer {
    /// Also returns the znode's term in the tree's digest.
    #[inline]
    pub fn pack(&mut self, path: &str, meta: &Meta, content: NodeContent<'_>) -> (Contents<'_, Bytes>, u64) {
        let NodeContent { crc, inline, long } = content;
        let since = |base: i64, later: i64| later.wrapping_sub(base) as u64;
        // A parent is packed again for each child, and long data is slow to check.
        let kept_crc = if meta.cversion != 0 || long.is_some() { u64::from(crc) + 1 } else { 0 };
        let rare = [
            since(meta.czxid.0, meta.pzxid.0),
            meta.owner as u64,
            meta.cversion.cast_unsigned().into(),
            meta.aversion.cast_unsigned().into(),
            meta.children.into(),
            kept_crc,
        ];
        let has_rare = rare.iter().any(|&number| number != 0);
        let common = [
            meta.acl.0.into(),
            meta.czxid.0 as u64,
            since(meta.czxid.0, meta.mzxid.0),
            meta.ctime as u64,
            since(meta.ctime, meta.mtime),
            meta.version.cast_unsigned().into(),
            if has_rare { widths_of(&rare) } else { 0 },
        ];
        let data = inline.unwrap_or_default();
        self.0[..data.len()].copy_from_slice(data);
        let mut end = common.iter().fold(data.len(), |at, &number| self.put(at, number));
        if has_rare {
            end = rare.iter().fold(end, |at, &number| self.put(at, number));
        }
        let digest = u64::from(meta.digest(path, crc));
        let length = inline.map_or(NO_INLINE_DATA, <[u8]>::len) as u64;
        self.put(end, digest << DIGEST_SHIFT | widths_of(&common) << LENGTH_BITS | length);
        (Contents { head: long, body: &self.0[..end + 8] }, digest)
    }

    /// Writes all eight bytes, and returns where those that count end.
    #[inline]
    fn put(&mut self, at: usize, number: u64) -> usize {
        self.0[at..at + 8].copy_from_slice(&number.to_le_bytes());
        at + usize::from(WIDTHS[width_index(number)])
    }
}

#[inline]
fn width_index(number: u64) -> usize {
    (8 - number.leading_zeros() as usize / 8).min(7)
}

#[inline]
fn widths_of(numbers: &[u64]) -> u64 {
    numbers.iter().rfold(0, |widths, &number| widths << 3 | width_index(number) as u64)
}

#[derive(Clone, Copy)]
pub(super) struct PackedStat<'a> {
    body: &'a [u8],
    trailer: u64,
}

impl<'a> PackedStat<'a> {
    /// Keeps room for `set_acl`.
    pub const ACL_NOT_YET_KNOWN: AclId = AclId(u32::MAX);

    #[inline]
    pub fn of(record: NodeRecord<'a>) -> Self {
        Self::new(record.body())
    }

    #[inline]
    fn new(body: &'a [u8]) -> Self {
        Self { body, trailer: u64::from_le_bytes(*body.last_chunk().expect("a body ends with its trailer")) }
    }

    #[inline]
    pub fn inline_data(self) -> Option<&'a [u8]> {
        let len = self.trailer as usize & NO_INLINE_DATA;
        (len != NO_INLINE_DATA).then(|| &self.body[..len])
    }

    #[inline]
    fn numbers_offset(self) -> usize {
        self.inline_data().map_or(0, <[u8]>::len)
    }

    #[inline]
    pub fn digest(self) -> u64 {
        self.trailer >> DIGEST_SHIFT
    }

    /// The trailer makes it safe to load eight bytes for each number, which needs no branch on a width.
    #[inline]
    fn take<const N: usize>(self, at: &mut usize, mut widths: u64) -> [u64; N] {
        let mut numbers = [0; N];
        for number in &mut numbers {
            let index = widths as usize & 7;
            let bytes = self.body[*at..*at + 8].try_into().expect("they are eight");
            *number = u64::from_le_bytes(bytes) & MASKS[index];
            *at += usize::from(WIDTHS[index]);
            widths >>= 3;
        }
        numbers
    }

    #[inline]
    pub fn acl(self) -> AclId {
        let [acl] = self.take(&mut self.numbers_offset(), self.trailer >> LENGTH_BITS);
        AclId(acl as u32)
    }

    pub fn set_acl(body: &mut [u8], acl: AclId) {
        let stat = PackedStat::new(body);
        assert_eq!(stat.acl(), Self::ACL_NOT_YET_KNOWN);
        let at = stat.numbers_offset();
        body[at..at + 4].copy_from_slice(&acl.0.to_le_bytes());
    }

    /// With the checksum of the path and the data, if that was kept.
    #[inline(always)]
    pub fn unpack(self) -> (Meta, Option<u32>) {
        let at = &mut self.numbers_offset();
        let [acl, czxid, mzxid, ctime, mtime, version, rare_widths] =
            self.take(at, self.trailer >> LENGTH_BITS);
        let [pzxid, owner, cversion, aversion, children, kept_crc] =
            if rare_widths == 0 { [0; _] } else { self.take(at, rare_widths) };
        let meta = Meta {
            czxid: Zxid(czxid as i64),
            mzxid: Zxid(czxid.wrapping_add(mzxid) as i64),
            pzxid: Zxid(czxid.wrapping_add(pzxid) as i64),
            ctime: ctime as i64,
            mtime: ctime.wrapping_add(mtime) as i64,
            owner: owner as i64,
            version: version as i32,
            cversion: cversion as i32,
            aversion: aversion as i32,
            children: children as u32,
            acl: AclId(acl as u32),
        };
        (meta, kept_crc.checked_sub(1).map(|crc| crc as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::super::map::DetachedRecord;
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back_with_any_data() {
        let (rng, packer) = (&mut fastrand::Rng::with_seed(1), &mut Packer::default());
        let long = Vec::from_iter((0..=INLINE_DATA_MAX).map(|_| rng.u8(..)));
        for round in 0..20_000 {
            let mut any = || match rng.u32(..80) {
                _ if round < 5 => -1 - rng.i64(0..1 << 20),
                shift @ ..64 => (rng.u64(..) >> shift) as i64,
                _ => 0,
            };
            let mut meta = Meta {
                czxid: Zxid(any()),
                mzxid: Zxid(any()),
                pzxid: Zxid(any()),
                ctime: any(),
                mtime: any(),
                owner: any(),
                version: any() as i32,
                cversion: any() as i32,
                aversion: any() as i32,
                children: any() as u32,
                acl: AclId(any() as u32),
            };
            if rng.u8(..4) == 0 {
                meta = Meta { pzxid: meta.czxid, owner: 0, cversion: 0, aversion: 0, children: 0, ..meta };
            }
            let data = [None, Some(0), Some(1), Some(INLINE_DATA_MAX), Some(long.len())][round % 5];
            let data = data.map(|len| &long[..len]);
            let (contents, digest) = packer.pack("/a", &meta, NodeContent::of("/a", data));
            let record = DetachedRecord::new("/a", contents);
            let stat = PackedStat::of(record.borrow());
            assert_eq!((stat.unpack().0, stat.acl(), stat.digest()), (meta, meta.acl, digest));

            let kept = NodeContent::kept_from(record.borrow());
            assert_eq!(kept.crc, crc32fast::hash(&[b"/a", data.unwrap_or_default()].concat()));
            assert_eq!(kept.long.as_deref().xor(kept.inline), data);
            assert_eq!(kept.long.is_some(), data == Some(&long));
        }
    }

    #[test]
    fn a_leaf_takes_few_bytes_and_its_acl_can_be_set_later() {
        let (czxid, ctime) = (Zxid(0x5_0000_1000), 1_800_000_000_000);
        let leaf = Meta { czxid, pzxid: czxid, mzxid: czxid, ctime, mtime: ctime, ..Meta::default() };
        let packer = &mut Packer::default();
        assert_eq!(packer.pack("/a", &leaf, NodeContent::of("/a", None)).0.body.len(), 5 + 6 + 8);

        let waiting = Meta { acl: PackedStat::ACL_NOT_YET_KNOWN, ..leaf };
        let mut body = packer.pack("/a", &waiting, NodeContent::of("/a", Some(b"x"))).0.body.to_vec();
        PackedStat::set_acl(&mut body, AclId(7));
        let stat = PackedStat::new(&body);
        assert_eq!((stat.unpack().0, stat.inline_data()), (Meta { acl: AclId(7), ..leaf }, Some(&b"x"[..])));
    }
}
