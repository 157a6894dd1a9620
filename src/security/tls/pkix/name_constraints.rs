//! The names that an authority may issue, as the JDK's `NameConstraintsExtension` reads them.

use std::mem::discriminant;
use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use x509_parser::extensions::{GeneralName, GeneralSubtree};

use crate::security::tls::certificate::{Certificate, extension, quoted};
use crate::security::tls::names::{self, CanonicalName};

/// Of one certificate's length times the number of names in the other, for a certificate and an authority.
const COMPARED_BYTES_MAX: usize = 4 << 20;

pub fn check(certificate: &Certificate<'_>, authority: &Certificate<'_>) -> Result<()> {
    let Some(constraints) = extension!(authority, NameConstraints) else { return Ok(()) };
    let permitted = constraints.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    let subject = certificate.subject();
    let mut all = match certificate.subject_alternative_name() {
        Ok(Some(alternatives)) => alternatives.value.general_names.clone(),
        Ok(None) => subject
            .iter_email()
            .filter_map(|email| email.as_str().ok())
            .map(GeneralName::RFC822Name)
            .collect(),
        Err(_) => bail!("has a damaged subjectAltName; issue it again"),
    };
    ensure!(
        !all.iter().any(|name| matches!(name, GeneralName::Invalid(..))),
        "has a damaged subjectAltName; issue it again"
    );

    // A common name can stand for a host, unless there is an alternative name of its kind.
    let common = Vec::from_iter(subject.iter_common_name().filter_map(|name| names::text(name.attr_value())));
    let addresses = Vec::from_iter(common.iter().filter_map(|name| name.parse().ok()).map(|ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }));
    if !all.iter().any(|name| matches!(name, GeneralName::IPAddress(_))) {
        all.extend(addresses.iter().map(|octets| GeneralName::IPAddress(octets)));
    }
    if !all.iter().any(|name| matches!(name, GeneralName::DNSName(_))) {
        all.extend(common.iter().filter(|name| is_host_name(name)).map(|name| GeneralName::DNSName(name)));
    }
    if subject.iter().next().is_some() {
        all.push(GeneralName::DirectoryName(subject.clone()));
    }

    ensure!(
        certificate.as_raw().len() * (permitted.len() + excluded.len())
            + authority.as_raw().len() * all.len()
            <= COMPARED_BYTES_MAX,
        "has too many names to compare with the name constraints; issue it with fewer"
    );
    for name in &all {
        ensure!(
            is_allowed(name, permitted, excluded),
            "has the name {:?}, which the name constraints of {} forbid; issue it without that name",
            name.to_string(),
            quoted(authority.subject())
        );
    }
    Ok(())
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        label.starts_with(|first: char| first.is_ascii_alphanumeric())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    name.parse::<IpAddr>().is_err() && name.split('.').all(is_label)
}

/// A name that cannot be compared with a constraint of its kind is not allowed.
fn is_allowed(
    name: &GeneralName<'_>,
    permitted: &[GeneralSubtree<'_>],
    excluded: &[GeneralSubtree<'_>],
) -> bool {
    let compare = |subtrees: &[GeneralSubtree<'_>]| {
        let alike = subtrees.iter().filter(|subtree| discriminant(&subtree.base) == discriminant(name));
        Vec::from_iter(alike.map(|subtree| is_within(name, &subtree.base)))
    };
    let permits = compare(permitted);
    (permits.is_empty() || permits.contains(&Some(true)))
        && compare(excluded).iter().all(|&is_inside| is_inside == Some(false))
}

fn is_within(name: &GeneralName<'_>, base: &GeneralName<'_>) -> Option<bool> {
    Some(match (name, base) {
        (GeneralName::DirectoryName(name), GeneralName::DirectoryName(base)) => {
            CanonicalName::new(name).starts_with(&CanonicalName::new(base))
        }
        (GeneralName::DNSName(name), GeneralName::DNSName(base)) => {
            base.is_empty() || is_host_within(name, base) || is_host_within(name, &format!(".{base}"))
        }
        (GeneralName::RFC822Name(name), GeneralName::RFC822Name(base)) => {
            name.eq_ignore_ascii_case(base) || is_host_within(name.rsplit('@').next()?, base)
        }
        (GeneralName::URI(name), GeneralName::URI(base)) => {
            let authority = name.split_once("://")?.1.split(['/', '?', '#']).next()?;
            is_host_within(authority.rsplit('@').next()?.split(':').next()?, base)
        }
        (GeneralName::IPAddress(address), GeneralName::IPAddress(base)) => {
            let (network, mask) = base.split_at(base.len() / 2);
            address.len() * 2 == base.len()
                && (0..address.len()).all(|at| address[at] & mask[at] == network[at] & mask[at])
        }
        (GeneralName::RegisteredID(name), GeneralName::RegisteredID(base)) => name == base,
        _ => return None,
    })
}

/// A base with a leading dot stands for every host below it, and any other base for itself.
fn is_host_within(host: &str, base: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let base = base.to_ascii_lowercase();
    if base.starts_with('.') { host.ends_with(&base) } else { host == base }
}

#[cfg(test)]
mod tests {
    use x509_parser::extensions::GeneralName::{DNSName, IPAddress, RFC822Name, URI};

    use super::is_within;

    #[test]
    fn names_are_compared_by_whole_labels() {
        for (name, base, expected) in [
            (DNSName("ZK.example.com"), DNSName("example.com"), Some(true)),
            (DNSName("zk.example.com"), DNSName(".example.com"), Some(true)),
            (DNSName("example.com"), DNSName(".example.com"), Some(false)),
            (DNSName("badexample.com"), DNSName("example.com"), Some(false)),
            (RFC822Name("me@a.example.com"), RFC822Name("example.com"), Some(false)),
            (RFC822Name("you@example.com"), RFC822Name("me@example.com"), Some(false)),
            (URI("spiffe://me@example.com:1/a"), URI("example.com"), Some(true)),
            (URI("spiffe://other.org/@example.com"), URI("example.com"), Some(false)),
            (URI("urn:example.com"), URI("example.com"), None),
            (IPAddress(&[10, 1, 2, 3]), IPAddress(&[10, 0, 0, 0, 255, 0, 0, 0]), Some(true)),
            (IPAddress(&[0; 16]), IPAddress(&[0; 8]), Some(false)),
        ] {
            assert_eq!(is_within(&name, &base), expected, "{name} in {base}");
        }
    }
}
