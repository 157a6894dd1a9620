//! HTTP connections, on one thread of their own, and their limits.

use std::net::{IpAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use bytes::Bytes;
use http_body_util::channel::Channel;
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue, UPGRADE, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::geteuid;
use serde_json::json;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use super::callers::{CallerActivity, HttpCallers, WatchedStream};
use super::reply::{HttpBody, HttpReply, LongBody};
use super::request::{HttpPeer, HttpRequest, PortKind, PortSecurity};
use super::tunnel::Tunnel;
use super::{credentials, routes};
use crate::admin::answers::TOO_MANY_READERS;
use crate::admin::monitor::Monitor;
use crate::host::descriptors::long_readers;
use crate::host::sockets::limit_unsent;
use crate::logging::throttled::warn_throttled;
use crate::security::sasl::Exchange;
use crate::security::tls::{FIRST_BYTE, explain};
use crate::spare_descriptors;

const MAX_HEAD_BYTES: usize = 16 << 10;
/// Small, so that a slow reader's progress shows within the idle timeout.
const CONTROL_SEND_BUFFER: usize = 32 << 10;
/// The caller's socket, and both ends of a socket pair.
const TUNNEL_DESCRIPTORS: u32 = 3;
/// The caller's socket, and a log.
const ENDLESS_DESCRIPTORS: u32 = 2;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type BodyStream = Channel<Bytes, io::Error>;
type HyperResponse = hyper::Response<Either<Full<Bytes>, BodyStream>>;

struct HttpPort {
    monitor: Arc<Monitor>,
    kind: PortKind,
    security: Arc<PortSecurity>,
    max_connections: usize,
    long_readers: Arc<Semaphore>,
    /// Limits worker threads separately, since a worker may outlast its connection.
    workers: Arc<Semaphore>,
}

/// State that is kept between the requests of one connection.
struct HttpConnection {
    peer: HttpPeer,
    subject: Option<String>,
    exchange: Mutex<Exchange>,
    activity: CallerActivity,
    /// What follows the last answer, if that answer switches protocols.
    tunnel: Mutex<Option<(Tunnel, OwnedSemaphorePermit)>>,
}

pub fn serve_port(
    monitor: Arc<Monitor>,
    kind: PortKind,
    security: PortSecurity,
    listener: TcpListener,
    max_connections: usize,
) -> io::Result<()> {
    if kind == PortKind::Admin {
        let address = listener.local_addr()?;
        monitor.page.get_or_init(|| (address, security.tls.is_some()));
    }
    let runtime = new_runtime()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let port = HttpPort::new(monitor, kind, security, max_connections);
    thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(port.accept(listener)))?;
    Ok(())
}

/// The control socket shares no limit with the ports, so network callers cannot keep an operator
/// waiting.
pub fn serve_control_socket(
    monitor: Arc<Monitor>,
    listener: UnixListener,
    max_connections: usize,
) -> io::Result<()> {
    let runtime = new_runtime()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::UnixListener::from_std(listener) })?;
    let port = HttpPort::new(monitor, PortKind::Admin, PortSecurity::default(), max_connections);
    thread::Builder::new()
        .name("control".into())
        .spawn(move || runtime.block_on(port.accept_owners(listener)))?;
    Ok(())
}

fn new_runtime() -> io::Result<runtime::Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}

