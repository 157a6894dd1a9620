//! The names in a certificate, read as Java reads them.

use std::net::{IpAddr, ToSocketAddrs};

use x509_parser::asn1_rs::{Any, FromDer, Oid, Tag, ToDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

/// Any other attribute is written as its number and its bytes.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// What `X500Principal.getName` returns. ACLs hold that text, so it must agree to the letter.
pub fn rfc2253(name: &X509Name<'_>) -> String {
    let mut parts =
        Vec::from_iter(name.iter().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+")));
    parts.reverse();
    parts.join(",")
}

/// The parser drops the rest of a name from the first part that it cannot read. What is left could be
/// someone else's name.
pub fn is_read_whole(name: &X509Name<'_>) -> bool {
    let Ok((_, whole)) = Any::from_der(name.as_raw()) else { return false };
    let parts = elements(whole.data).unwrap_or_default();
    let counts = parts.iter().map(|part| elements(part.data).map(|attributes| attributes.len()));
    counts.eq(name.iter().map(|part| Some(part.iter().count())))
        && name.iter_attributes().all(|attribute| is_minimal(attribute.attr_type()))
}

fn elements(mut der: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut all = Vec::new();
    while !der.is_empty() {
        let (rest, element) = Any::from_der(der).ok()?;
        all.push(element);
        der = rest;
    }
    Some(all)
}

/// A number that is padded prints like the true one, but does not compare equal to it.
pub fn is_minimal(id: &Oid<'_>) -> bool {
    const MORE: u8 = 0x80;
    id.as_bytes().split_inclusive(|&byte| byte < MORE).all(|number| number[0] != MORE)
}

/// A name in the form in which `X500Principal.equals` compares it: case and runs of blanks do not count,
/// nor does the choice between the two usual kinds of string.
#[derive(Clone, PartialEq, Eq)]
pub struct CanonicalName(Vec<Vec<String>>);

impl CanonicalName {
    pub fn new(name: &X509Name<'_>) -> Self {
        let parts = name.iter().map(|part| {
            let mut attributes = Vec::from_iter(part.iter().map(canonical_attribute));
            attributes.sort();
            attributes
        });
        Self(parts.collect())
    }

    pub fn starts_with(&self, base: &Self) -> bool {
        self.0.starts_with(&base.0)
    }
}

fn canonical_attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let number = attribute.attr_type().to_id_string();
    let value = attribute.attr_value();
    match text(value).filter(|_| matches!(value.tag(), Tag::Utf8String | Tag::PrintableString)) {
        Some(text) => {
            format!(
                "{number}={}",
                Vec::from_iter(text.split(' ').filter(|word| !word.is_empty())).join(" ").to_lowercase()
            )
        }
        None => format!("{number}#{}:{:02x?}", value.tag().0, value.data),
    }
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let number = attribute.attr_type().to_id_string();
    let value = attribute.attr_value();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    match keyword.zip(text(value)) {
        Some((keyword, text)) => format!("{keyword}={}", escape(&text)),
        None => {
            let der = value.to_der_vec().expect("writing to memory cannot fail");
            format!(
                "{}=#{}",
                keyword.unwrap_or(&number),
                String::from_iter(der.iter().map(|byte| format!("{byte:02x}")))
            )
        }
    }
}

pub fn text(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(value.data.to_vec()).ok()
        }
        Tag::T61String => Some(encoding_rs::mem::decode_latin1(value.data).into_owned()),
        Tag::BmpString => encoding_rs::UTF_16BE
            .decode_without_bom_handling_and_without_replacement(value.data)
            .map(Into::into),
        _ => None,
    }
}

