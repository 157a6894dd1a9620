//! One entry of a map, packed into one allocation: a fixed head, then a name, then a body.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{alloc, ptr, slice};

const NO_BODY: u32 = u32::MAX;

#[repr(C)]
pub(super) struct Record<H> {
    /// The generation of the map in which this was made.
    created_in: u64,
    name_len: u32,
    body_len: u32,
    pub head: H,
}

impl<H> Record<H> {
    fn layout(name_len: u32, body_len: u32) -> Layout {
        let tail = name_len as usize + if body_len == NO_BODY { 0 } else { body_len as usize };
        Layout::from_size_align(size_of::<Self>() + tail, align_of::<Self>()).expect("both lengths fit a u32")
    }

    /// Takes the place of `spare` if that has the right size, and frees it if not.
    ///
    /// # Safety
    /// For `spare`, as for `free`.
    #[inline]
    pub unsafe fn allocate(
        spare: Option<NonNull<Self>>,
        created_in: u64,
        head: H,
        name: &str,
        body: Option<&[u8]>,
    ) -> NonNull<Self> {
        let length = |len: usize| i32::try_from(len).expect("a jute field is shorter than 2 GiB") as u32;
        let (name_len, body_len) = (length(name.len()), body.map_or(NO_BODY, |body| length(body.len())));
        let layout = Self::layout(name_len, body_len);
        let body = body.unwrap_or_default();
        // SAFETY: the caller gives up `spare`. The layout is not empty, and has room for the fixed
        // part, the name and the body.
        unsafe {
            let record = match spare {
                Some(old) if Self::layout(old.as_ref().name_len, old.as_ref().body_len) == layout => {
                    old.drop_in_place();
                    old
                }
                _ => {
                    spare.inspect(|&old| Self::free(old));
                    NonNull::new(alloc::alloc(layout).cast())
                        .unwrap_or_else(|| alloc::handle_alloc_error(layout))
                }
            };
            record.write(Self { created_in, name_len, body_len, head });
            let tail = record.add(1).cast::<u8>().as_ptr();
            ptr::copy_nonoverlapping(name.as_ptr(), tail, name.len());
            ptr::copy_nonoverlapping(body.as_ptr(), tail.add(name.len()), body.len());
            record
        }
    }

    /// # Safety
    /// `record` came from `allocate`, and nothing will use it again.
    pub unsafe fn free(record: NonNull<Self>) {
        // SAFETY: the caller gives up the record; its lengths give the layout it was made with.
        unsafe {
            let fixed = record.read();
            alloc::dealloc(record.as_ptr().cast(), Self::layout(fixed.name_len, fixed.body_len));
        }
    }
}

/// A record that belongs to no map yet, so that any thread can make it.
pub struct DetachedRecord<H>(NonNull<Record<H>>);

// SAFETY: it is the sole owner of plain data and one `H`.
unsafe impl<H: Send> Send for DetachedRecord<H> {}

impl<H> DetachedRecord<H> {
    pub fn new(head: H, name: &str, body: Option<&[u8]>) -> Self {
        // SAFETY: there is no spare. A map takes a record of the first generation to be seen by every frozen copy.
        Self(unsafe { Record::allocate(None, 0, head, name, body) })
    }

    pub fn borrow(&self) -> RecordRef<'_, H> {
        // SAFETY: the record is owned, and cannot change while it is borrowed.
        unsafe { RecordRef::new(self.0) }
    }

    pub fn head_mut(&mut self) -> &mut H {
        // SAFETY: the record is owned, and borrowed mutably.
        unsafe { &mut self.0.as_mut().head }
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
    unsafe fn tail(self, offset: u32, len: u32) -> &'a [u8] {
        // SAFETY: `allocate` filled the name and the body, which follow the fixed part.
        unsafe {
            slice::from_raw_parts(self.record.add(1).cast::<u8>().add(offset as usize).as_ptr(), len as usize)
        }
    }

    pub(super) fn created_in(self) -> u64 {
        self.fixed().created_in
    }

    pub fn head(self) -> &'a H {
        &self.fixed().head
    }

    pub fn name(self) -> &'a str {
        // SAFETY: the name comes first, and was copied from a `str`.
        unsafe { str::from_utf8_unchecked(self.tail(0, self.fixed().name_len)) }
    }

    pub fn name_and_body(self) -> &'a [u8] {
        let len = self.fixed().name_len + self.body().map_or(0, |body| body.len() as u32);
        // SAFETY: the body follows the name.
        unsafe { self.tail(0, len) }
    }

    pub fn body(self) -> Option<&'a [u8]> {
        let Record { name_len, body_len, .. } = *self.fixed();
        // SAFETY: the body follows the name.
        (body_len != NO_BODY).then(|| unsafe { self.tail(name_len, body_len) })
    }
}