impl HttpPort {
    fn new(
        monitor: Arc<Monitor>,
        kind: PortKind,
        security: PortSecurity,
        max_connections: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            monitor,
            kind,
            security: security.into(),
            max_connections,
            long_readers: Semaphore::new(long_readers(max_connections)).into(),
            workers: Semaphore::new(max_connections).into(),
        })
    }

    async fn accept_owners(self: Arc<Self>, listener: tokio::net::UnixListener) {
        let mut callers = HttpCallers::new(self.max_connections);
        let own_uid = geteuid().as_raw();
        loop {
            let (stream, _) = next_caller(|| listener.accept(), &mut callers).await;
            match stream.peer_cred().map(|credentials| credentials.uid()) {
                Ok(uid) if uid == own_uid || uid == 0 => {
                    // A socket that refuses this is broken, which its first read will show.
                    let _ = SockRef::from(&stream).set_send_buffer_size(CONTROL_SEND_BUFFER);
                    let peer = HttpPeer::Owner { uid };
                    callers.add(|activity| self.clone().serve(stream, peer, None, activity)).await;
                }
                // Possible only if the mode of the socket's file has been changed.
                Ok(uid) => warn_throttled(format_args!(
                    "refused user {uid} on the control socket, which is for user {own_uid} and root"
                )),
                Err(error) => {
                    warn_throttled(format_args!("cannot identify a caller of the control socket: {error}"))
                }
            }
        }
    }

    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener) {
        let mut callers = HttpCallers::new(self.max_connections);
        loop {
            let (stream, peer) = next_caller(|| listener.accept(), &mut callers).await;
            // A socket that refuses this is broken, which its first read will show.
            let _ = stream.set_nodelay(true);
            limit_unsent(&stream);
            let port = self.clone();
            let serve = |activity| async move {
                if let Err(error) = port.accept_tls(stream, peer.ip(), activity).await {
                    warn_throttled(format_args!("refused {peer} on the admin port: {error}"));
                }
            };
            callers.add(serve).await;
        }
    }

    /// Does the TLS handshake, if there is one, and then serves the connection. Only the handshake can
    /// fail.
    async fn accept_tls(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        activity: CallerActivity,
    ) -> io::Result<()> {
        let idle_timeout = self.monitor.settings.http.idle_timeout;
        let mut first = [0];
        match &self.security.tls {
            // The caller closed without sending anything, as a port check does.
            Some(_) if timeout(idle_timeout, stream.peek(&mut first)).await?? == 0 => {}
            Some(tls) if first == [FIRST_BYTE] => {
                let handshake = TlsAcceptor::from(tls.context.server_config()?).accept(stream);
                let stream = timeout(idle_timeout, handshake).await?.map_err(explain)?;
                let subject = tls.context.identify(stream.get_ref().1, peer, None)?;
                self.serve(stream, HttpPeer::Network(peer), subject, activity).await;
            }
            Some(tls) if !tls.allows_plain => return Err(io::Error::other("it does not speak TLS")),
            _ => self.serve(stream, HttpPeer::Network(peer), None, activity).await,
        }
        Ok(())
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        peer: HttpPeer,
        subject: Option<String>,
        activity: CallerActivity,
    ) {
        let connection = Arc::new(HttpConnection {
            peer,
            subject,
            exchange: Mutex::default(),
            activity: activity.clone(),
            tunnel: Mutex::default(),
        });
        let idle_timeout = self.monitor.settings.http.idle_timeout;
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(idle_timeout));
        let service = service_fn(|request| self.clone().answer(request, connection.clone()));
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(idle_timeout)
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(WatchedStream { stream: Box::pin(stream), activity }), service);
        if let Err(error) = served.with_upgrades().await {
            return tracing::debug!("an HTTP connection from {peer} ended: {error}");
        }
        let tunnel = connection.tunnel.lock().expect("a panic ends the process").take();
        if let Some((tunnel, _permit)) = tunnel {
            let _unfinished = connection.activity.begin_answer();
            if let Err(error) = tunnel.run().await {
                tracing::debug!("the session of {peer} lost its connection: {error}");
            }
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
        let activity = connection.activity.clone();
        let _unfinished = activity.begin_answer();
        let (caller, response) = oneshot::channel();
        let permit = self.workers.clone().acquire_owned().await.map_err(io::Error::other)?;
        let work = move || {
            let challenge = credentials::take_sasl(
                &mut request,
                &mut connection.exchange.lock().expect("a panic ends the process"),
            );
            let reply = routes::answer(&self.monitor, &request);
            let reply = challenge.iter().fold(reply, |reply, it| reply.with_header("www-authenticate", it));
            drop(caller.send(self.respond(reply, &connection)));
            drop(permit);
        };
        // tokio's own pool panics when it can start no thread, which would end the server.
        let mut response = match thread::Builder::new().name("http-worker".into()).spawn(work) {
            Ok(_) => response.await.map_err(io::Error::other)??,
            Err(error) => unavailable(&format!(
                "the server cannot start a thread: {error}; raise its limit on processes"
            )),
        };
        // A SASL exchange needs its connection for the next step, and so does a tunnel.
        let goes_on = [WWW_AUTHENTICATE, UPGRADE].iter().any(|name| response.headers().contains_key(name));
        if activity.must_make_way() && !goes_on {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// Never waits for the caller.
    fn respond(&self, reply: HttpReply<'_>, connection: &HttpConnection) -> io::Result<HyperResponse> {
        let HttpReply { status, mut headers, body } = reply;
        let mut response = HyperResponse::new(match body {
            HttpBody::Short(write) => {
                let mut bytes = Vec::new();
                write(&mut bytes)?;
                Either::Left(bytes.into())
            }
            HttpBody::Long(body) => {
                headers.insert(CONTENT_LENGTH, body.len.into());
                let Some(stream) = self.stream(body, &connection.activity) else {
                    return Ok(unavailable(TOO_MANY_READERS));
                };
                Either::Right(stream)
            }
            HttpBody::Endless(chunks) => {
                let Ok(permit) = self.long_readers.clone().try_acquire_many_owned(ENDLESS_DESCRIPTORS) else {
                    return Ok(unavailable(TOO_MANY_READERS));
                };
                match send_from_thread(chunks, (permit, connection.activity.begin_answer())) {
                    Ok(stream) => Either::Right(stream),
                    Err(error) => {
                        return Ok(unavailable(&format!("the server cannot start a thread: {error}")));
                    }
                }
            }
            HttpBody::Tunnel(tunnel) => {
                let Ok(permit) = self.long_readers.clone().try_acquire_many_owned(TUNNEL_DESCRIPTORS) else {
                    return Ok(unavailable(TOO_MANY_READERS));
                };
                *connection.tunnel.lock().expect("a panic ends the process") = Some((tunnel, permit));
                Either::Left(Full::default())
            }
        });
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    /// `None` if one more long reader would leave no room for probes.
    fn stream(&self, body: LongBody, activity: &CallerActivity) -> Option<BodyStream> {
        let descriptors = 1 + u32::from(body.holds_descriptor);
        let permit = self.long_readers.clone().try_acquire_many_owned(descriptors).ok()?;
        let unfinished = activity.begin_answer();
        let (mut out, stream) = Channel::new(1);
        self.monitor.sender.spawn(async move {
            for chunk in body.chunks {
                let Ok(chunk) = chunk.inspect_err(|error| tracing::warn!("cannot read an answer: {error}"))
                else {
                    // The body is shorter than its stated length, which tells the caller.
                    break;
                };
                if out.send_data(chunk).await.is_err() {
                    break;
                }
            }
            drop((permit, unfinished));
        });
        Some(stream)
    }
}

/// `held` is dropped when the chunks end, or the caller goes.
fn send_from_thread(
    chunks: Box<dyn Iterator<Item = Bytes> + Send>,
    held: impl Send + 'static,
) -> io::Result<BodyStream> {
    let (mut out, stream) = Channel::new(1);
    thread::Builder::new().name("http-stream".into()).spawn(move || {
        let runtime = runtime::Builder::new_current_thread().build().expect("it opens no descriptor");
        for chunk in chunks {
            if runtime.block_on(out.send_data(chunk)).is_err() {
                break;
            }
        }
        drop(held);
    })?;
    Ok(stream)
}

async fn next_caller<T, F>(accept: impl Fn() -> F, callers: &mut HttpCallers) -> T
where
    F: Future<Output = io::Result<T>>,
{
    loop {
        let accepted = match spare_descriptors::replenish() {
            Ok(()) => accept().await,
            Err(error) => Err(error),
        };
        let error = match accepted {
            Ok(caller) => return caller,
            Err(error) => error,
        };
        warn_throttled(format_args!("cannot accept an HTTP connection for now: {error}"));
        if !(spare_descriptors::is_shortage(&error) && callers.close_longest_idle().await) {
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    }
}

fn unavailable(reason: &str) -> HyperResponse {
    let mut refusal = HyperResponse::new(Either::Left(json!({ "error": reason }).to_string().into()));
    *refusal.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    refusal
}
