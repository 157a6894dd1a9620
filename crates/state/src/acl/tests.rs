use proto::{Acl, ErrorCode, Identity, Perms};

use super::policy::IDENTITIES_MAX;
use super::*;

fn entry(perms: Perms, scheme: &'static str, id: &str) -> Acl {
    Acl { perms, who: Identity::new(scheme, id.to_owned()) }
}

fn alice(policy: &AclPolicy) -> Identities {
    let mut who = Identities::of_address([10, 1, 2, 3].into());
    policy.authenticate("digest", b"alice:secret", &mut who).unwrap();
    who
}

#[test]
fn networks_match_by_prefix_within_one_family() {
    let policy = AclPolicy::default();
    let who = Identities::of_address("::ffff:10.1.2.3".parse().unwrap());
    for (network, expected) in
        [("10.1.2.3", true), ("10.9.9.9/8", true), ("10.1.2.4/30", false), ("::/0", false)]
    {
        assert_eq!(
            policy.allows(&[entry(Perms::READ, "ip", network)], Perms::READ, &who),
            expected,
            "{network}"
        );
    }
}

#[test]
fn auth_stands_for_proven_identities_and_only_admins_see_their_hashes() {
    let policy = AclPolicy::default();
    let (who, auth) = (alice(&policy), entry(Perms::READ, "auth", ""));
    let fixed = policy.fix_up(&[auth.clone(), auth.clone()], &who).unwrap();
    assert_eq!(*fixed, [entry(Perms::READ, "digest", "alice:aYXlLOpEooaV1cRAvUL1fp9Qt7E=")]);
    assert_eq!(*policy.shown_to(&fixed, &who), [entry(Perms::READ, "digest", "alice:x")]);
    let anonymous = Identities::of_address([10, 1, 2, 3].into());
    assert_eq!(policy.fix_up(&[auth], &anonymous), Err(ErrorCode::InvalidAcl));
}

#[test]
fn the_superuser_passes_every_check() {
    let mut policy = AclPolicy::default();
    let locked = [entry(Perms(0), "world", "anyone")];
    assert!(!policy.allows(&locked, Perms::READ, &alice(&policy)));
    policy.super_digest = Some(DigestAlgorithm::Sha1.identity("alice:secret"));
    assert!(policy.allows(&locked, Perms::READ, &alice(&policy)));
}

#[test]
fn entries_for_everybody_grant_nothing_by_name() {
    let policy = AclPolicy { skip_acl: true, ..AclPolicy::default() };
    let grants = |acl: &[Acl]| policy.grants_all_by_name(acl, &alice(&policy));
    let (id, rest) = (DigestAlgorithm::Sha1.identity("alice:secret"), Perms(Perms::ALL.0 & !Perms::READ.0));
    assert!(grants(&[entry(Perms::ALL, "digest", &id)]));
    assert!(grants(&[entry(rest, "digest", &id), entry(Perms::READ, "ip", "10.0.0.0/8")]));
    assert!(!grants(&[entry(rest, "digest", &id), entry(Perms::READ, "world", "anyone")]));
    assert!(!grants(&[entry(Perms::ALL, "ip", "0.0.0.0/0")]));
    assert!(!grants(Acl::OPEN) && !grants(&[]));
}

#[test]
fn a_connection_has_a_limited_number_of_identities() {
    let (policy, mut who) = (AclPolicy::default(), Identities::default());
    let refused =
        (0..2000).position(|n| policy.authenticate("digest", format!("{n}:x").as_bytes(), &mut who).is_err());
    assert_eq!(refused, Some(IDENTITIES_MAX));
}
