//! Certificates that have expired, or soon will.

use super::diagnosis::{Diagnosis, Severity};
use crate::config::TlsConfig;
use crate::host::clock;
use crate::security::tls::CertificateExpiry;
use crate::terminal::text;

const TOPIC: &str = "certificates";
const DAY_SECONDS: i64 = 86_400;
/// As in the alert `RingkeeperCertificateExpiring`.
const NOTICE_SECONDS: i64 = 30 * DAY_SECONDS;

pub(super) fn check(tls: &TlsConfig, diagnosis: &mut Diagnosis) {
    tls.warnings().into_iter().for_each(|warning| diagnosis.add(Severity::Advice, TOPIC, warning));
    let all = tls.expiries();
    let first = all.iter().min_by_key(|certificate| certificate.not_after);
    for certificate in &all {
        let (level, text) = assess(certificate);
        if level > Severity::Ok {
            diagnosis.add(level, TOPIC, format!("{text}; renew it, and run `ringkeeper reload`"));
        } else if Some(certificate) == first {
            diagnosis.add(level, TOPIC, format!("{text}, and no other is earlier"));
        }
    }
}

/// A renewed file helps nobody until the server has read it.
pub(super) fn check_in_use(tls: &TlsConfig, in_use: &[CertificateExpiry], diagnosis: &mut Diagnosis) {
    let in_files = tls.expiries();
    for certificate in in_use.iter().filter(|certificate| !in_files.contains(certificate)) {
        let (level, text) = assess(certificate);
        let text = format!("{text}; the files have another, so run `ringkeeper reload`");
        diagnosis.add(level.max(Severity::Advice), TOPIC, format!("in the running server, {text}"));
    }
}

fn assess(
    CertificateExpiry { port, subject, not_after, is_own, .. }: &CertificateExpiry,
) -> (Severity, String) {
    let left = not_after - clock::wall_ms() / 1000;
    let date = text::time(not_after * 1000);
    let level = match left {
        // The other side may know a newer certificate of an authority.
        ..0 if *is_own => Severity::Problem,
        ..NOTICE_SECONDS => Severity::Advice,
        _ => Severity::Ok,
    };
    let when = match left / DAY_SECONDS {
        _ if left < 0 => format!("expired on {date}"),
        0 | 1 => format!("expires in {} h, on {date}", left / 3600),
        days => format!("expires in {days} days, on {date}"),
    };
    let place = if *is_own { "of" } else { "in the chain of" };
    (level, format!("the certificate {subject:?} {place} the {port} port {when}"))
}
