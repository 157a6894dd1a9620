//! HTTP connections, on one thread of their own, and their limits.

use std::io::Write;
use std::net::{IpAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem, thread};

use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use measure::LogThrottle;
use rustix::process::geteuid;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use super::reply::HttpReply;
use super::request::{HttpPeer, HttpRequest, PortKind, PortSecurity};
use super::{credentials, routes};
use crate::admin::monitor::Monitor;
use crate::host::clock;
use crate::logging::throttled::warn_throttled;
use crate::security::sasl::Exchange;
use crate::security::tls::FIRST_BYTE;

/// The limit for each port.
const MAX_CONNECTIONS: usize = 128;
/// Further callers of the control socket wait their turn.
const MAX_CONTROL_CONNECTIONS: usize = 8;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// Replies that may take much memory or time. Further ones wait their turn.
const MAX_LONG_REPLIES: usize = 4;
const CHUNK_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type BodyStream = Channel<Bytes, io::Error>;
type HyperResponse = hyper::Response<Either<Full<Bytes>, BodyStream>>;

struct HttpPort {
    monitor: Arc<Monitor>,
    kind: PortKind,
    security: Arc<PortSecurity>,
    long_replies: Arc<Semaphore>,
    /// Limits worker threads separately, since a worker may outlast its connection.
    workers: Arc<Semaphore>,
}

/// State that is kept between the requests of one connection.
struct HttpConnection {
    peer: HttpPeer,
    subject: Option<String>,
    exchange: Mutex<Exchange>,
}

pub fn serve_port(
    monitor: Arc<Monitor>,
    kind: PortKind,
    security: PortSecurity,
    listener: TcpListener,
) -> io::Result<()> {
    let runtime = new_runtime()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let port = HttpPort::new(monitor, kind, security);
    thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(port.accept(listener)))?;
    Ok(())
}

/// The control socket shares no limit with the ports, so network callers cannot keep an operator
/// waiting.
pub fn serve_control_socket(monitor: Arc<Monitor>, listener: UnixListener) -> io::Result<()> {
    let runtime = new_runtime()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::UnixListener::from_std(listener) })?;
    let port = HttpPort::new(monitor, PortKind::Admin, PortSecurity::default());
    thread::Builder::new()
        .name("control".into())
        .spawn(move || runtime.block_on(port.accept_owners(listener)))?;
    Ok(())
}

fn new_runtime() -> io::Result<runtime::Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}

impl HttpPort {
    fn new(monitor: Arc<Monitor>, kind: PortKind, security: PortSecurity) -> Arc<Self> {
        Arc::new(Self {
            monitor,
            kind,
            security: security.into(),
            long_replies: Semaphore::new(MAX_LONG_REPLIES).into(),
            workers: Semaphore::new(MAX_CONNECTIONS).into(),
        })
    }

