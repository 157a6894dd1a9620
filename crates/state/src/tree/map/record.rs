//! One entry of a map, packed into one allocation: a fixed part, any head, a name, and a body.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{alloc, ptr, slice};

pub const BODY_MAX: usize = (1 << 12) - 1;
const HAS_HEAD: u64 = 1 << 12;
/// The bits above last for 70 years, at a million generations a second.
const GENERATION_SHIFT: u32 = 13;
/// The allocator rounds up at least so far, and records of one size can take each other's place.
const SIZE_STEP: usize = 16;

/// What an entry holds besides its key and its name. A missing head takes no memory.
pub struct Contents<'a, H> {
    pub head: Option<H>,
    /// At most `BODY_MAX` long.
    pub body: &'a [u8],
}

impl<H> From<H> for Contents<'_, H> {
    fn from(head: H) -> Self {
        Self { head: Some(head), body: &[] }
    }
}

#[repr(C, packed(4))]
pub(super) struct Record<H> {
    /// From the top: the generation of the map in which this was made, `HAS_HEAD`, and the body's length.
    bits: u64,
    name_len: u32,
    head: PhantomData<H>,
}

impl<H> Record<H> {
    const HEAD_OFFSET: usize = size_of::<Self>().next_multiple_of(align_of::<H>());

    fn has_head(&self) -> bool {
        self.bits & HAS_HEAD != 0
    }

    fn name_offset(&self) -> usize {
        if self.has_head() { Self::HEAD_OFFSET + size_of::<H>() } else { size_of::<Self>() }
    }

    fn body_offset(&self) -> usize {
        self.name_offset() + self.name_len as usize
    }

    fn body_len(&self) -> usize {
        self.bits as usize & BODY_MAX
    }

    fn layout(&self) -> Layout {
        let size = (self.body_offset() + self.body_len()).next_multiple_of(SIZE_STEP);
        Layout::from_size_align(size, align_of::<Self>().max(align_of::<H>())).expect("the lengths fit a u32")
    }

    /// Takes the place of `spare` if that has the right size, and frees it if not.
    ///
    /// # Safety
    /// For `spare`, as for `free`.
    #[inline]
    pub unsafe fn allocate(
        spare: Option<NonNull<Self>>,
        created_in: u64,
        name: &str,
        Contents { head, body }: Contents<'_, H>,
    ) -> NonNull<Self> {
        assert!(body.len() <= BODY_MAX && created_in.leading_zeros() >= GENERATION_SHIFT);
        let has_head = if head.is_some() { HAS_HEAD } else { 0 };
        let fixed = Self {
            bits: created_in << GENERATION_SHIFT | has_head | body.len() as u64,
            name_len: name.len().try_into().expect("a jute field is shorter than 2 GiB"),
            head: PhantomData,
        };
        let layout = fixed.layout();
        // SAFETY: the caller gives up `spare`. The layout is not empty, has room for each part at its
        // offset, and is aligned for the head.
        unsafe {
            let record = match spare {
                Some(old) if old.as_ref().layout() == layout => {
                    Self::drop_head(old);
                    old
                }
                _ => {
                    spare.inspect(|&old| Self::free(old));
                    NonNull::new(alloc::alloc(layout).cast())
                        .unwrap_or_else(|| alloc::handle_alloc_error(layout))
                }
            };
            let start = record.cast::<u8>().as_ptr();
            if let Some(head) = head {
                start.add(Self::HEAD_OFFSET).cast::<H>().write(head);
            }
            ptr::copy_nonoverlapping(name.as_ptr(), start.add(fixed.name_offset()), name.len());
            ptr::copy_nonoverlapping(body.as_ptr(), start.add(fixed.body_offset()), body.len());
            record.write(fixed);
            record
        }
    }

    /// # Safety
    /// `record` came from `allocate`, and nothing will use its head again.
    unsafe fn drop_head(record: NonNull<Self>) {
        // SAFETY: `allocate` wrote a head there if it set the flag.
        unsafe {
            if record.as_ref().has_head() {
                record.byte_add(Self::HEAD_OFFSET).cast::<H>().drop_in_place();
            }
        }
    }

