//! Calls to the control socket of a server on this machine.

use std::io;
use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use super::http::AdminClient;
use crate::admin::control_socket;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const WHO_MAY: &str = "run this as the server's user, or as root";

/// `None` if no server listens in `data_dir`.
pub fn reach(data_dir: &Path) -> Result<Option<AdminClient>> {
    let socket = control_socket::path(data_dir);
    match control_socket::connect(data_dir, CONNECT_TIMEOUT) {
        Ok(_) => Ok(Some(AdminClient::through(ControlConnector(data_dir.into()), &socket))),
        Err(error) if control_socket::is_absent(&error) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("cannot use the control socket {socket:?}: {error}; {WHO_MAY}")
        }
        Err(error) => bail!("cannot use the control socket {socket:?}: {error}"),
    }
}

#[derive(Debug)]
struct ControlConnector(PathBuf);

#[derive(Debug)]
struct ControlTransport {
    stream: UnixStream,
    buffers: LazyBuffers,
}

impl Connector for ControlConnector {
    type Out = ControlTransport;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<ControlTransport>, ureq::Error> {
        let stream = control_socket::connect(&self.0, CONNECT_TIMEOUT)?;
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(ControlTransport { stream, buffers }))
    }
}

impl Transport for ControlTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        Ok(self.stream.write_all(&self.buffers.output()[..amount]).map_err(explain)?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.set_read_timeout(timeout.not_zero().map(|left| *left))?;
        // With a timeout a read is not restarted, and the doctor's trial of io_uring interrupts one.
        let read = || rustix::io::read(&self.stream, &mut *self.buffers.input_append_buf());
        let count = rustix::io::retry_on_intr(read).map_err(|error| explain(error.into()))?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    /// Each call gets a new connection, so none is found closed for being idle.
    fn is_open(&mut self) -> bool {
        false
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the server did not answer in time"),
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            io::Error::other(format!("the server hung up; unless it has stopped, {WHO_MAY}"))
        }
        _ => error,
    }
}
