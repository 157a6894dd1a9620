//! Key and trust stores in JKS, PKCS12 and PEM.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Encode, Tag, TagNumber};

use super::certificate::Certificate;
use super::own_keys::{OwnKey, OwnKeys};

pub(super) const FILE_BYTES_MAX: u64 = 32 << 20;
/// What a folder holds, as Kubernetes mounts a Secret.
const KEY_AND_CHAIN: [&str; 2] = ["tls.key", "tls.crt"];
const WRONG_PASSWORD: &str = "the password is wrong, or the file is damaged; check both";

#[derive(Clone)]
pub enum StorePassword {
    Text(String),
    InFile(PathBuf),
}

#[derive(Clone)]
pub struct StoreFile {
    pub path: PathBuf,
    pub password: StorePassword,
}

#[derive(Default)]
struct StoreContents {
    keys: Vec<StoredKey>,
    trusted: Vec<Vec<u8>>,
}

/// All in DER.
struct StoredKey {
    key: Vec<u8>,
    /// Includes the key's own certificate.
    chain: Vec<Vec<u8>>,
}

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is larger than {FILE_BYTES_MAX} bytes");
    Ok(bytes)
}

impl StorePassword {
    fn text(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::InFile(path) => {
                let bytes =
                    read_file(path).with_context(|| format!("cannot read its password from {path:?}"))?;
                Ok(encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\r', '\n']).to_owned())
            }
        }
    }
}

impl StoreFile {
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let password = if let StorePassword::InFile(path) = &self.password { Some(path) } else { None };
        let in_folder = KEY_AND_CHAIN.map(|name| self.path.join(name));
        [self.path.clone()].into_iter().chain(in_folder).chain(password.cloned())
    }

    /// In DER. Each can be parsed.
    pub(super) fn trusted(&self) -> Result<Vec<Vec<u8>>> {
        let read = || {
            let trusted = self.read(false)?.trusted;
            ensure!(
                !trusted.is_empty(),
                "it holds no trusted certificate; add one with `keytool -importcert`, or use a PEM file"
            );
            trusted.iter().map(|der| Ok(Certificate::parse(der)?.as_raw().to_vec())).collect::<Result<_>>()
        };
        read().with_context(|| format!("cannot use the trust store {:?}", self.path))
    }

    /// A key that cannot be used is an error only if there is no other.
    pub(super) fn keys(&self) -> Result<OwnKeys> {
        let read = || {
            let mut error =
                anyhow!("it holds no private key; put the key and its certificates in this one file");
            let mut keys = Vec::new();
            for StoredKey { key, chain } in self.read(true)?.keys {
                match OwnKey::new(&key, &chain) {
                    Ok(key) => keys.push(key),
                    Err(cause) => error = cause,
                }
            }
            if keys.is_empty() { Err(error) } else { Ok(OwnKeys(keys)) }
        };
        read().with_context(|| format!("cannot use the key store {:?}", self.path))
    }

    /// The content tells the format: keytool writes PKCS12 into files named `.jks`, and Java reads them.
    fn read(&self, wants_keys: bool) -> Result<StoreContents> {
        let password = self.password.text()?;
        if wants_keys && self.path.is_dir() {
            let read =
                |name| read_file(&self.path.join(name)).with_context(|| format!("cannot read its {name}"));
            let [key, chain] = KEY_AND_CHAIN.map(read);
            return read_pem(&[key?, chain?].join(&b'\n'), &password, wants_keys);
        }
        let bytes = read_file(&self.path)?;
        match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => read_jks(&bytes, &password, wants_keys),
            [0xce, 0xce, 0xce, 0xce, ..] => {
                bail!("it is JCEKS; convert it with `keytool -importkeystore -deststoretype PKCS12`")
            }
            [0x30, 0x80..=0x84, ..] => read_pkcs12(&bytes, &password, wants_keys),
            _ => read_pem(&bytes, &password, wants_keys),
        }
    }
}

