//! Connects ureq through ringkeeper's TLS, which reads Java's stores and verifies certificates as the
//! server does.

use std::io;
use std::io::{Read, Write};
use std::sync::Arc;

use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::client::Host;
use crate::security::tls::{BlockingStream, TlsContext};

const HTTPS_PORT: u16 = 443;

#[derive(Debug)]
pub struct TlsConnector(pub Arc<TlsContext>);

#[derive(Debug)]
pub struct TlsTransport {
    stream: BlockingStream,
    buffers: LazyBuffers,
}

impl Connector for TlsConnector {
    type Out = TlsTransport;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<TlsTransport>, ureq::Error> {
        let name = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).into();
        let host = Host { name, port: details.uri.port_u16().unwrap_or(HTTPS_PORT) };
        let timeout = details.config.timeouts().connect.expect("the agent sets one");
        let stream = host.open(Some(&self.0), timeout).map_err(io::Error::other)?;
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(TlsTransport { stream, buffers }))
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.socket().set_read_timeout(timeout.not_zero().map(|left| *left))?;
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    /// A connection is reused only immediately, for the next step of a SASL exchange.
    fn is_open(&mut self) -> bool {
        true
    }

    fn is_tls(&self) -> bool {
        true
    }
}
