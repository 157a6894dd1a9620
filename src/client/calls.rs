//! Blocking, typed calls.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::time::Duration;

use proto::{DecodeError, ErrorCode, Reader, Stat};

use super::connection::ZkConnection;
use super::error::{Error, MAX_WAITING_EVENTS};
use super::hosts::Host;
use super::message::{ClientSession, ServerMessage, WatchedEvent, ZkRequest};
use super::options::ConnectOptions;
use crate::security::sasl::DigestService;
use crate::security::tls::Records;

/// Small enough for the socket's buffer, in case the server stops reading until its replies are read.
const BATCH_BYTES: usize = 64 << 10;

/// A session on one server. After any error but `Refused`, connect again with [`ZkClient::session`].
pub struct ZkClient {
    connection: ZkConnection,
    events: VecDeque<WatchedEvent<'static>>,
}

impl ZkClient {
    /// Opens or resumes `session` on the first host that accepts it. Tries each host once, beginning at
    /// index `first`, and waits `step_timeout` for each step. Later calls wait for the session's
    /// timeout.
    pub fn connect(
        options: &ConnectOptions,
        first: usize,
        session: &ClientSession,
        step_timeout: Duration,
    ) -> Result<Self, Error> {
        let mut failure = Error::Closed;
        for host in options.servers.starting_at(first) {
            match Self::connect_to(options, host, session, step_timeout) {
                Ok(client) => return Ok(client),
                Err(error @ (Error::Expired | Error::Refused(_))) => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn connect_to(
        options: &ConnectOptions,
        host: &Host,
        session: &ClientSession,
        step_timeout: Duration,
    ) -> Result<Self, Error> {
        let (stream, tls) = host.open(options.tls(), step_timeout)?.into_parts()?;
        let mut client = Self::over(stream, tls, session)?;
        if let Some(sasl) = &options.login.sasl {
            let name = options.login.server_name(&host.name, client.connection.stream().peer_addr()?.ip());
            sasl.authenticate(DigestService::CLIENTS, &name, |token| {
                client.call(&ZkRequest::Sasl(token), |body| Ok(body.buffer()?.unwrap_or_default().to_vec()))
            })?;
        }
        if let Some(credential) = &options.login.auth {
            client.call(&ZkRequest::Auth(credential), |_| Ok(()))?;
        }
        Ok(client)
    }

    /// Opens or resumes `session` on a connected stream, with no login. A stream with no timeout gets the
    /// session's.
    pub fn over(
        stream: TcpStream,
        tls: Option<Box<Records>>,
        session: &ClientSession,
    ) -> Result<Self, Error> {
        stream.set_read_timeout(stream.read_timeout()?.or(Some(session.timeout)))?;
        let connection = ZkConnection::handshake(stream, tls, session.clone())?;
        let timeout = Some(connection.session().timeout);
        connection.stream().set_read_timeout(timeout)?;
        connection.stream().set_write_timeout(timeout)?;
        Ok(Self { connection, events: VecDeque::new() })
    }

    pub fn session(&self) -> &ClientSession {
        self.connection.session()
    }

    pub fn into_connection(self) -> ZkConnection {
        self.connection
    }

    pub fn create(&mut self, path: &str, data: &[u8]) -> Result<(), Error> {
        self.call(&ZkRequest::create(path, data), |_| Ok(()))
    }

    pub fn delete(&mut self, path: &str) -> Result<(), Error> {
        self.call(&ZkRequest::delete(path), |_| Ok(()))
    }

    pub fn get(&mut self, path: &str, watch: bool) -> Result<(Option<Vec<u8>>, Stat), Error> {
        self.call(&ZkRequest::GetData { path, watch }, |body| {
            Ok((body.buffer()?.map(<[u8]>::to_vec), Stat::decode(body)?))
        })
    }

    pub fn set(&mut self, path: &str, data: &[u8]) -> Result<Stat, Error> {
        self.call(&ZkRequest::set(path, data), Stat::decode)
    }

    pub fn sync(&mut self, path: &str) -> Result<(), Error> {
        self.call(&ZkRequest::Sync { path }, |_| Ok(()))
    }

    /// Keeps the session alive without waiting; the next call passes over the answer.
    pub fn ping(&mut self) -> Result<(), Error> {
        self.connection.queue_ping();
        self.flush()
    }

    pub fn close(mut self) -> Result<(), Error> {
        self.call(&ZkRequest::CLOSE, |_| Ok(()))
    }

    /// Reads the events that have arrived, without waiting. Returns whether any bytes had arrived.
    pub fn poll(&mut self) -> Result<bool, Error> {
        self.connection.stream().set_nonblocking(true)?;
        let filled = self.connection.fill();
        self.connection.stream().set_nonblocking(false)?;
        while let Some(message) = self.connection.pop()? {
            if let ServerMessage::Event(event) = message {
                keep(event, &mut self.events)?;
            }
        }
        filled
    }

    /// The oldest watch event that arrived during earlier calls.
    pub fn take_event(&mut self) -> Option<WatchedEvent<'static>> {
        self.events.pop_front()
    }

    /// Sends many requests in batches, and gives each one's code to `on_reply`, in order.
    pub fn pipeline<'a>(
        &mut self,
        requests: impl Iterator<Item = ZkRequest<'a>>,
        mut on_reply: impl FnMut(ErrorCode),
    ) -> Result<(), Error> {
        self.exchange(requests.map(|request| ((), request)), |(), reply| {
            on_reply(reply.err().unwrap_or(ErrorCode::Ok));
            Ok(())
        })
    }

    /// Sends many requests in batches, and gives each one's tag and reply to `on_reply`, in order. Once
    /// that fails, no further batch is sent.
    pub fn exchange<'a, T, E: From<Error>>(
        &mut self,
        mut requests: impl Iterator<Item = (T, ZkRequest<'a>)>,
        mut on_reply: impl FnMut(T, Result<&mut Reader<'_>, ErrorCode>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(());
        while outcome.is_ok() {
            let mut tags = Vec::new();
            while self.connection.unsent_bytes() < BATCH_BYTES
                && let Some((tag, request)) = requests.next()
            {
                self.connection.queue(&request);
                tags.push(tag);
            }
            if tags.is_empty() {
                break;
            }
            for tag in tags {
                self.take_reply(|reply| match reply {
                    _ if outcome.is_err() => {}
                    Ok(body) => outcome = on_reply(tag, Ok(&mut Reader::new(body))),
                    Err(code) => outcome = on_reply(tag, Err(code)),
                })?;
            }
        }
        outcome
    }

    pub fn call<T>(
        &mut self,
        request: &ZkRequest<'_>,
        decode: impl FnOnce(&mut Reader<'_>) -> Result<T, DecodeError>,
    ) -> Result<T, Error> {
        self.connection.queue(request);
        self.await_reply(decode)
    }

    /// The request is sent by [`Self::flush`], or by the next call that waits.
    pub fn queue(&mut self, request: &ZkRequest<'_>) {
        self.connection.queue(request);
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.connection.flush().map(drop)
    }

    /// Waits for the next watch event. A reply that came first would be lost, so that is an error.
    pub fn await_event(&mut self) -> Result<WatchedEvent<'static>, Error> {
        loop {
            if let Some(event) = self.take_event() {
                return Ok(event);
            }
            match self.connection.receive()? {
                ServerMessage::Event(event) => keep(event, &mut self.events)?,
                ServerMessage::Reply(reply) => return Err(Error::OutOfOrder(reply.xid)),
                ServerMessage::Pong => {}
            }
        }
    }

    /// The reply to the oldest open request.
    pub fn await_reply<T>(
        &mut self,
        decode: impl FnOnce(&mut Reader<'_>) -> Result<T, DecodeError>,
    ) -> Result<T, Error> {
        self.take_reply(|reply| Ok(decode(&mut Reader::new(reply.map_err(Error::Refused)?))?))?
    }

    fn take_reply<T>(&mut self, take: impl FnOnce(Result<&[u8], ErrorCode>) -> T) -> Result<T, Error> {
        loop {
            match self.connection.receive()? {
                ServerMessage::Reply(reply) => return Ok(take(reply.outcome)),
                ServerMessage::Event(event) => keep(event, &mut self.events)?,
                ServerMessage::Pong => {}
            }
        }
    }
}

fn keep(
    WatchedEvent { kind, zxid, path }: WatchedEvent<'_>,
    events: &mut VecDeque<WatchedEvent<'static>>,
) -> Result<(), Error> {
    if events.len() == MAX_WAITING_EVENTS {
        return Err(Error::TooManyEvents);
    }
    events.push_back(WatchedEvent { kind, zxid, path: path.into_owned().into() });
    Ok(())
}
