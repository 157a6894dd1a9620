//! Certificate policies, by RFC 5280, section 6.1. Any policy will do, so a chain fails only if an
//! authority requires a policy and none runs through the whole chain.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use x509_parser::extensions::ParsedExtension;

use crate::security::tls::certificate::{Certificate, extension};

const ANY_POLICY: &str = "2.5.29.32.0";

pub struct PolicyState {
    /// The lowest level of the RFC's tree: each valid policy, and what the next certificate may call it.
    valid: BTreeMap<String, BTreeSet<String>>,
    /// These count down the certificates until a policy is required, mappings are forbidden, and
    /// anyPolicy is ignored.
    explicit_policy: u32,
    policy_mapping: u32,
    inhibit_any_policy: u32,
}

impl PolicyState {
    pub fn new(path_len: usize) -> Self {
        let never = path_len as u32 + 1;
        Self {
            valid: BTreeMap::from([(ANY_POLICY.into(), BTreeSet::from([ANY_POLICY.into()]))]),
            explicit_policy: never,
            policy_mapping: never,
            inhibit_any_policy: never,
        }
    }

    /// Takes the certificates from the top of the path down.
    pub fn advance(&mut self, certificate: &Certificate<'_>, is_last: bool) -> Result<()> {
        if !self.valid.is_empty() {
            check_qualifiers(certificate)?;
            self.narrow(certificate, is_last);
        }
        let was_required = self.explicit_policy == 0;
        if !is_last && !self.valid.is_empty() {
            self.map(certificate)?;
        }
        self.count_down(certificate, is_last);
        ensure!(
            !self.valid.is_empty() || !(was_required || is_last && self.explicit_policy == 0),
            "has no policy that its authorities allow, and one is required; issue it with their \
             certificatePolicies"
        );
        Ok(())
    }

    fn narrow(&mut self, certificate: &Certificate<'_>, is_last: bool) {
        let expected = BTreeSet::from_iter(std::mem::take(&mut self.valid).into_values().flatten());
        let named = extension!(certificate, CertificatePolicies).into_iter().flatten();
        let mut kept = BTreeSet::from_iter(named.map(|policy| policy.policy_id.to_id_string()));
        let names_any = kept.remove(ANY_POLICY);
        kept.retain(|policy| expected.contains(policy) || expected.contains(ANY_POLICY));
        if names_any && (self.inhibit_any_policy > 0 || !is_last && certificate.is_self_issued()) {
            kept.extend(expected);
        }
        self.valid = kept.into_iter().map(|policy| (policy.clone(), BTreeSet::from([policy]))).collect();
    }

    fn map(&mut self, certificate: &Certificate<'_>) -> Result<()> {
        let mut mapped = BTreeMap::<String, BTreeSet<String>>::new();
        for mapping in extension!(certificate, PolicyMappings).into_iter().flat_map(|all| &all.mappings) {
            let from = mapping.issuer_domain_policy.to_id_string();
            let to = mapping.subject_domain_policy.to_id_string();
            ensure!(from != ANY_POLICY && to != ANY_POLICY, "maps anyPolicy; issue it without that mapping");
            mapped.entry(from).or_default().insert(to);
        }
        for (from, to) in mapped {
            if self.policy_mapping == 0 {
                self.valid.remove(&from);
            } else if self.valid.contains_key(&from) || self.valid.contains_key(ANY_POLICY) {
                self.valid.insert(from, to);
            }
        }
        Ok(())
    }

    fn count_down(&mut self, certificate: &Certificate<'_>, is_last: bool) {
        let step = u32::from(is_last || !certificate.is_self_issued());
        let lower = |count: &mut u32, limit: Option<u32>| {
            *count = count.saturating_sub(step).min(limit.unwrap_or(u32::MAX));
        };
        let constraints = extension!(certificate, PolicyConstraints);
        lower(&mut self.explicit_policy, constraints.and_then(|limits| limits.require_explicit_policy));
        lower(&mut self.policy_mapping, constraints.and_then(|limits| limits.inhibit_policy_mapping));
        // Java ignores this extension unless it is critical.
        let inhibit = certificate.inhibit_anypolicy().ok().flatten().filter(|inhibit| inhibit.critical);
        lower(&mut self.inhibit_any_policy, inhibit.map(|inhibit| inhibit.value.skip_certs));
    }
}

/// A critical qualifier would have to be shown to somebody, so Java refuses it.
fn check_qualifiers(certificate: &Certificate<'_>) -> Result<()> {
    for extension in certificate.extensions().iter().filter(|extension| extension.critical) {
        let ParsedExtension::CertificatePolicies(policies) = extension.parsed_extension() else { continue };
        ensure!(
            policies
                .iter()
                .all(|policy| policy.policy_qualifiers.is_none()
                    || policy.policy_id.to_id_string() == ANY_POLICY),
            "has critical certificatePolicies with qualifiers; issue it with them not critical"
        );
    }
    Ok(())
}
