//! Calls to a server's admin port or control socket.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use ureq::config::{Config, ConfigBuilder};
use ureq::http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, UPGRADE, WWW_AUTHENTICATE};
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Body};

use super::connector::{AdminConnector, AdminRoute};
use crate::admin::history::{FaultReason, JSON_LINES_TYPE, StreamFault};
use crate::admin::{SESSION_PROTOCOL, ServerSummary, control_socket};
use crate::client::{ClientSession, Login, ZkClient};
use crate::security::sasl::{DigestService, SaslInitiator};
use crate::terminal::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A large tree takes a while to write, and to send.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(600);
const BODY_TIMEOUT: Duration = Duration::from_secs(3600);
const SESSION_COMMAND: &str = "session";
const MAX_JSON_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct AdminClient {
    agent: Agent,
    route: AdminRoute,
    commands_url: String,
    /// Shown in errors in place of `commands_url`.
    name: String,
    authorization: Option<String>,
    /// Takes the place of `authorization`.
    sasl: Option<Arc<SaslInitiator>>,
}

#[derive(Debug, thiserror::Error)]
enum Denial {
    #[error("{status}; give --auth an identity that has every permission on /{reason}")]
    Identity { status: StatusCode, reason: String },
    #[error(
        "the SASL login was refused; check the --jaas file, and that the server takes SASL. \
         ZooKeeper's admin port takes only --auth"
    )]
    Login,
}

/// Takes `host:port` or a URL. Gives the URL under which the commands are.
pub fn parse_url(text: &str) -> Result<String, String> {
    let url = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let parsed: Uri =
        url.parse().map_err(|error| format!("expected a URL such as http://zk1:8080: {error}"))?;
    if !matches!(parsed.scheme_str(), Some("http" | "https")) {
        return Err("expected a URL that begins http:// or https://".into());
    }
    Ok(format!("{}{}", url.trim_end_matches('/'), if parsed.path() == "/" { "/commands" } else { "" }))
}

/// An answer may take any time, but may not fall silent.
pub fn streaming_agent(route: AdminRoute) -> Agent {
    Agent::with_parts(
        base_config().build(),
        AdminConnector { route, finished: None },
        DefaultResolver::default(),
    )
}

fn base_config() -> ConfigBuilder<AgentScope> {
    // The credential goes to the server that was named, and nowhere else.
    Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
}

fn agent_config() -> Config {
    base_config().timeout_recv_response(Some(RESPONSE_TIMEOUT)).timeout_recv_body(Some(BODY_TIMEOUT)).build()
}

fn agent_through(connector: AdminConnector) -> Agent {
    Agent::with_parts(agent_config(), connector, DefaultResolver::default())
}

impl AdminClient {
    /// For the control socket, which needs no credential.
    pub(super) fn of_control_socket(data_dir: &Path) -> Self {
        let route = AdminRoute::Control(data_dir.into());
        Self {
            agent: agent_through(AdminConnector { route: route.clone(), finished: None }),
            route,
            // The connector ignores the host. An address needs no look-up.
            commands_url: "http://127.0.0.1/commands".into(),
            name: format!("{}:/commands", control_socket::path(data_dir).display()),
            authorization: None,
            sasl: None,
        }
    }

    pub fn new(commands_url: &str, login: &Login) -> Result<Self> {
        let route = AdminRoute::Network(login.tls.clone());
        let agent = match (commands_url.starts_with("https:"), &login.tls) {
            (false, None) => agent_config().into(),
            (true, Some(_)) => agent_through(AdminConnector { route: route.clone(), finished: None }),
            (true, None) => bail!("an https URL needs --trust-store; no authority is trusted by default"),
            (false, Some(_)) => {
                bail!("--trust-store asks for TLS, but {commands_url} does not begin https://")
            }
        };
        // ZooKeeper wants some identity even when the root is open to all, and an ACL may name our address.
        let authorization =
            Some(login.auth.as_ref().map_or("ip".into(), |who| format!("{} {}", who.scheme, who.secret)));
        let sasl = login.sasl.clone().filter(|_| login.auth.is_none());
        Ok(Self {
            agent,
            route,
            commands_url: commands_url.into(),
            name: commands_url.into(),
            authorization,
            sasl,
        })
    }

