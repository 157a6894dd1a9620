//! The first message in each direction on a client connection.

use super::{DecodeError, Put, Reader, SessionId, Zxid};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConnectRequest<'a> {
    pub last_zxid_seen: Zxid,
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: &'a [u8],
    /// Whether a read-only server will do. The oldest clients do not say.
    pub read_only: Option<bool>,
}

impl<'a> ConnectRequest<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(body);
        let _protocol_version = input.i32()?;
        Ok(Self {
            last_zxid_seen: Zxid(input.i64()?),
            timeout_ms: input.i32()?,
            session: SessionId(input.i64()?),
            password: input.buffer()?.unwrap_or_default(),
            read_only: input.bool().ok(),
        })
    }

    pub fn encode(&self, out: &mut impl Put) {
        out.put_i32(0);
        out.put_i64(self.last_zxid_seen.0);
        put_session(self.timeout_ms, self.session, self.password, self.read_only, out);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConnectResponse<'a> {
    /// Clients take 0 to mean that the session has expired.
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: &'a [u8],
    /// Whether the server is read-only. Present only if the request had the field.
    pub read_only: Option<bool>,
}

impl<'a> ConnectResponse<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(body);
        let _protocol_version = input.i32()?;
        Ok(Self {
            timeout_ms: input.i32()?,
            session: SessionId(input.i64()?),
            password: input.buffer()?.unwrap_or_default(),
            read_only: input.bool().ok(),
        })
    }

    pub fn encode(&self, out: &mut impl Put) {
        out.put_i32(0);
        put_session(self.timeout_ms, self.session, self.password, self.read_only, out);
    }
}

fn put_session(timeout_ms: i32, id: SessionId, password: &[u8], read_only: Option<bool>, out: &mut impl Put) {
    out.put_i32(timeout_ms);
    out.put_i64(id.0);
    out.put_buffer(Some(password));
    if let Some(read_only) = read_only {
        out.put_bool(read_only);
    }
}
