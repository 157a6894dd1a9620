//! DIGEST-MD5 (RFC 2831), for authentication alone.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::{DigestService, SaslError};

/// RFC 2831's limit on a response.
const MESSAGE_LIMIT: usize = 4096;
/// A nonce serves one exchange.
const FIRST_USE: &str = "00000001";

/// Passwords by user name.
pub type Users = BTreeMap<String, String>;

pub struct DigestChallenge {
    service: DigestService,
    nonce: String,
}

impl DigestChallenge {
    pub fn new(service: DigestService) -> Self {
        Self { service, nonce: nonce() }
    }

    pub fn token(&self) -> Vec<u8> {
        let realm = self.service.realm;
        let nonce = &self.nonce;
        format!("realm=\"{realm}\",nonce=\"{nonce}\",charset=utf-8,algorithm=md5-sess").into()
    }

    /// Returns the user, and the token that proves to the client that we know the password too.
    pub fn verify(self, response: &[u8], users: &Users) -> Result<(String, Vec<u8>), SaslError> {
        let fields = DigestFields::parse(response)?;
        if fields.get("nonce") != Some(self.nonce.as_bytes()) {
            return Err(SaslError::WrongNonce);
        }
        let user = fields.need("username")?;
        let uri = fields.need("digest-uri")?;
        if fields.need("realm")? != self.service.realm.as_bytes()
            || !uri.eq_ignore_ascii_case(self.service.uri.as_bytes())
        {
            return Err(SaslError::Malformed("its realm or digest-uri is that of another service"));
        }
        let is_default = |key, default: &str| fields.get(key).is_none_or(|value| value == default.as_bytes());
        if !is_default("qop", "auth") || !is_default("nc", FIRST_USE) || !is_default("charset", "utf-8") {
            return Err(SaslError::Malformed("it asks for a qop, nc or charset that was not offered"));
        }
        let user = String::from_utf8_lossy(user).into_owned();
        let password = users.get(&user);
        // An unknown user costs the same work, so that timing does not list the users.
        let proof = Proof {
            secret: secret(&user, self.service.realm, password.map_or("", String::as_str)),
            nonce: self.nonce.as_bytes(),
            client_nonce: fields.need("cnonce")?,
            acting_as: fields.get("authzid"),
            uri,
        };
        let is_right = proof.of_client().as_bytes().ct_eq(fields.need("response")?);
        match (password, is_right.into()) {
            (None, _) => Err(SaslError::UnknownUser(user)),
            (Some(_), false) => Err(SaslError::WrongPassword(user)),
            (Some(_), true) => Ok((user, proof.of_server().into())),
        }
    }
}

pub struct DigestResponse {
    pub token: Vec<u8>,
    expected: String,
}

impl DigestResponse {
    pub fn new(
        service: DigestService,
        user: &str,
        password: &str,
        challenge: &[u8],
    ) -> Result<Self, SaslError> {
        let fields = DigestFields::parse(challenge)?;
        let client_nonce = nonce();
        let proof = Proof {
            secret: secret(user, service.realm, password),
            nonce: fields.need("nonce")?,
            client_nonce: client_nonce.as_bytes(),
            acting_as: None,
            uri: service.uri.as_bytes(),
        };
        let quote = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', r#"\""#));
        let fields = [
            format!("charset=utf-8,username={},realm={}", quote(user), quote(service.realm)),
            format!("nonce={},nc={FIRST_USE}", quote(&String::from_utf8_lossy(proof.nonce))),
            format!("cnonce={},digest-uri={}", quote(&client_nonce), quote(service.uri)),
            format!("response={},qop=auth", proof.of_client()),
        ];
        Ok(Self { token: fields.join(",").into(), expected: proof.of_server() })
    }

    pub fn check_server(&self, token: &[u8]) -> Result<(), SaslError> {
        if self.expected.as_bytes().ct_eq(token).into() { Ok(()) } else { Err(SaslError::Impostor) }
    }
}

fn nonce() -> String {
    let mut bytes = [0; 30];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    BASE64_STANDARD.encode(bytes)
}