fn escape(text: &str) -> String {
    let blanks = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(blanks).len()..text.trim_end_matches(blanks).len();
    let escaped = text.char_indices().map(|(at, letter)| match letter {
        '\0' => "\\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    escaped.collect()
}

/// Whether the certificate names the address, the name that was dialled, or else the address's own name.
pub fn is_for_host(
    certificate: &X509Certificate<'_>,
    ip: IpAddr,
    dialled: Option<&str>,
    may_look_up: bool,
) -> bool {
    let Ok(alternatives) = certificate.subject_alternative_name() else { return false };
    let mut names = Vec::new();
    let mut addresses = Vec::new();
    for name in alternatives.iter().flat_map(|names| &names.value.general_names) {
        match *name {
            GeneralName::DNSName(name) => names.push(name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                addresses.extend(<[u8; 4]>::try_from(bytes).map(IpAddr::from));
                addresses.extend(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            }
            GeneralName::Invalid(..) => return false,
            _ => {}
        }
    }
    if names.is_empty() && addresses.is_empty() {
        names
            .extend(certificate.subject().iter_common_name().last().and_then(|name| text(name.attr_value())));
        addresses.extend(names.first().and_then(|name| name.parse::<IpAddr>().ok()));
    }
    let is_named = |host: &str| names.iter().any(|pattern| matches(pattern, host));
    addresses.contains(&ip.to_canonical())
        || match dialled.filter(|host| host.parse::<IpAddr>().is_err()) {
            Some(host) => is_named(host),
            // Whoever owns an address can give it any name, so the name must lead back to it.
            None => {
                may_look_up
                    && dns_lookup::lookup_addr(&ip)
                        .is_ok_and(|host| is_named(&host) && resolves_to(&host, ip))
            }
        }
}

fn resolves_to(host: &str, ip: IpAddr) -> bool {
    (host, 0).to_socket_addrs().into_iter().flatten().any(|address| address.ip() == ip.to_canonical())
}

/// One `*` stands for all or part of a label.
fn matches(pattern: &str, host: &str) -> bool {
    // A last dot in the pattern would get it past name constraints.
    let [pattern, host] = [pattern, host.trim_end_matches('.')].map(str::to_ascii_lowercase);
    let Some((before, after)) = pattern.split_once('*') else { return pattern == host };
    host.strip_prefix(before)
        .and_then(|rest| rest.strip_suffix(after))
        .is_some_and(|middle| !middle.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label_at_most() {
        for (pattern, host, expected) in [
            ("ZK1.example.com", "zk1.example.com.", true),
            ("*.example.com", "zk1.example.com", true),
            ("zk*.example.com", "zk1.example.com", true),
            ("zk*.example.com", "db1.example.com", false),
            ("*.example.com", "a.zk1.example.com", false),
            ("*.example.com", "example.com", false),
            ("zk*k", "zk", false),
            ("zk1.example.com.", "zk1.example.com", false),
            ("example.com", "zk1.example.com", false),
        ] {
            assert_eq!(matches(pattern, host), expected, "{pattern} and {host}");
        }
    }

    #[test]
    fn a_name_with_a_part_that_cannot_be_read_is_not_taken_for_its_beginning() {
        let tagged = |tag: u8, body: &[u8]| [&[tag, body.len() as u8], body].concat();
        let attribute = |id: &[u8]| tagged(0x30, &[tagged(6, id), tagged(12, b"admin")].concat());
        let admin = attribute(&[0x55, 4, 3]);
        let part = tagged(0x31, &admin);
        for (parts, expected) in [
            (vec![], true),
            (part.repeat(2), true),
            (tagged(0x31, &admin.repeat(2)), true),
            ([&part[..], &tagged(0x31, &[]), &part].concat(), false),
            (tagged(0x31, &[&admin[..], &tagged(0x30, &[])].concat()), false),
            (tagged(0x31, &attribute(&[0x55, 4, 0x80, 3])), false),
        ] {
            let der = tagged(0x30, &parts);
            let is_taken = X509Name::from_der(&der).is_ok_and(|(_, name)| is_read_whole(&name));
            assert_eq!(is_taken, expected, "{der:02x?}");
        }
    }
}