    /// With SASL, the request is repeated with each token.
    fn call(&self, method: Method, command: &str, timeout: Option<Duration>) -> Result<Response<Body>> {
        let url = format!("{}/{command}", self.commands_url);
        let send = |authorization: Option<&str>| {
            let mut request = Request::builder().method(&method).uri(&url);
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization.trim());
            }
            if command == SESSION_COMMAND {
                request = request.header(CONNECTION, "upgrade").header(UPGRADE, SESSION_PROTOCOL);
            }
            // Otherwise a POST is chunked, and a server that reads no bodies may close after it.
            let request = if method == Method::POST { request.header(CONTENT_LENGTH, 0) } else { request };
            let request = self.agent.configure_request(request.body(())?).timeout_global(timeout).build();
            self.agent.run(request).map_err(explain)
        };
        let Some(sasl) = &self.sasl else { return send(self.authorization.as_deref()) };
        let uri = url.parse::<Uri>()?;
        let mut last = None::<Response<Body>>;
        sasl.authenticate(DigestService::CLIENTS, uri.host().unwrap_or_default(), |token| {
            // The exchange belongs to a connection, which is free again once its answer has been read.
            last.take().map(check);
            let response = last.insert(send(Some(&format!("sasl {}", BASE64_STANDARD.encode(token))))?);
            let reply =
                response.headers().get(WWW_AUTHENTICATE).and_then(|it| it.as_bytes().strip_prefix(b"sasl"));
            let reply = match (reply, response.status()) {
                (Some(reply), _) => reply,
                // An overloaded server, or a proxy without its server, has not judged the login.
                (None, status) if status.is_server_error() => bail!("{status} during the SASL login"),
                (None, _) => bail!(Denial::Login),
            };
            anyhow::Ok(BASE64_STANDARD.decode(reply.trim_ascii())?)
        })?;
        Ok(last.expect("an exchange has a step"))
    }

    /// Opens a ZooKeeper session that has the super user's rights, on a connection of its own.
    pub fn session(&self) -> Result<ZkClient> {
        let (finished, streams) = crossbeam_channel::unbounded();
        let agent = agent_through(AdminConnector { route: self.route.clone(), finished: Some(finished) });
        let open = || {
            let response = Self { agent, ..self.clone() }.call(Method::POST, SESSION_COMMAND, None)?;
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                return Err(check(response).err().unwrap_or(anyhow!("the answer is not a session")));
            }
            // ureq lets go of a connection that has switched protocols. The server then waits for us, so
            // ureq has read nothing ahead.
            drop(response);
            let stream = streams.try_iter().last().expect("an answer came by a stream");
            let (stream, tls) = stream.into_parts()?;
            Ok(ZkClient::over(stream, tls, &ClientSession::operator())?)
        };
        open().context(self.describe(SESSION_COMMAND))
    }

    /// This client, but failing when the server is silent for some seconds, and never for a long answer.
    pub fn for_streams(&self) -> Self {
        Self { agent: streaming_agent(self.route.clone()), ..self.clone() }
    }

    /// For a command that answers with lines of JSON, even when it refuses.
    pub(super) fn lines(&self, command: &str) -> Result<Body> {
        let call = || {
            let response = match self.for_streams().call(Method::GET, command, None) {
                Err(error) if Self::is_denial(&error) => {
                    bail!(StreamFault::new(FaultReason::BadRequest, error.to_string()))
                }
                response => response?,
            };
            if response.body().mime_type() == Some(JSON_LINES_TYPE) {
                return Ok(response.into_body());
            }
            let status = response.status();
            let error = check(response).err().unwrap_or(anyhow!("the answer is not a stream")).to_string();
            let is_unknown = error.starts_with("Unknown command");
            let reason = if is_unknown || status.is_client_error() {
                FaultReason::BadRequest
            } else {
                FaultReason::NotServing
            };
            Err(StreamFault::new(reason, error).into())
        };
        call().map_err(|error: anyhow::Error| error.context(self.describe(command)))
    }

    /// For a command that answers with a file.
    pub fn download(&self, command: &str) -> Result<Response<Body>> {
        let call = || {
            let response = self.call(Method::GET, command, None)?;
            if response.status().is_success()
                && response.body().mime_type() == Some("application/octet-stream")
            {
                return Ok(response);
            }
            Err(check(response).err().unwrap_or(anyhow!("the answer is not a file")))
        };
        call().context(self.describe(command))
    }

    /// Gives the fields of the answer.
    pub fn post(&self, command: &str) -> Result<Value> {
        self.call(Method::POST, command, None).and_then(check).context(self.describe(command))
    }

    pub fn get(&self, command: &str, timeout: Duration) -> Result<Value> {
        self.call(Method::GET, command, Some(timeout)).and_then(check).context(self.describe(command))
    }

    /// Whether a call failed for its credential, so that another try would fail too.
    pub fn is_denial(error: &anyhow::Error) -> bool {
        error.is::<Denial>()
    }

    pub fn summary(&self, timeout: Duration) -> Result<ServerSummary> {
        let answer = self.call(Method::GET, "summary", Some(timeout)).and_then(check);
        answer.and_then(|answer| Ok(serde_json::from_value(answer)?)).context(self.describe("summary"))
    }

    fn describe(&self, command: &str) -> String {
        format!("{}/{}", self.name, command.split('?').next().unwrap_or_default())
    }
}

