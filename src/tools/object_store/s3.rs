//! Objects under a prefix of an S3 bucket. Credentials come from the environment, and from nowhere else.

use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use ureq::Agent;
use ureq::http::header::ETAG;
use ureq::http::{Request, Response, StatusCode};

use crate::security::tls::{Settings, StoreFile, StorePassword, TlsContext};
use crate::terminal::text;
use crate::tools::admin_client::connector::AdminRoute;
use crate::tools::admin_client::http::streaming_agent;

const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// A longer object is sent in parts, of which S3 takes 10,000.
const PART_BYTES: u64 = 16 << 20;
const USUAL_REGION: &str = "us-east-1";
const SYSTEM_AUTHORITIES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Debug, Default, clap::Args)]
pub struct S3Options {
    /// The server of an s3:// backup, such as https://minio:9000 [default: $AWS_ENDPOINT_URL_S3,
    /// $AWS_ENDPOINT_URL, or Amazon S3]
    #[arg(long, alias = "endpoint", alias = "endpoint-url", value_name = "URL")]
    s3_endpoint: Option<String>,
}

/// A failure that may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

pub struct S3Prefix {
    pub(super) url: String,
    bucket: Bucket,
    /// Empty, or ending in a slash.
    prefix: String,
    credentials: Credentials,
    agent: Agent,
}

fn variable(names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| env::var(name).ok());
    // A value that was made from a file often ends in a newline.
    values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}

fn credentials() -> Option<Credentials> {
    let (key, secret) = (variable(&["AWS_ACCESS_KEY_ID"])?, variable(&["AWS_SECRET_ACCESS_KEY"])?);
    Some(match variable(&["AWS_SESSION_TOKEN"]) {
        Some(token) => Credentials::new_with_token(key, secret, token),
        None => Credentials::new(key, secret),
    })
}

fn authorities() -> Result<Arc<TlsContext>> {
    let of_system = || SYSTEM_AUTHORITIES.iter().map(Path::new).find(|path| path.exists()).map(PathBuf::from);
    let path = variable(&["AWS_CA_BUNDLE", "SSL_CERT_FILE"]).map(PathBuf::from).or_else(of_system);
    let path = path.context("this system has no CA certificates; install them, or set AWS_CA_BUNDLE")?;
    let trust_store = Some(StoreFile { path, password: StorePassword::Text(String::new()) });
    TlsContext::new(Settings { trust_store, checks_server_name: true, ..Settings::default() })
}

impl S3Prefix {
    pub(super) fn new(url: &str, options: &S3Options) -> Result<Self> {
        let rest = url.strip_prefix("s3://").context("expected a directory, or s3://bucket/prefix")?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        ensure!(
            name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain),
            "{url:?} names no bucket"
        );
        let parts = prefix.split('/').filter(|part| !part.is_empty());
        ensure!(parts.clone().all(|part| part != "." && part != ".."), "a prefix may not have . or ..");
        let credentials = credentials().context("for S3, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
        let region = variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or(USUAL_REGION.into());
        let given =
            options.s3_endpoint.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
        // Amazon's certificates do not cover a host name that is made from a bucket with dots.
        let style =
            if given.is_none() && !name.contains('.') { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let endpoint = given.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let bucket = endpoint
            .parse()
            .ok()
            .and_then(|endpoint| Bucket::new(endpoint, style, name.to_owned(), region).ok());
        let bucket = bucket.context("expected an S3 endpoint such as https://minio:9000")?;
        let tls = (bucket.base_url().scheme() == "https").then(authorities).transpose()?;
        Ok(Self {
            url: url.into(),
            bucket,
            prefix: parts.map(|part| format!("{part}/")).collect(),
            credentials,
            agent: streaming_agent(AdminRoute::Network(tls)),
        })
    }

    pub(super) fn list(&self) -> Result<Vec<(String, u64)>> {
        let (mut objects, mut token) = (Vec::new(), None::<String>);
        loop {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(&self.prefix);
            action.with_delimiter("/");
            token.take().into_iter().for_each(|token| action.with_continuation_token(token));
            let page = ListObjectsV2::parse_response(&self.text_of(&action, &[])?)
                .context("the answer is not a listing; is this an S3 endpoint?")?;
            for object in page.contents {
                objects.extend(
                    object.key.strip_prefix(&self.prefix).map(|name| (name.into(), object.size.unwrap_or(0))),
                );
            }
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(objects);
            }
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let response = self.send(&self.bucket.get_object(Some(&self.credentials), &self.key(name)), &[])?;
        if is_missing(&response) { Ok(None) } else { Ok(Some(accepted(response)?.into_body())) }
    }

    pub(super) fn put(&self, name: &str, content: &mut dyn Read) -> Result<()> {
        let (key, who) = (&self.key(name), Some(&self.credentials));
        let mut next_part = || {
            let mut part = Vec::new();
            content.take(PART_BYTES).read_to_end(&mut part).map(|_| part)
        };
        let mut part = next_part()?;
        if (part.len() as u64) < PART_BYTES {
            return accepted(self.send(&self.bucket.put_object(who, key), &part)?).map(drop);
        }
        let begun = self.text_of(&self.bucket.create_multipart_upload(who, key), &[])?;
        // Stores differ in the name of this answer's root.
        let id = &element(&begun, "UploadId");
        ensure!(!id.is_empty(), "the store began no upload in parts");
        let mut send_parts = || {
            let mut tags = Vec::new();
            while !part.is_empty() {
                let action = self.bucket.upload_part(who, key, u16::try_from(tags.len() + 1)?, id);
                let response = accepted(self.send(&action, &part)?)?;
                tags.push(response.headers().get(ETAG).context("a part got no ETag")?.to_str()?.to_owned());
                part = next_part()?;
            }
            let action = self.bucket.complete_multipart_upload(who, key, id, tags.iter().map(String::as_str));
            // This request may fail after its status of 200 has been sent.
            let answer = self.text_of(&action, action.clone().body().as_bytes())?;
            ensure!(!answer.contains("<Error>"), "the upload failed: {}", element(&answer, "Code"));
            Ok(())
        };
        send_parts().inspect_err(|_| {
            // If this fails too, the parts stay until the bucket's own rule removes them.
            let _ = self.send(&self.bucket.abort_multipart_upload(who, key, id), &[]);
        })
    }

    pub(super) fn delete(&self, name: &str) -> Result<()> {
        let response =
            self.send(&self.bucket.delete_object(Some(&self.credentials), &self.key(name)), &[])?;
        if is_missing(&response) { Ok(()) } else { accepted(response).map(drop) }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn text_of<'a>(&self, action: &impl S3Action<'a>, body: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(accepted(self.send(action, body)?)?.body()).into_owned())
    }

