//! SASL tokens and JAAS files. Kerberos tickets are read by the system's library, not by us.

use std::io;
use std::io::{Read, Write};

use proto::Put;
use ringkeeper::security::sasl::{
    DigestService, Exchange, Jaas, NameRules, Naming, QuorumAuth, SaslAcceptor, SaslError, SaslInitiator,
    SaslStep,
};

use crate::FuzzTarget;

/// An input is a DIGEST-MD5 response or challenge, or all that a calling server sends.
pub const SASL: FuzzTarget = FuzzTarget { name: "sasl", seeds: tokens, accepts: token };
/// An input is a JAAS file, or `auth_to_local` rules.
pub const JAAS: FuzzTarget = FuzzTarget { name: "jaas", seeds: files, accepts: file };

const USERS: &str = r#"Server { x.DigestLoginModule required user_ann="${key}\101\"" // a
    username=ann password="other"; /* b */ PlainLoginModule optional; };"#;
/// Where a response gets the nonce that the server has just made.
const NONCE: &str = "$NONCE";

fn parse(text: &str) -> Option<Jaas> {
    Jaas::parse(text, |name| (name == "key").then(|| "secret".into())).ok()
}

fn sides() -> (SaslAcceptor, SaslInitiator) {
    let jaas = parse(USERS).expect("it is sound");
    let section = jaas.section("Server").expect("it is there");
    let acceptor = SaslAcceptor::new(section, DigestService::QUORUM, None).expect("it has users");
    (acceptor, SaslInitiator::new(section, None).expect("it has a password"))
}

/// What a client with the wrong password answers.
fn respond(initiator: &SaslInitiator, challenge: &[u8]) -> Option<Vec<u8>> {
    let mut response = None;
    let outcome: Result<(), SaslError> = initiator.authenticate(DigestService::QUORUM, "host", |token| {
        response = (!token.is_empty()).then(|| token.to_vec());
        Ok(challenge.to_vec())
    });
    assert!(outcome.is_err(), "the server has proved nothing");
    response
}

fn tokens() -> Vec<Vec<u8>> {
    let challenge = format!("realm=\"a\",nonce=\"{NONCE}\",charset=utf-8").into_bytes();
    let response = respond(&sides().1, &challenge).expect("the challenge is sound");
    let mut call = Vec::new();
    for token in [&[][..], &response] {
        call.extend(b"\x5f\x24\x35\x01\x35\x01\xed\xcc\0\0\0\0");
        call.put_buffer(Some(token));
    }
    vec![challenge, response, call]
}

struct ScriptedCaller<'a>(&'a [u8]);

impl Read for ScriptedCaller<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for ScriptedCaller<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn token(input: &[u8]) -> bool {
    let (acceptor, initiator) = sides();
    let Ok(SaslStep::Challenge(exchange, challenge)) = acceptor.step(Exchange::default(), &[]) else {
        panic!("an empty token begins an exchange");
    };
    let challenge = String::from_utf8(challenge).expect("it is ASCII");
    let nonce = challenge.split('"').nth(3).expect("the nonce follows the realm");
    let response = match str::from_utf8(input) {
        Ok(text) => text.replacen(NONCE, nonce, 1).into(),
        Err(_) => input.to_vec(),
    };
    let refusal = acceptor.step(exchange, &response).err().expect("no input knows the password");
    let call = QuorumAuth::new(acceptor, true, None)
        .accept(&mut ScriptedCaller(input))
        .expect_err("nor does a caller");
    matches!(refusal, SaslError::WrongPassword(_))
        | (call.downcast_ref() == Some(&SaslError::WrongNonce))
        | respond(&initiator, input).is_some()
}

fn files() -> Vec<Vec<u8>> {
    vec![USERS.into(), r"RULE:[2:$1@$0](rs@.*)s/(.)(.*)@.*/$2_$1/g RULE:[1:$1] DEFAULT".into()]
}

fn file(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let shortens = |rules| {
        let naming = Naming { rules, remove_host: true, remove_realm: true, default_realm: None };
        ["rs/host@HOME", "ann@HOME"].map(|name| naming.identity(name))
    };
    // Kerberos sections would open the files that the input names.
    let has_users = |jaas: Jaas| {
        let section = jaas.section("Server").filter(|_| !jaas.has_kerberos());
        section.is_some_and(|section| SaslAcceptor::new(section, DigestService::CLIENTS, None).is_ok())
    };
    parse(&text).is_some_and(has_users) | NameRules::parse(&text).map(shortens).is_ok()
}
