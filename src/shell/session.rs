//! The shell's session. A background thread keeps it alive and reconnects it between commands.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use proto::read::{WatchList, WatcherType};
use proto::{DecodeError, ErrorCode, EventKind, Reader, SessionId, Zxid};
use state::tree::path;

use super::failure::{CallError, ShellResult};
use super::format::print;
use super::syntax::check_path;
use super::target::ConnectTarget;
use super::watches::WatchRegistry;
use crate::client::{ClientSession, ConnectOptions, Credential, Error, ZkClient, ZkRequest};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A server that is still looking for its leader closes connections.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct SharedSession(Arc<Mutex<ShellSession>>);

impl SharedSession {
    pub fn new(session: ShellSession) -> Self {
        let shared = Self(Arc::new(Mutex::new(session)));
        let keeper = shared.clone();
        thread::spawn(move || {
            loop {
                let pause = keeper.lock().keep_alive();
                thread::sleep(pause);
            }
        });
        shared
    }

    pub fn lock(&self) -> MutexGuard<'_, ShellSession> {
        self.0.lock().expect("a panic ends the process")
    }
}

enum ShellSessionState {
    Closed,
    Connecting(ClientSession),
    Connected { client: Box<ZkClient>, heard: Instant, pinged: Instant },
}

pub(super) struct ShellSession {
    target: ConnectTarget,
    state: ShellSessionState,
    credentials: Vec<Credential>,
    watches: WatchRegistry,
    pub prints_watches: bool,
    /// Prints an event, above the prompt if there is one.
    pub print_event: Box<dyn FnMut(String) + Send>,
}

impl ShellSession {
    pub fn new(target: ConnectTarget) -> Self {
        Self {
            target,
            state: ShellSessionState::Closed,
            credentials: Vec::new(),
            watches: WatchRegistry::default(),
            prints_watches: true,
            print_event: Box::new(print),
        }
    }

    pub fn describe(&self) -> String {
        let state = match self.state {
            ShellSessionState::Closed => "CLOSED",
            ShellSessionState::Connecting(_) => "CONNECTING",
            ShellSessionState::Connected { .. } => "CONNECTED",
        };
        format!("{}{}({state})", self.target.client.servers, self.target.chroot)
    }

    pub fn connect_options(&self) -> &ConnectOptions {
        &self.target.client
    }

    /// Opens a new session.
    pub fn open(&mut self) -> ShellResult {
        let mut session = ClientSession::request(self.target.timeout);
        session.accepts_read_only = self.target.read_only;
        self.credentials.clear();
        self.watches = WatchRegistry::default();
        let servers = self.target.client.servers.clone();
        let deadline = Instant::now() + ELECTION_TIMEOUT.min(self.target.timeout);
        loop {
            match self.attach(&session) {
                Err(Error::Closed) if Instant::now() < deadline => thread::sleep(RETRY_INTERVAL),
                outcome => {
                    let cause = outcome.map_err(|error| self.target.client.explain_failure(&error));
                    return Ok(cause.map_err(|cause| format!("Cannot connect to {servers}: {cause}"))?);
                }
            }
        }
    }

    pub fn connect(&mut self, connect_string: Option<&str>) -> ShellResult {
        connect_string.map(|text| self.target.set_connect_string(text)).transpose()?;
        self.close();
        self.open()
    }

    pub fn close(&mut self) {
        if let ShellSessionState::Connected { client, .. } =
            std::mem::replace(&mut self.state, ShellSessionState::Closed)
        {
            // A session that cannot be closed expires.
            let _ = client.close();
        }
    }

    fn attach(&mut self, session: &ClientSession) -> Result<(), Error> {
        let first = fastrand::usize(..);
        let mut client = ZkClient::connect(&self.target.client, first, session, CONNECT_TIMEOUT)?;
        for credential in &self.credentials {
            client.call(&ZkRequest::Auth(credential), |_| Ok(()))?;
        }
        self.watches.restore(&mut client, session.last_zxid)?;
        let now = Instant::now();
        self.state = ShellSessionState::Connected { client: Box::new(client), heard: now, pinged: now };
        if session.id != SessionId::NONE {
            self.report_state("SyncConnected");
        }
        Ok(())
    }