fn hash(parts: &[&[u8]]) -> [u8; 16] {
    Md5::digest(parts.join(&b':')).into()
}

/// Each part is hashed as Latin-1 if it can be, and otherwise as UTF-8.
fn secret(user: &str, realm: &str, password: &str) -> [u8; 16] {
    let encode = |text: &str| {
        let latin: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
        latin.unwrap_or_else(|_| text.into())
    };
    hash(&[&encode(user), &encode(realm), &encode(password)])
}

struct Proof<'a> {
    secret: [u8; 16],
    nonce: &'a [u8],
    client_nonce: &'a [u8],
    /// Covered by the hash, and otherwise ignored.
    acting_as: Option<&'a [u8]>,
    uri: &'a [u8],
}

impl Proof<'_> {
    fn of_client(&self) -> String {
        self.value(b"AUTHENTICATE")
    }

    fn of_server(&self) -> String {
        format!("rspauth={}", self.value(b""))
    }

    fn value(&self, method: &[u8]) -> String {
        let hex = |parts: &[&[u8]]| format!("{:032x}", u128::from_be_bytes(hash(parts)));
        let mut session = vec![&self.secret, self.nonce, self.client_nonce];
        session.extend(self.acting_as);
        let session = hex(&session);
        let request = hex(&[method, self.uri]);
        let count = FIRST_USE.as_bytes();
        hex(&[session.as_bytes(), self.nonce, count, self.client_nonce, b"auth", request.as_bytes()])
    }
}

/// A list of `key=value` and `key="value"`, by lower-case key.
struct DigestFields(BTreeMap<Vec<u8>, Vec<u8>>);

impl DigestFields {
    fn parse(token: &[u8]) -> Result<Self, SaslError> {
        if token.len() > MESSAGE_LIMIT {
            return Err(SaslError::Malformed("it is too long for DIGEST-MD5"));
        }
        let mut fields = BTreeMap::new();
        let mut rest = token.trim_ascii();
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix(b",") {
                rest = after.trim_ascii_start();
                continue;
            }
            let (key, value) =
                take_field(&mut rest).ok_or(SaslError::Malformed("it is not a list of key=value"))?;
            if fields.insert(key, value).is_some() {
                return Err(SaslError::Malformed("it gives a key twice"));
            }
        }
        Ok(Self(fields))
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key.as_bytes()).map(Vec::as_slice)
    }

    fn need(&self, key: &str) -> Result<&[u8], SaslError> {
        self.get(key).ok_or(SaslError::Malformed("it lacks a key that DIGEST-MD5 needs"))
    }
}

fn take_field(rest: &mut &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let key = rest.split_off(..rest.iter().position(|&byte| byte == b'=')?)?;
    let key = key.trim_ascii().to_ascii_lowercase();
    *rest = rest[1..].trim_ascii_start();
    let Some(quoted) = rest.strip_prefix(b"\"") else {
        let end = rest.iter().position(|&byte| byte == b',').unwrap_or(rest.len());
        return Some((key, rest.split_off(..end)?.trim_ascii().to_vec()));
    };
    let mut bytes = quoted.iter();
    let mut value = Vec::new();
    loop {
        match *bytes.next()? {
            b'"' => break,
            b'\\' => value.push(*bytes.next()?),
            byte => value.push(byte),
        }
    }
    *rest = bytes.as_slice().trim_ascii_start();
    matches!(rest.first(), None | Some(b',')).then_some((key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_2831_is_accepted() {
        let service = DigestService { realm: "elwood.innosoft.com", uri: "imap/elwood.innosoft.com" };
        let challenge = DigestChallenge { service, nonce: "OA6MG9tEQGm2hh".into() };
        let response = br#"charset=utf-8,username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",
            nc=00000001,cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com",
            response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;
        let users = Users::from([("chris".into(), "secret".into())]);
        let proof = b"rspauth=ea40f60335c427b5527b84dbabcdfffd".to_vec();
        assert_eq!(challenge.verify(response, &users), Ok(("chris".into(), proof)));
    }
}
