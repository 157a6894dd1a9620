//! Jute, ZooKeeper's encoding: big-endian fields in order, with length -1 for null.

use std::borrow::Cow;

use ascii::AsciiStr;
use bytes::BufMut;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// In a stream, more bytes may yet complete the record.
    #[error("the record is cut short")]
    Truncated,
    #[error("a field has the impossible length {0}")]
    BadLength(i32),
    #[error("a field that must be present is null")]
    Null,
    #[error("{0} cannot be {1}")]
    BadValue(&'static str, i64),
}

/// Takes fields off the front of a byte slice. No length causes an allocation before its bytes
/// have been seen.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    field_limit: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::with_field_limit(bytes, usize::MAX)
    }

    /// For streams without framing, where an absurd length must not pass for `Truncated`.
    pub fn with_field_limit(rest: &'a [u8], field_limit: usize) -> Self {
        Self { rest, field_limit }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool, DecodeError> {
        Ok(self.array::<1>()? != [0])
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, DecodeError> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64, DecodeError> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn buffer(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        match self.i32()? {
            -1 => Ok(None),
            len if len < 0 || len as usize > self.field_limit => Err(DecodeError::BadLength(len)),
            len => self.take(len as usize).map(Some),
        }
    }

    #[inline]
    pub fn nullable_text(&mut self) -> Result<Option<Cow<'a, str>>, DecodeError> {
        Ok(self.buffer()?.map(text_of))
    }

    #[inline]
    pub fn text(&mut self) -> Result<Cow<'a, str>, DecodeError> {
        self.nullable_text()?.ok_or(DecodeError::Null)
    }

    /// Length -1 is null; any other negative length reads as empty.
    pub fn vector<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<Option<Vec<T>>, DecodeError> {
        match self.i32()? {
            -1 => Ok(None),
            len if len > 0 && len as usize > self.field_limit => Err(DecodeError::BadLength(len)),
            len => (0..len).map(|_| item(self)).collect::<Result<_, _>>().map(Some),
        }
    }
}

/// Bad UTF-8 becomes U+FFFD, as in Java. For a usual path, the check of ASCII takes a third of the time.
#[inline]
pub fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    AsciiStr::from_ascii(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), |ascii| ascii.as_str().into())
}

/// The fields that [`BufMut`] lacks.
pub trait Put: BufMut + AsMut<[u8]> + Sized {
    #[inline]
    fn put_bool(&mut self, value: bool) {
        self.put_u8(value.into());
    }

    #[inline]
    fn put_len(&mut self, len: usize) {
        self.put_i32(i32::try_from(len).expect("frame limits keep lengths within an i32"));
    }

    #[inline]
    fn put_buffer(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            None => self.put_i32(-1),
            Some(bytes) => {
                self.put_len(bytes.len());
                self.put_slice(bytes);
            }
        }
    }

    #[inline]
    fn put_text(&mut self, text: &str) {
        self.put_buffer(Some(text.as_bytes()));
    }

    /// Text as Java's encoder echoes it: a character above U+FFFF becomes two 3-byte surrogates.
    fn put_java_text(&mut self, text: &str) {
        self.put_framed(|out| {
            for unit in text.encode_utf16() {
                match char::from_u32(unit.into()) {
                    Some(plain) => out.put_slice(plain.encode_utf8(&mut [0; 4]).as_bytes()),
                    None => out.put_slice(&[0xED, 0x80 | (unit >> 6) as u8 & 0x3F, 0x80 | unit as u8 & 0x3F]),
                }
            }
        });
    }

    fn put_vector<T>(&mut self, items: &[T], mut put: impl FnMut(&T, &mut Self)) {
        self.put_len(items.len());
        items.iter().for_each(|item| put(item, self));
    }

    /// Writes `body` behind its length.
    #[inline]
    fn put_framed<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        self.put_i32(0);
        let start = self.as_mut().len();
        let result = body(self);
        let written = self.as_mut();
        let len = i32::try_from(written.len() - start).expect("a frame is shorter than 2 GiB");
        written[start - 4..start].copy_from_slice(&len.to_be_bytes());
        result
    }
}

impl<B: BufMut + AsMut<[u8]>> Put for B {}