    /// The signed URL is a credential, so no error shows it.
    fn send<'a, A: S3Action<'a>>(&self, action: &A, body: &[u8]) -> Result<Response<Vec<u8>>> {
        let attempt = || {
            let request =
                Request::builder().method(A::METHOD.to_str()).uri(action.sign(SIGNATURE_LIFE).as_str());
            let response = match A::METHOD.to_str() {
                "PUT" | "POST" => self.agent.run(request.body(body)?),
                _ => self.agent.run(request.body(())?),
            };
            let (head, mut body) = response?.into_parts();
            Ok::<_, ureq::Error>(Response::from_parts(
                head,
                body.with_config().limit(u64::MAX).read_to_vec()?,
            ))
        };
        // A kept connection may have been closed meanwhile, and S3 asks for a retry after its own errors.
        let first = attempt().ok().filter(|response| !response.status().is_server_error());
        first.map_or_else(attempt, Ok).map_err(|error| {
            let cause =
                if matches!(error, ureq::Error::BadUri(_)) { "a bad URL".into() } else { error.to_string() };
            let server = self.bucket.base_url().origin().ascii_serialization();
            anyhow!(Unavailable(format!("cannot reach {server}: {cause}")))
        })
    }
}

fn is_missing(response: &Response<Vec<u8>>) -> bool {
    response.status() == StatusCode::NOT_FOUND
        && element(&String::from_utf8_lossy(response.body()), "Code") != "NoSuchBucket"
}

fn accepted(response: Response<Vec<u8>>) -> Result<Response<Vec<u8>>> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = String::from_utf8_lossy(response.body());
    let said =
        format!("the store answers {status}: {} {}", element(&body, "Code"), element(&body, "Message"));
    let said = said.trim_end_matches([':', ' ']);
    match status {
        _ if status.is_server_error() => Err(Unavailable(said.into()).into()),
        StatusCode::TOO_MANY_REQUESTS => Err(Unavailable(said.into()).into()),
        StatusCode::NOT_FOUND => bail!("{said}; check the endpoint, and create the bucket"),
        _ => bail!("{said}; check the AWS_* credentials, AWS_REGION and this machine's clock"),
    }
}

/// One field of an answer's XML. An error's other fields may repeat the request's credentials.
fn element(xml: &str, name: &str) -> String {
    let rest = xml.split_once(&format!("<{name}>")).map_or("", |(_, rest)| rest);
    text::escape(rest.split('<').next().unwrap_or_default())
}
