//! The GSSAPI mechanism (RFC 4752), with keys and tickets found as a `Krb5LoginModule` says.

use std::ffi::{CStr, CString};
use std::sync::Mutex;

use super::gssapi::{CredentialUsage, GssContext, GssCredential, GssName};
use super::jaas::LoginModule;
use super::{SaslError, offered};

/// Both the server's offer and the client's choice: no security layer, and a buffer size of zero.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];

type CredentialStore = Vec<(&'static CStr, CString)>;

/// A server's long-term keys.
pub struct Keytab {
    /// `None` accepts tickets for any principal in the keytab.
    principal: Option<String>,
    store: CredentialStore,
}

/// A client whose ticket is valid, and which has yet to prove that it holds the session key.
pub struct TicketedClient {
    context: GssContext,
    client: String,
    has_offer: bool,
}

impl Keytab {
    pub fn new(module: &LoginModule) -> Result<Self, SaslError> {
        let principal = module.option("principal").filter(|_| module.is_on("useKeyTab"));
        let principal =
            principal.ok_or(SaslError::Setup("a server needs useKeyTab=true and a principal".into()))?;
        let keytab = Self {
            principal: (principal != "*").then(|| principal.to_owned()),
            store: file(c"keytab", module.option("keyTab"))?,
        };
        keytab.credential()?;
        Ok(keytab)
    }

    fn credential(&self) -> Result<GssCredential, SaslError> {
        let name = self.principal.as_deref().map(GssName::principal).transpose()?;
        GssCredential::acquire(name.as_ref(), CredentialUsage::Accept, &self.store)
    }

    /// Takes the client's first token.
    pub fn accept(&self, token: &[u8]) -> Result<(TicketedClient, Vec<u8>), SaslError> {
        let (context, client, reply) = GssContext::accept(&self.credential()?, token)?;
        let mut ticketed = TicketedClient { context, client: client.text()?, has_offer: false };
        let reply = if reply.is_empty() { ticketed.offer()? } else { reply };
        Ok((ticketed, reply))
    }
}

impl TicketedClient {
    pub fn has_offer(&self) -> bool {
        self.has_offer
    }

    pub fn offer(&mut self) -> Result<Vec<u8>, SaslError> {
        self.has_offer = true;
        self.context.wrap(&NO_LAYER)
    }

    /// Returns the client's principal. The name that it asks to act as is ignored.
    pub fn finish(mut self, choice: &[u8]) -> Result<String, SaslError> {
        match self.context.unwrap(choice)?[..] {
            [1, _, _, _, ..] => Ok(self.client),
            _ => Err(SaslError::Malformed("it asks for a security layer that was not offered")),
        }
    }
}

/// Where a client's tickets come from.
pub struct Tickets {
    principal: Option<String>,
    /// `None` is the service `zookeeper` on the host that is dialled.
    server_principal: Option<String>,
    /// Tried in turn, for every exchange.
    stores: Vec<CredentialStore>,
}

impl Tickets {
    /// The KDC is not asked yet, so a server can start while it is away.
    pub fn new(module: &LoginModule, server_principal: Option<String>) -> Result<Self, SaslError> {
        let principal = module.option("principal").map(str::to_owned);
        let mut stores = Vec::new();
        if module.is_on("useTicketCache") {
            let cache = module.option("ticketCache").and_then(|cache| CString::new(cache).ok());
            stores.push(cache.map(|cache| (c"ccache", cache)).into_iter().collect());
        }
        if let Some(principal) = principal.as_ref().filter(|_| module.is_on("useKeyTab")) {
            let mut store = file(c"client_keytab", module.option("keyTab"))?;
            if let [(_, keytab)] = &store[..] {
                GssCredential::acquire(
                    Some(&GssName::principal(principal)?),
                    CredentialUsage::Accept,
                    &[(c"keytab", keytab.clone())],
                )?;
            }
            // The library keeps tickets there, and gets new ones halfway through their life.
            let cache = CString::new(format!("MEMORY:{principal:?}")).expect("a NUL is escaped");
            store.push((c"ccache", cache));
            stores.push(store);
        }
        if stores.is_empty() {
            return Err(SaslError::Setup(
                "it needs useTicketCache=true, or useKeyTab=true and a principal".into(),
            ));
        }
        Ok(Self { principal, server_principal, stores })
    }

    fn credential(&self) -> Result<GssCredential, SaslError> {
        // Two threads that log in at once would empty each other's cache.
        static LOGIN: Mutex<()> = Mutex::new(());
        let _login = LOGIN.lock().expect("a panic ends the process");
        let name = self.principal.as_deref().map(GssName::principal).transpose()?;
        let acquire =
            |store: &CredentialStore| GssCredential::acquire(name.as_ref(), CredentialUsage::Initiate, store);
        let first = acquire(&self.stores[0]);
        self.stores[1..].iter().fold(first, |found, store| found.or_else(|_| acquire(store)))
    }

    pub fn authenticate<E: From<SaslError>>(
        &self,
        host: &str,
        mut ask: impl FnMut(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        let server = match &self.server_principal {
            Some(pattern) => {
                GssName::principal(&pattern.replace("/_HOST", &format!("/{}", host.to_lowercase())))?
            }
            None => GssName::service("zookeeper", host)?,
        };
        let credential = self.credential()?;
        let (mut context, ticket) = GssContext::initiate(&credential, &server)?;
        context.confirm(&credential, &server, &offered(ask(&ticket)?)?)?;
        match context.unwrap(&ask(&[])?)?[..] {
            [layers, _, _, _] if layers & NO_LAYER[0] != 0 => ask(&context.wrap(&NO_LAYER)?).map(drop),
            _ => Err(SaslError::Malformed("it demands a security layer").into()),
        }
    }
}

/// The default realm of krb5.conf.
pub fn default_realm() -> Option<String> {
    let name = GssName::principal("any").and_then(|name| name.text()).ok()?;
    name.strip_prefix("any@").map(str::to_owned)
}

/// Without a path, the library uses its default.
fn file(key: &'static CStr, path: Option<&str>) -> Result<CredentialStore, SaslError> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let path = ["FILE:", "file:"].iter().find_map(|prefix| path.strip_prefix(prefix)).unwrap_or(path);
    let unreadable = |error: std::io::Error| SaslError::Setup(format!("cannot read {path:?}: {error}"));
    std::fs::File::open(path).map_err(unreadable)?;
    Ok(vec![(key, CString::new(format!("FILE:{path}")).expect("a path that opens holds no NUL"))])
}
