//! Which texts are X.500 names, as Java's `X500Principal` decides it.

const KEYWORDS: &str = "CN C L ST S O OU T IP STREET DC DNQUALIFIER DNQ SURNAME GIVENNAME INITIALS GENERATION EMAIL EMAILADDRESS UID SERIALNUMBER";
const SEPARATORS: [char; 3] = [',', ';', '+'];
const BLANKS: [char; 2] = [' ', '\n'];

pub fn is_name(mut text: &str) -> bool {
    if text.is_empty() {
        return true;
    }
    while let Some(rest) = skip_attribute(text) {
        match rest.strip_prefix(SEPARATORS) {
            Some(next) => text = next,
            None => return rest.is_empty(),
        }
    }
    false
}

/// Returns what follows one `type=value`.
fn skip_attribute(text: &str) -> Option<&str> {
    let (kind, value) = text.split_once('=')?;
    let kind = kind.trim_ascii().to_ascii_uppercase();
    if !KEYWORDS.split(' ').any(|keyword| keyword == kind)
        && !is_oid(kind.strip_prefix("OID.").unwrap_or(&kind))
    {
        return None;
    }
    let value = value.trim_start_matches(BLANKS);
    if let Some(hex) = value.strip_prefix('#') {
        let (digits, rest) = hex.split_at(hex.find(SEPARATORS).unwrap_or(hex.len()));
        is_der_element(digits).then_some(rest)
    } else if let Some(quoted) = value.strip_prefix('"') {
        Some(skip_until(quoted, &['"'])?.strip_prefix('"')?.trim_start_matches(BLANKS))
    } else {
        // Only a separator may follow, so the others make the name invalid.
        skip_until(value, &[',', ';', '+', '<', '>', '"'])
    }
}

/// Returns the text from the first of `ends` that is not escaped, unless an escape is malformed.
fn skip_until<'a>(mut text: &'a str, ends: &[char]) -> Option<&'a str> {
    loop {
        text = &text[text.find(|letter| letter == '\\' || ends.contains(&letter)).unwrap_or(text.len())..];
        text = match text.as_bytes() {
            [b'\\', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => &text[3..],
            [b'\\', special, ..] if b",=\n+<>#;\\\" ".contains(special) => &text[2..],
            [b'\\', ..] => return None,
            _ => return Some(text),
        };
    }
}

fn is_oid(text: &str) -> bool {
    let is_number = |arc: &str| !arc.is_empty() && arc.bytes().all(|digit| digit.is_ascii_digit());
    let mut arcs = text.split('.').map(|arc| arc.parse::<u8>().ok());
    text.split('.').all(is_number)
        && matches!(
            (arcs.next(), arcs.next()),
            (Some(Some(0 | 1)), Some(Some(0..40))) | (Some(Some(2)), Some(_))
        )
}

fn is_der_element(hex: &str) -> bool {
    use x509_parser::asn1_rs::{Any, FromDer};
    let byte = |pair: &[u8]| match *pair {
        [high, low] => Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8),
        _ => None,
    };
    let bytes: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(byte).collect();
    bytes.is_some_and(|bytes| matches!(Any::from_der(&bytes), Ok(([], _))))
}