/// A client port takes a request for a frame that is too long, and closes.
fn explain(error: ureq::Error) -> anyhow::Error {
    match &error {
        ureq::Error::Io(cause)
            if matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
        {
            anyhow!(
                "the server closed the connection without an answer; is this its admin port, which is usually 8080? Give --admin that port, with https:// and --trust-store if it has TLS"
            )
        }
        ureq::Error::Io(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
            anyhow!(
                "nothing listens there; start the server, or give --admin the port in its admin.serverPort"
            )
        }
        ureq::Error::Protocol(cause) => anyhow!(
            "the answer is not HTTP ({cause}); give --admin the admin port, with https:// and --trust-store if it has TLS"
        ),
        _ => error.into(),
    }
}

/// Most refusals come with status 200, and their reason in the JSON.
fn check(mut response: Response<Body>) -> Result<Value> {
    let body = response.body_mut().with_config().limit(MAX_JSON_BYTES).read_to_vec();
    let answer = body.ok().and_then(|body| serde_json::from_slice::<Value>(&body).ok());
    let reason = answer.as_ref().and_then(|answer| answer["error"].as_str());
    match (response.status(), reason) {
        (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
            let reason = reason.map(|reason| format!(". The server says: {}", text::escape(reason)));
            Err(Denial::Identity { status, reason: reason.unwrap_or_default() }.into())
        }
        (status @ StatusCode::TOO_MANY_REQUESTS, _) => {
            bail!("{status}; wait for admin.rateLimiterIntervalInMS")
        }
        (_, Some(reason)) if reason.starts_with("Unknown command") => {
            bail!("{}; the server is ZooKeeper, or an older ringkeeper", text::escape(reason))
        }
        (_, Some(reason)) => bail!("{}", text::escape(reason)),
        (status @ StatusCode::SERVICE_UNAVAILABLE, _) => bail!("{status}; the command may be disabled"),
        (status, None) if !status.is_success() || answer.is_none() => {
            bail!("{status}, and not a command's answer; is this the admin port?")
        }
        _ => Ok(answer.unwrap_or_default()),
    }
}
