//! Finding the revocation lists for a certificate.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ahash::HashMap;
use anyhow::{Context as _, Result, anyhow, bail};
use x509_parser::extensions::GeneralName;

use super::certificate::Certificate;
use super::revocation_list::{RevocationList, distribution_points};
use super::stores::{FILE_BYTES_MAX, read_file};

/// How long a fetched list, or a failure to fetch it, is cached. Java caches for as long.
const WEB_LIFETIME: Duration = Duration::from_secs(30);
const FILE_LIFETIME: Duration = Duration::from_secs(1);
const FETCH_SECONDS: u64 = 3;
/// Only a certificate from a trusted authority can add a location to the cache.
const MAX_CACHED_LOCATIONS: usize = 256;

type RevocationLists = Vec<Arc<RevocationList>>;

pub struct Revocation {
    file: Option<PathBuf>,
    /// By path or URL.
    answers: Mutex<HashMap<String, CachedLists>>,
}

struct CachedLists {
    expires: Instant,
    lists: RevocationLists,
}

impl Revocation {
    pub fn new(file: Option<PathBuf>) -> Result<Self> {
        if let Some(path) = &file {
            read_lists(path).with_context(|| format!("cannot use the revocation lists in {path:?}"))?;
        }
        Ok(Self { file, answers: Mutex::default() })
    }

    /// The certificate must have been verified, or a stranger could choose what we fetch.
    pub fn check(&self, certificate: &Certificate<'_>, issuer: &Certificate<'_>, now: i64) -> Result<()> {
        let mut status = Err(anyhow!("none was found"));
        for list in self.lists_for(certificate) {
            match list.revokes(certificate, issuer, now) {
                Ok(true) => bail!("is revoked; issue a new one"),
                Ok(false) => status = Ok(()),
                Err(cause) => status = status.or(Err(cause)),
            }
        }
        status.map_err(|cause| {
            anyhow!(
                "needs a revocation list, but {cause}; put a current one from its issuer in \
                 ringkeeper.crlFile, or at its distribution point"
            )
        })
    }

    /// Those of the issuer in our own file, or else at the first distribution point that has any.
    fn lists_for(&self, certificate: &Certificate<'_>) -> RevocationLists {
        let own = self
            .file
            .iter()
            .map(|path| self.cached_or(&path.to_string_lossy(), FILE_LIFETIME, || read_lists(path)));
        let pointed_to = distribution_points(certificate).into_iter().filter_map(|point| {
            let GeneralName::URI(url) = point else { return None };
            Some(match url.strip_prefix("file:").map(|path| path.strip_prefix("//").unwrap_or(path)) {
                Some(path) => self.cached_or(url, FILE_LIFETIME, || read_lists(Path::new(path))),
                None => self.cached_or(url, WEB_LIFETIME, || fetch_lists(url)),
            })
        });
        let mut answers = own.chain(pointed_to).map(|mut lists| {
            lists.retain(|list| list.issuer == certificate.issuer_name);
            lists
        });
        answers.find(|lists| !lists.is_empty()).unwrap_or_default()
    }

    /// A location that fails gives no lists, and a certificate that no list covers is refused.
    fn cached_or(
        &self,
        location: &str,
        lifetime: Duration,
        get: impl FnOnce() -> Result<RevocationLists>,
    ) -> RevocationLists {
        let mut answers = self.answers.lock().expect("a panic ends the process");
        answers.retain(|_, cached| Instant::now() < cached.expires);
        if let Some(cached) = answers.get(location) {
            return cached.lists.clone();
        }
        let lists = get()
            .inspect_err(|error| tracing::warn!("cannot get the revocation list {location:?}: {error:#}"));
        let lists = lists.unwrap_or_default();
        if answers.len() < MAX_CACHED_LOCATIONS {
            answers.insert(
                location.to_owned(),
                CachedLists { expires: Instant::now() + lifetime, lists: lists.clone() },
            );
        }
        lists
    }
}

fn read_lists(path: &Path) -> Result<RevocationLists> {
    parse_lists(read_file(path)?)
}

fn fetch_lists(url: &str) -> Result<RevocationLists> {
    if !url.starts_with("http://") {
        bail!("only http: and file: addresses are followed");
    }
    let request = ureq::get(url).config().timeout_global(Some(Duration::from_secs(FETCH_SECONDS))).build();
    parse_lists(request.call()?.body_mut().with_config().limit(FILE_BYTES_MAX).read_to_vec()?)
}

/// One list in DER, or any number in PEM.
fn parse_lists(bytes: Vec<u8>) -> Result<RevocationLists> {
    let blocks = pem::parse_many(&bytes)?.into_iter().filter(|block| block.tag() == "X509 CRL");
    let blocks: Vec<_> = blocks.map(pem::Pem::into_contents).collect();
    let parse = |der: Vec<u8>| RevocationList::parse(&der).map(Arc::new);
    if blocks.is_empty() { vec![bytes] } else { blocks }.into_iter().map(parse).collect()
}
