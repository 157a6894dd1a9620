//! The frames of the client protocol, as a test sends and reads them.

use std::borrow::Cow;

use bytes::BufMut;
use proto::connect::ConnectRequest;
use proto::write::Write;
use proto::{Acl, ErrorCode, EventKind, OpCode, Put, Reader, SessionId, Zxid};

pub const TIMEOUT_MS: i32 = 30_000;

#[derive(Clone, Debug, PartialEq)]
pub enum ServerFrame {
    Reply { xid: i32, zxid: i64, err: ErrorCode, body: Vec<u8> },
    Event(EventKind, String, i64),
}

impl ServerFrame {
    pub fn decode(frame: &[u8]) -> Self {
        let input = &mut Reader::new(frame);
        let xid = input.i32().unwrap();
        let zxid = input.i64().unwrap();
        let err = input.i32().unwrap();
        if xid != -1 {
            return Self::Reply {
                xid,
                zxid,
                err: ErrorCode::from_code(err).unwrap(),
                body: input.rest().to_vec(),
            };
        }
        let kind = EventKind::from_code(input.i32().unwrap()).unwrap();
        assert_eq!((err, input.i32()), (0, Ok(3)));
        Self::Event(kind, input.text().unwrap().into_owned(), zxid)
    }

    pub fn outcome(&self) -> (i32, ErrorCode) {
        let Self::Reply { xid, err, .. } = self else { panic!("{self:?} is not a reply") };
        (*xid, *err)
    }

    pub fn body(&self) -> Reader<'_> {
        let Self::Reply { err: ErrorCode::Ok, body, .. } = self else { panic!("{self:?} is not a success") };
        Reader::new(body)
    }

    pub fn data(&self) -> &[u8] {
        self.body().buffer().unwrap().unwrap()
    }
}

pub fn split_frames(bytes: &[u8]) -> Vec<Vec<u8>> {
    let input = &mut Reader::new(bytes);
    std::iter::from_fn(|| (!input.is_empty()).then(|| input.buffer().unwrap().unwrap().to_vec())).collect()
}

pub fn request(xid: i32, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_framed(|out| {
        out.put_i32(xid);
        out.put_i32(opcode as i32);
        body(out);
    });
    frame
}

pub fn read(xid: i32, opcode: OpCode, path: &str, watch: bool) -> Vec<u8> {
    request(xid, opcode, |out| {
        out.put_text(path);
        out.put_bool(watch);
    })
}

pub fn get(xid: i32, path: &str) -> Vec<u8> {
    read(xid, OpCode::GetData, path, false)
}

/// The shape of addWatch, checkWatches, removeWatches and delete.
pub fn with_number(xid: i32, opcode: OpCode, path: &str, number: i32) -> Vec<u8> {
    request(xid, opcode, |out| {
        out.put_text(path);
        out.put_i32(number);
    })
}

pub fn create_with(path: &str, data: &[u8], acl: &[Acl], flags: i32) -> Vec<u8> {
    request(1, OpCode::Create, |out| {
        out.put_text(path);
        out.put_buffer(Some(data));
        Acl::encode_list(acl, out);
        out.put_i32(flags);
    })
}

pub fn create(path: &str, data: &[u8]) -> Vec<u8> {
    create_with(path, data, Acl::OPEN, 0)
}

pub fn set(xid: i32, path: &str, data: &[u8]) -> Vec<u8> {
    let write = Write::SetData { path: Cow::Borrowed(path), data: Some(data), version: -1 };
    request(xid, OpCode::SetData, |out| write.encode(out))
}

pub fn delete(path: &str) -> Vec<u8> {
    with_number(1, OpCode::Delete, path, -1)
}

pub fn ping() -> Vec<u8> {
    request(-2, OpCode::Ping, |_| {})
}

pub fn auth(scheme: &str, credential: &str) -> Vec<u8> {
    request(-4, OpCode::Auth, |out| {
        out.put_i32(0);
        out.put_text(scheme);
        out.put_text(credential);
    })
}

pub const HELLO: ConnectRequest<'static> = ConnectRequest {
    last_zxid_seen: Zxid::ZERO,
    timeout_ms: TIMEOUT_MS,
    session: SessionId::NONE,
    password: &[0; 16],
    read_only: Some(false),
};

pub fn hello(request: ConnectRequest<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_framed(|out| request.encode(out));
    frame
}

pub fn ok(xid: i32) -> (i32, ErrorCode) {
    (xid, ErrorCode::Ok)
}

pub fn event(kind: EventKind, path: &str, zxid: i64) -> ServerFrame {
    ServerFrame::Event(kind, path.to_owned(), zxid)
}
