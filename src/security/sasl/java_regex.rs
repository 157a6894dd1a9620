//! Java's regular expressions, spelt for `fancy_regex` where the two differ.

use std::iter::Peekable;
use std::str::Chars;

type PatternChars<'a> = Peekable<Chars<'a>>;

/// Java's classes, by their escape or their POSIX name. Most hold only ASCII.
const CLASSES: [(&str, &str); 18] = [
    ("d", "0-9"),
    ("w", "0-9A-Za-z_"),
    ("s", r"\t-\r\x20"),
    ("h", r"\t\x20\xA0\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}"),
    ("v", r"\n-\r\x85\x{2028}\x{2029}"),
    ("Lower", "a-z"),
    ("Upper", "A-Z"),
    ("ASCII", r"\x00-\x7F"),
    ("Alpha", "A-Za-z"),
    ("Digit", "0-9"),
    ("Alnum", "0-9A-Za-z"),
    ("Punct", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E"),
    ("Graph", r"\x21-\x7E"),
    ("Print", r"\x20-\x7E"),
    ("Blank", r"\t\x20"),
    ("Cntrl", r"\x00-\x1F\x7F"),
    ("XDigit", "0-9A-Fa-f"),
    ("Space", r"\t-\r\x20"),
];

pub(super) fn translate(pattern: &str) -> Result<String, String> {
    let mut translated = String::new();
    let mut chars = pattern.chars().peekable();
    let mut class_depth = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            '\\' => translated += &escape(&mut chars)?,
            '[' => {
                class_depth += 1;
                translated.push(c);
                translated.extend(chars.next_if_eq(&'^'));
                translated.extend(chars.next_if_eq(&']').map(literal));
            }
            ']' if class_depth > 0 => {
                class_depth -= 1;
                translated.push(c);
            }
            // `[:alpha:]`, `~~` and `--` mean nothing special in a Java class.
            ':' if translated.ends_with('[') => translated += "::",
            '~' if class_depth > 0 => translated += &literal(c),
            '-' if class_depth > 0 && translated.ends_with('-') => translated += &literal(c),
            '(' if class_depth == 0 && chars.next_if_eq(&'?').is_some() => {
                let flags: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_alphabetic)).collect();
                if flags.contains('U') {
                    return Err("the flag (?U) is not supported; use \\p{L} and the like".into());
                }
                // Unicode case and Unix lines are always on.
                let kept = flags.replace(['u', 'd'], "");
                let is_left_bare = kept.is_empty() && chars.peek() == Some(&')');
                translated += &format!("(?{kept}{}", if is_left_bare { ":" } else { "" });
            }
            _ => translated.push(c),
        }
    }
    Ok(translated)
}

/// What follows a backslash.
fn escape(chars: &mut PatternChars<'_>) -> Result<String, String> {
    Ok(match chars.next().ok_or("it ends with a backslash")? {
        'Q' => {
            let mut quoted = String::new();
            while let Some(c) = chars.next().filter(|&c| c != '\\' || chars.next_if_eq(&'E').is_none()) {
                quoted += &literal(c);
            }
            quoted
        }
        '0' => {
            let first = chars.next_if(|c| c.is_digit(8)).ok_or("\\0 needs octal digits")?;
            let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
            let digits = more.take(if first <= '3' { 2 } else { 1 });
            literal(digits.fold(first as u8 - b'0', |code, digit| code * 8 + (digit as u8 - b'0')).into())
        }
        'c' => literal((chars.next().filter(char::is_ascii).ok_or("\\c needs a letter")? as u8 ^ 64).into()),
        c @ ('p' | 'P') if chars.next_if_eq(&'{').is_some() => {
            let name: String = chars.take_while(|&c| c != '}').collect();
            let posix = Some(&name).filter(|name| name.len() > 1).and_then(|name| class(name, c == 'P'));
            posix.unwrap_or_else(|| format!("\\{c}{{{}}}", unicode_property(&name)))
        }
        c if c.is_ascii_alphanumeric() => {
            class(&c.to_ascii_lowercase().to_string(), c.is_ascii_uppercase()).unwrap_or(format!("\\{c}"))
        }
        c => literal(c),
    })
}

fn class(name: &str, is_negated: bool) -> Option<String> {
    let (_, members) = CLASSES.iter().find(|(known, _)| *known == name)?;
    Some(format!("[{}{members}]", if is_negated { "^" } else { "" }))
}

fn unicode_property(name: &str) -> &str {
    match name {
        "javaLowerCase" => "Lowercase",
        "javaUpperCase" => "Uppercase",
        "javaLetter" => "L",
        "javaDigit" => "Nd",
        _ => name.strip_prefix("Is").unwrap_or(name),
    }
}

fn literal(c: char) -> String {
    format!("\\x{{{:X}}}", u32::from(c))
}
