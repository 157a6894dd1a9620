//! Moving the client port when a reconfig gives this member another.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crossbeam_channel::Sender;
use proto::membership::Address;

use super::listen;
use crate::config::Config;
use crate::runtime::client_io::Rebind;

#[derive(Clone)]
pub struct ClientPort {
    /// Where the plain listener is now.
    pub address: Arc<Mutex<Option<Address>>>,
    last_wanted: Option<Address>,
    backlog: Option<i32>,
    rebinds: Sender<Rebind>,
}

impl ClientPort {
    pub fn new(config: &Config, rebinds: Sender<Rebind>) -> Self {
        let address = Arc::new(Mutex::new(config.client_address.clone()));
        Self { address, last_wanted: config.client_address.clone(), backlog: config.listen_backlog, rebinds }
    }

    /// Open connections stay. If the new address cannot be bound, the old one is kept.
    pub fn move_to(&mut self, wanted: &Address) {
        match &mut self.last_wanted {
            None => return tracing::warn!("the client address {wanted} takes effect at the next start"),
            Some(last) if last == wanted => return,
            Some(last) => *last = wanted.clone(),
        }
        let resolved = match listen::resolve(wanted) {
            Ok(resolved) => resolved,
            Err(error) => return tracing::error!("cannot move the client port to {wanted}: {error}"),
        };
        let address = self.address.clone();
        let backlog = self.backlog;
        let wanted = wanted.clone();
        let rebind = move |old: TcpListener| {
            let was = old.local_addr()?;
            // Closed first, since the old and the new address may be one port on different interfaces.
            drop(old);
            let moved = listen::bind_once(resolved, backlog).inspect(|_| {
                tracing::info!("listening for clients on {resolved}, in place of {was}");
                *address.lock().expect("a panic ends the process") = Some(wanted);
            });
            moved.or_else(|error| {
                tracing::error!("cannot move the client port to {resolved}, and keeping {was}: {error}");
                listen::bind_once(was, backlog)
            })
        };
        self.rebinds.send(Box::new(rebind)).expect("the acceptor lives as long as the process");
    }
}