fn read_jks(bytes: &[u8], password: &str, wants_keys: bool) -> Result<StoreContents> {
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    // The digest comes first because the decoder believes any length that it reads.
    let (mut body, mut digest) = bytes.split_at(bytes.len().saturating_sub(20));
    let mut check = jks::decoder::Decoder::new(&mut digest);
    [&password, jks::common::WHITENER_MESSAGE, body].into_iter().for_each(|part| check.update_digest(part));
    check.verify_digest().ok().context(WRONG_PASSWORD)?;

    let mut decoder = jks::decoder::Decoder::new(&mut body);
    let _magic = decoder.read_u32()?;
    let version = decoder.read_u32()?;
    let count = decoder.read_u32()?;
    let mut contents = StoreContents::default();
    for _ in 0..count {
        match decoder.read_entry(version)?.1 {
            jks::Entry::TrustedCertificate(entry) => contents.trusted.push(entry.certificate.content),
            jks::Entry::PrivateKey(entry) if wants_keys => {
                let key = jks::keyprotector::decrypt(&entry.private_key, &password, <[u8]>::to_vec);
                let key = key.ok().context(
                    "a key's password differs from the store's; change it with `keytool -keypasswd`",
                )?;
                let chain = entry.certificate_chain.into_iter().map(|link| link.content).collect();
                contents.keys.push(StoredKey { key, chain });
            }
            jks::Entry::PrivateKey(_) => {}
        }
    }
    Ok(contents)
}

fn read_pkcs12(bytes: &[u8], password: &str, wants_keys: bool) -> Result<StoreContents> {
    let explain =
        |error| anyhow!("{WRONG_PASSWORD}, and that it is PKCS12 with AES, 3DES or RC2-40 ({error})");
    let mut contents = StoreContents::default();
    if wants_keys {
        for (_, entry) in
            KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict).map_err(explain)?.entries()
        {
            if let KeyStoreEntry::PrivateKeyChain(entry) = entry {
                let chain = entry.certs().iter().map(|link| link.as_der().to_vec());
                contents.keys.push(StoredKey { key: entry.key().as_der().to_vec(), chain: chain.collect() });
            }
        }
    } else {
        let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(explain)?;
        // keytool marks what is trusted. openssl does not, and leaves the keys out instead.
        let trusted = archive.certs.iter().filter(|bag| bag.trusted || archive.keys.is_empty());
        contents.trusted.extend(trusted.map(|bag| bag.cert.as_der().to_vec()));
    }
    Ok(contents)
}

fn read_pem(bytes: &[u8], password: &str, wants_keys: bool) -> Result<StoreContents> {
    // The parser's own message may quote a piece of the key.
    let blocks = pem::parse_many(bytes).ok().context("a PEM block in it is damaged; export it again")?;
    ensure!(!blocks.is_empty(), "it is not JKS, PKCS12 or PEM; convert it to one of those");
    let certificates = blocks
        .iter()
        .filter(|block| matches!(block.tag(), "CERTIFICATE" | "X509 CERTIFICATE" | "TRUSTED CERTIFICATE"));
    let trusted: Vec<_> = certificates.map(|block| block.contents().to_vec()).collect();
    let mut keys = Vec::new();
    for block in blocks.iter().filter(|block| wants_keys && block.tag().ends_with("PRIVATE KEY")) {
        if block.headers().get("DEK-Info").is_some() {
            bail!("its key is encrypted in OpenSSL's old way; convert it with `openssl pkcs8 -topk8`");
        }
        let key = match block.tag() {
            "ENCRYPTED PRIVATE KEY" => decrypt_pkcs8(block.contents(), password)?,
            _ => block.contents().to_vec(),
        };
        keys.push(StoredKey { key, chain: trusted.clone() });
    }
    Ok(StoreContents { keys, trusted })
}

/// Reads the key as the one bag of a PKCS12 file, since only that reader knows both PBES2 and the
/// older PBE-SHA1-3DES, which is what many Java versions need of a PEM key.
fn decrypt_pkcs8(encrypted: &[u8], password: &str) -> Result<Vec<u8>> {
    const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
    const SHROUDED_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");
    const EXPLICIT: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
    let element = |tag, content: &[u8]| AnyRef::new(tag, content)?.to_der();
    let typed = |kind: ObjectIdentifier, value: &[u8]| {
        element(Tag::Sequence, &[kind.to_der()?, element(EXPLICIT, value)?].concat())
    };
    let data_of = |item: &[u8]| typed(DATA, &element(Tag::OctetString, &element(Tag::Sequence, item)?)?);
    let safes = data_of(&data_of(&typed(SHROUDED_KEY, encrypted)?)?)?;
    let file = element(Tag::Sequence, &[3u8.to_der()?, safes].concat())?;
    let archive = Pkcs12Archive::from_pkcs12(&file, password).map_err(|error| {
        anyhow!("the password is wrong, or its key's cipher is not AES or 3DES ({error}); check the password, or convert the key with `openssl pkcs8 -topk8 -v2 aes256`")
    })?;
    Ok(archive.keys.first().context(WRONG_PASSWORD)?.key.as_der().to_vec())
}