    fn resume(&mut self) {
        let ShellSessionState::Connecting(session) = &self.state else { return };
        if let Err(Error::Expired) = self.attach(&session.clone()) {
            self.state = ShellSessionState::Closed;
            self.report_state("Expired");
        }
    }

    fn lose_connection(&mut self) {
        if let ShellSessionState::Connected { client, .. } = &self.state {
            self.state = ShellSessionState::Connecting(client.session().clone());
            self.report_state("Disconnected");
        }
    }

    /// Reconnects, reads events and pings, as needed. Returns how long to wait before the next call.
    fn keep_alive(&mut self) -> Duration {
        self.resume();
        let ShellSessionState::Connected { client, heard, pinged } = &mut self.state else {
            return RETRY_INTERVAL;
        };
        let interval = client.session().timeout / 3;
        let mut exchange = || {
            if client.poll()? {
                *heard = Instant::now();
            }
            match pinged.elapsed() > interval {
                true if heard < pinged => Err(Error::TimedOut),
                true => client.ping().map(|()| *pinged = Instant::now()),
                false => Ok(()),
            }
        };
        let outcome = exchange();
        self.report_events();
        if outcome.is_err() {
            self.lose_connection();
        }
        POLL_INTERVAL
    }

    fn report_events(&mut self) {
        while let ShellSessionState::Connected { client, .. } = &mut self.state
            && let Some(event) = client.take_event()
        {
            self.watches.note_fired(event.kind, &event.path);
            let kind = match event.kind {
                EventKind::Created => "NodeCreated",
                EventKind::Deleted => "NodeDeleted",
                EventKind::DataChanged => "NodeDataChanged",
                EventKind::ChildrenChanged => "NodeChildrenChanged",
            };
            self.report("SyncConnected", kind, self.client_path(&event.path), event.zxid);
        }
    }

    fn report_state(&mut self, state: &str) {
        self.report(state, "None", "null", Zxid::NONE);
    }

    fn report(&mut self, state: &str, kind: &str, path: &str, Zxid(zxid): Zxid) {
        if self.prints_watches {
            (self.print_event)(format!(
                "\nWATCHER::\n\nWatchedEvent state:{state} type:{kind} path:{path} zxid: {zxid}"
            ));
        }
    }

    /// The server's name for a user's path.
    pub fn server_path(&self, path: &str) -> String {
        path::shown(&format!("{}{}", self.target.chroot, path::stored(path))).to_owned()
    }

    /// The user's name for a server's path.
    pub fn client_path<'a>(&self, path: &'a str) -> &'a str {
        let below =
            path.strip_prefix(&self.target.chroot).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        path::shown(below.unwrap_or(path))
    }

    /// Checks a user's path, and gives the server's name for it.
    pub fn resolve(&self, path: &str) -> Result<String, CallError> {
        check_path(path).map(|()| self.server_path(path)).map_err(CallError::Unsent)
    }

    /// `about` is the path that a refusal names.
    pub fn call<T>(
        &mut self,
        about: &str,
        request: &ZkRequest<'_>,
        decode: impl FnOnce(&mut Reader<'_>) -> Result<T, DecodeError>,
    ) -> Result<T, CallError> {
        self.resume();
        let result = match &mut self.state {
            ShellSessionState::Closed => return Err(CallError::Unsent("Not connected".into())),
            ShellSessionState::Connecting(_) => Err(Error::Closed),
            ShellSessionState::Connected { client, heard, .. } => {
                let result = client.call(request, decode);
                *heard = Instant::now();
                result
            }
        };
        self.report_events();
        result.map_err(|error| match error {
            Error::Refused(code) => CallError::Refused(code, about.into()),
            _ => {
                self.lose_connection();
                CallError::Refused(ErrorCode::ConnectionLoss, about.into())
            }
        })
    }

    pub fn add_auth(&mut self, credential: Credential) -> ShellResult {
        self.call("", &ZkRequest::Auth(&credential), |_| Ok(()))?;
        if !self.credentials.contains(&credential) {
            self.credentials.push(credential);
        }
        Ok(())
    }

    pub fn note_watch(&mut self, list: WatchList, server_path: String) {
        self.watches.add(list, server_path);
    }

    pub fn forget_watches(&mut self, which: WatcherType, path: &str) {
        for event in self.watches.remove(which, &self.server_path(path)) {
            self.report("SyncConnected", event, path, Zxid::NONE);
        }
    }
}