    /// # Safety
    /// `record` came from `allocate`, and nothing will use it again.
    pub unsafe fn free(record: NonNull<Self>) {
        // SAFETY: the caller gives up the record; its fixed part gives the layout it was made with.
        unsafe {
            Self::drop_head(record);
            alloc::dealloc(record.as_ptr().cast(), record.as_ref().layout());
        }
    }
}

/// A record that belongs to no map yet, so that any thread can make it.
pub struct DetachedRecord<H>(NonNull<Record<H>>);

// SAFETY: it is the sole owner of plain data and at most one `H`.
unsafe impl<H: Send> Send for DetachedRecord<H> {}

impl<H> DetachedRecord<H> {
    pub fn new(name: &str, contents: Contents<'_, H>) -> Self {
        // SAFETY: there is no spare. A map takes a record of the first generation to be seen by every frozen copy.
        Self(unsafe { Record::allocate(None, 0, name, contents) })
    }

    pub fn borrow(&self) -> RecordRef<'_, H> {
        // SAFETY: the record is owned, and cannot change while it is borrowed.
        unsafe { RecordRef::new(self.0) }
    }

    pub fn body_mut(&mut self) -> &mut [u8] {
        let fixed = self.borrow().fixed();
        // SAFETY: the record is owned, and borrowed mutably. `allocate` filled the body.
        unsafe {
            slice::from_raw_parts_mut(self.0.byte_add(fixed.body_offset()).cast().as_ptr(), fixed.body_len())
        }
    }

    /// The caller owns the record.
    pub(super) fn into_raw(self) -> NonNull<Record<H>> {
        ManuallyDrop::new(self).0
    }
}

impl<H> Drop for DetachedRecord<H> {
    fn drop(&mut self) {
        // SAFETY: the record is owned, and ends here.
        unsafe { Record::free(self.0) }
    }
}

/// A record, borrowed from the map that keeps it alive.
pub struct RecordRef<'a, H> {
    record: NonNull<Record<H>>,
    map: PhantomData<&'a H>,
}

impl<H> Clone for RecordRef<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for RecordRef<'_, H> {}

impl<'a, H> RecordRef<'a, H> {
    /// # Safety
    /// `record` came from `Record::allocate`, and is neither changed nor freed during `'a`.
    pub(super) unsafe fn new(record: NonNull<Record<H>>) -> Self {
        Self { record, map: PhantomData }
    }

    fn fixed(self) -> &'a Record<H> {
        // SAFETY: the contract of `new` keeps the record allocated and unchanged.
        unsafe { self.record.as_ref() }
    }

    /// # Safety
    /// The range lies within the name and the body.
    unsafe fn bytes(self, offset: usize, len: usize) -> &'a [u8] {
        // SAFETY: `allocate` filled the name and the body.
        unsafe { slice::from_raw_parts(self.record.byte_add(offset).cast().as_ptr(), len) }
    }

    pub(super) fn created_in(self) -> u64 {
        self.fixed().bits >> GENERATION_SHIFT
    }

    pub fn optional_head(self) -> Option<&'a H> {
        // SAFETY: `allocate` wrote a head there if it set the flag.
        self.fixed()
            .has_head()
            .then(|| unsafe { self.record.byte_add(Record::<H>::HEAD_OFFSET).cast().as_ref() })
    }

    /// For a map in which every entry has one.
    pub fn head(self) -> &'a H {
        self.optional_head().expect("the entry was put with a head")
    }

    pub fn name(self) -> &'a str {
        let fixed = self.fixed();
        // SAFETY: that is the name, which was copied from a `str`.
        unsafe { str::from_utf8_unchecked(self.bytes(fixed.name_offset(), fixed.name_len as usize)) }
    }

    pub fn body(self) -> &'a [u8] {
        // SAFETY: that is the body.
        unsafe { self.bytes(self.fixed().body_offset(), self.fixed().body_len()) }
    }
}
