//! Finding the revocation lists for a chain. webpki checks them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ahash::HashMap;
use anyhow::{Context as _, Result, anyhow, bail};
use webpki::{CertRevocationList, OwnedCertRevocationList};
use x509_parser::extensions::{DistributionPointName, GeneralName, ParsedExtension};

use super::legacy_cert::RewrittenDer;
use super::stores::{FILE_BYTES_MAX, read_file};

/// How long a fetched list, or a failure to fetch it, is cached. Java caches for as long.
const WEB_LIFETIME: Duration = Duration::from_secs(30);
const FILE_LIFETIME: Duration = Duration::from_secs(1);
const FETCH_SECONDS: u64 = 3;
/// Only a certificate from a trusted authority can add a location to the cache.
const MAX_CACHED_LOCATIONS: usize = 256;

pub struct RevocationList {
    pub rewritten: RewrittenDer,
    pub parsed: CertRevocationList<'static>,
}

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

    /// The chain must have been verified, or a stranger could choose what we fetch.
    pub fn lists_for<'a>(&self, chain: impl Iterator<Item = &'a [u8]>) -> RevocationLists {
        let own = self
            .file
            .iter()
            .flat_map(|path| self.cached_or(&path.to_string_lossy(), FILE_LIFETIME, || read_lists(path)));
        let mut lists: RevocationLists = own.collect();
        for der in chain {
            let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else { continue };
            let issuer = certificate.issuer().as_raw();
            if self.file.is_some() && lists.iter().any(|list| issuer.ends_with(list.parsed.issuer())) {
                continue;
            }
            let mut answers =
                certificate.extensions().iter().flat_map(|e| urls(e.parsed_extension())).map(|url| match url
                    .strip_prefix("file:")
                    .map(|path| path.strip_prefix("//").unwrap_or(path))
                {
                    Some(path) => self.cached_or(url, FILE_LIFETIME, || read_lists(Path::new(path))),
                    None => self.cached_or(url, WEB_LIFETIME, || fetch_lists(url)),
                });
            lists.extend(answers.find(|lists| !lists.is_empty()).unwrap_or_default());
        }
        lists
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

fn urls<'a>(extension: &ParsedExtension<'a>) -> Vec<&'a str> {
    let ParsedExtension::CRLDistributionPoints(points) = extension else { return Vec::new() };
    let names = points.iter().flat_map(|point| match &point.distribution_point {
        Some(DistributionPointName::FullName(names)) => &names[..],
        _ => &[],
    });
    names.filter_map(|name| if let GeneralName::URI(url) = name { Some(*url) } else { None }).collect()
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
    let parse = |der: Vec<u8>| {
        let rewritten =
            RewrittenDer::for_revocation_list(&der).map_err(|error| anyhow!("it is not a list: {error}"))?;
        let parsed = OwnedCertRevocationList::from_der(&rewritten.der)?.into();
        Ok(Arc::new(RevocationList { rewritten, parsed }))
    };
    if blocks.is_empty() { vec![bytes] } else { blocks }.into_iter().map(parse).collect()
}