    async fn accept_owners(self: Arc<Self>, listener: tokio::net::UnixListener) {
        let permits = Arc::new(Semaphore::new(MAX_CONTROL_CONNECTIONS));
        let own_uid = geteuid().as_raw();
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream))) {
                Ok((uid, stream)) if uid == own_uid || uid == 0 => {
                    let served = self.clone().serve(stream, HttpPeer::Owner { uid }, None);
                    tokio::spawn(async move {
                        served.await;
                        drop(permit);
                    });
                }
                // Possible only if the mode of the socket's file has been changed.
                Ok((uid, _)) => warn_throttled(format_args!(
                    "refused user {uid} on the control socket, which is for user {own_uid} and root"
                )),
                Err(error) => {
                    warn_throttled(format_args!("cannot take a caller of the control socket: {error}"));
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut throttle = LogThrottle::default();
        loop {
            let cause = match (listener.accept().await, permits.clone().try_acquire_owned()) {
                (Ok((stream, peer)), Ok(permit)) => {
                    // A socket that refuses this is broken, which its first read will show.
                    let _ = stream.set_nodelay(true);
                    let served = self.clone().accept_tls(stream, peer.ip());
                    tokio::spawn(async move {
                        if let Err(error) = served.await {
                            warn_throttled(format_args!("refused {peer} on the admin port: {error}"));
                        }
                        drop(permit);
                    });
                    continue;
                }
                (Ok((_, peer)), Err(_)) => format!("from {peer}: {MAX_CONNECTIONS} are open already"),
                (Err(error), _) => {
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    format!("for want of resources: {error}")
                }
            };
            if throttle.allows(clock::now()) {
                tracing::warn!("refused an HTTP connection {cause}");
            }
        }
    }

    /// Does the TLS handshake, if there is one, and then serves the connection. Only the handshake can
    /// fail.
    async fn accept_tls(self: Arc<Self>, stream: TcpStream, peer: IpAddr) -> io::Result<()> {
        let idle_timeout = self.monitor.settings.http.idle_timeout;
        let mut first = [0];
        match &self.security.tls {
            // The caller closed without sending anything, as a port check does.
            Some(_) if timeout(idle_timeout, stream.peek(&mut first)).await?? == 0 => {}
            Some(tls) if first == [FIRST_BYTE] => {
                let handshake = TlsAcceptor::from(tls.context.server_config()?).accept(stream);
                let stream = timeout(idle_timeout, handshake).await??;
                let subject = tls.context.identify(stream.get_ref().1, peer, None)?;
                self.serve(stream, HttpPeer::Network(peer), subject).await;
            }
            Some(tls) if !tls.allows_plain => return Err(io::Error::other("it does not speak TLS")),
            _ => self.serve(stream, HttpPeer::Network(peer), None).await,
        }
        Ok(())
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite,
        peer: HttpPeer,
        subject: Option<String>,
    ) {
        let connection = Arc::new(HttpConnection { peer, subject, exchange: Mutex::default() });
        let idle_timeout = self.monitor.settings.http.idle_timeout;
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(idle_timeout));
        let service = service_fn(|request| self.clone().answer(request, connection.clone()));
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(idle_timeout)
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(Box::pin(stream)), service);
        if let Err(error) = served.await {
            tracing::debug!("an HTTP connection from {peer} ended: {error}");
        }
    }

    /// No route takes a body, so none is ever read.
    async fn answer(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
        connection: Arc<HttpConnection>,
    ) -> io::Result<HyperResponse> {
        let head = request.into_parts().0;
        let subject = connection.subject.clone();
        let kind = self.kind;
        let security = self.security.clone();
        let mut request = HttpRequest { head, kind, security, peer: connection.peer, subject, by_sasl: None };
        let long_reply_permit = match routes::is_long(&self.monitor, &request) {
            true => Some(self.long_replies.clone().acquire_owned().await.map_err(io::Error::other)?),
            false => None,
        };
        let (caller, response) = oneshot::channel();
        let permit = self.workers.clone().acquire_owned().await.map_err(io::Error::other)?;
        let runtime = runtime::Handle::current();
        let work = move || {
            let _context = runtime.enter();
            let challenge = credentials::take_sasl(
                &mut request,
                &mut connection.exchange.lock().expect("a panic ends the process"),
            );
            let reply = routes::answer(&self.monitor, &request);
            deliver(
                challenge.iter().fold(reply, |reply, it| reply.with_header("www-authenticate", it)),
                caller,
            );
            drop((long_reply_permit, permit));
        };
        // tokio's own pool panics when it can start no thread, which would end the server.
        if let Err(error) = thread::Builder::new().name("http-worker".into()).spawn(work) {
            let text = format!("the server cannot start a thread: {error}; raise its limit on processes");
            let mut refusal = HyperResponse::new(Either::Left(json!({ "error": text }).to_string().into()));
            *refusal.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            return Ok(refusal);
        }
        response.await.map_err(io::Error::other)
    }
}

/// Sends a short body whole, with its length, and a long one as fast as the caller takes it.
fn deliver(HttpReply { status, headers, body }: HttpReply<'_>, caller: oneshot::Sender<HyperResponse>) {
    let mut head = hyper::Response::new(());
    *head.status_mut() = status;
    *head.headers_mut() = headers;
    let (chunks, stream) = Channel::new(1);
    let mut out =
        BodyWriter { unsent: Some(UnsentHead { head, stream, caller }), chunks, buffer: Vec::new() };
    match (body(&mut out), out.unsent.take()) {
        (Ok(()), Some(UnsentHead { head, caller, .. })) => {
            drop(caller.send(head.map(|()| Either::Left(out.buffer.into()))))
        }
        (Ok(()), None) => drop(out.flush()),
        // The connection is aborted, so that the caller does not take a partial body for a complete
        // one.
        (Err(error), _) => out.chunks.abort(error),
    }
}

struct BodyWriter {
    unsent: Option<UnsentHead>,
    chunks: Sender<Bytes, io::Error>,
    buffer: Vec<u8>,
}

/// The head waits until the body is complete or outgrows one chunk, which decides its length header.
struct UnsentHead {
    head: hyper::Response<()>,
    stream: BodyStream,
    caller: oneshot::Sender<HyperResponse>,
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        self.buffer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(UnsentHead { head, stream, caller }) = self.unsent.take() {
            // If the caller has gone, so has the stream, and the send below fails.
            drop(caller.send(head.map(|()| Either::Right(stream))));
        }
        let sent = self.chunks.send_data(mem::take(&mut self.buffer).into());
        runtime::Handle::current().block_on(sent).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
