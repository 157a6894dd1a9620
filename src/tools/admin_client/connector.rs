//! Connects ureq through streams of our own: the control socket, or ringkeeper's TLS, which reads Java's
//! stores and verifies certificates as the server does.

use std::io;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::admin::control_socket;
use crate::client::Host;
use crate::security::tls::{BlockingStream, TlsContext};

pub(super) const WHO_MAY: &str = "run this as the server's user, or as root";
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
/// For an answer that has no time limit as a whole.
const MAX_SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub enum AdminRoute {
    /// The control socket in this `dataDir`.
    Control(PathBuf),
    Network(Option<Arc<TlsContext>>),
}

#[derive(Debug)]
pub struct AdminConnector {
    pub route: AdminRoute,
    /// Gets each stream that ureq is done with.
    pub finished: Option<Sender<BlockingStream>>,
}

#[derive(Debug)]
pub struct AdminTransport {
    /// `None` only while this is dropped.
    stream: Option<BlockingStream>,
    buffers: LazyBuffers,
    route: AdminRoute,
    finished: Option<Sender<BlockingStream>>,
}

impl Connector for AdminConnector {
    type Out = AdminTransport;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<AdminTransport>, ureq::Error> {
        let timeout = details.config.timeouts().connect.expect("the agent sets one");
        let stream = match &self.route {
            AdminRoute::Control(data_dir) => {
                // Reads, writes and timeouts are the same on every stream socket.
                BlockingStream::new(OwnedFd::from(control_socket::connect(data_dir, timeout)?).into(), None)
            }
            AdminRoute::Network(tls) => {
                let name = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).into();
                let port =
                    details.uri.port_u16().unwrap_or(if tls.is_some() { HTTPS_PORT } else { HTTP_PORT });
                Host { name, port }.open(tls.as_deref(), timeout).map_err(io::Error::other)?
            }
        };
        Ok(Some(AdminTransport {
            stream: Some(stream),
            buffers: LazyBuffers::new(
                details.config.input_buffer_size(),
                details.config.output_buffer_size(),
            ),
            route: self.route.clone(),
            finished: self.finished.clone(),
        }))
    }
}

impl AdminRoute {
    fn explain(&self, error: io::Error) -> io::Error {
        match (error.kind(), self) {
            (ErrorKind::WouldBlock | ErrorKind::TimedOut, _) => {
                io::Error::new(ErrorKind::TimedOut, "the server did not answer in time")
            }
            (ErrorKind::BrokenPipe | ErrorKind::ConnectionReset, Self::Control(_)) => {
                io::Error::other(format!("the server hung up; unless it has stopped, {WHO_MAY}"))
            }
            _ => error,
        }
    }
}

impl Transport for AdminTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        let stream = self.stream.as_mut().expect("only `drop` takes it");
        Ok(stream.write_all(&self.buffers.output()[..amount]).map_err(|error| self.route.explain(error))?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        let stream = self.stream.as_mut().expect("only `drop` takes it");
        stream.socket().set_read_timeout(Some(timeout.not_zero().map_or(MAX_SILENCE, |left| *left)))?;
        let count = loop {
            match stream.read(self.buffers.input_append_buf()) {
                // With a timeout a read is not restarted, and the doctor's trial of io_uring interrupts one.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read.map_err(|error| self.route.explain(error))?,
            }
        };
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    /// A SASL exchange needs its connection again. The control socket has none, so each call there gets
    /// a new connection, and none is found closed for being idle.
    fn is_open(&mut self) -> bool {
        matches!(self.route, AdminRoute::Network(_))
    }

    fn is_tls(&self) -> bool {
        matches!(self.route, AdminRoute::Network(Some(_)))
    }
}

impl Drop for AdminTransport {
    fn drop(&mut self) {
        if let (Some(finished), Some(stream)) = (&self.finished, self.stream.take()) {
            // Nobody waits for the stream of a call that has failed.
            let _ = finished.send(stream);
        }
    }
}
