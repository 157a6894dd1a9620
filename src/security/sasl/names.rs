//! From an authenticated name to a `sasl` identity, by `auth_to_local` rules.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::LazyLock;

use fancy_regex::{Captures, Regex};

use super::java_regex;

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let selector = r"RULE:\[(?<parts>[0-9]+):(?<format>[^\]]*)\]";
    let filter = r"\((?<filter>[^)]*)\)";
    let edit = "s/(?<from>[^/]*)/(?<to>[^/]*)/(?<all>g)?";
    Regex::new(&format!(r"^(?:DEFAULT|{selector}(?:{filter})?(?:{edit})?)\s*")).expect("it is valid")
});

#[derive(Default)]
pub struct Naming {
    pub rules: NameRules,
    pub default_realm: Option<String>,
    pub remove_host: bool,
    pub remove_realm: bool,
}

pub struct NameRules(Vec<Rule>);

enum Rule {
    /// The first part of any name in the default realm.
    Default,
    Custom {
        parts: usize,
        format: Template,
        filter: Option<Regex>,
        edit: Option<Box<Edit>>,
    },
}

struct Edit {
    from: Regex,
    to: Template,
    replaces_all: bool,
}

/// Text with `$0`, `$1` and so on in it.
struct Template(Vec<Piece>);

enum Piece {
    Text(char),
    Value(usize),
}

/// A pattern took too many steps.
type MatchResult<T> = Result<T, fancy_regex::Error>;

/// `first[/host]@realm`
pub(super) struct Principal<'a> {
    pub first: &'a str,
    pub host: Option<&'a str>,
    pub realm: &'a str,
}

impl<'a> Principal<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (local, realm) = name.split_once('@')?;
        let (first, host) = local.split_once('/').map_or((local, None), |(first, host)| (first, Some(host)));
        // A backslash may hide a separator, and so make one principal look like another.
        let is_plain = !realm.contains(['/', '@']) && !name.contains('\\');
        (is_plain && host.is_none_or(|host| !host.contains('/'))).then_some(Self { first, host, realm })
    }
}

impl Naming {
    /// A name that no rule shortens stays whole, and so cannot be taken for a local one.
    pub fn identity(&self, name: &str) -> String {
        self.shortened(name).unwrap_or_else(|| name.to_owned())
    }

    fn shortened(&self, name: &str) -> Option<String> {
        let principal = Principal::parse(name)?;
        let realm = self.default_realm.as_deref();
        // A rule that cannot be decided must not hand the name on to the next.
        let short = self.rules.0.iter().find_map(|rule| rule.apply(&principal, realm).transpose())?;
        let mut identity = short.ok().filter(|short| !short.contains(['/', '@']))?;
        if let Some(host) = principal.host.filter(|_| !self.remove_host) {
            identity.extend(["/", host]);
        }
        if !self.remove_realm {
            identity.extend(["@", principal.realm]);
        }
        Some(identity)
    }
}

impl Default for NameRules {
    fn default() -> Self {
        Self(vec![Rule::Default])
    }
}

impl NameRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let failure = |cause: &str| format!("rule {} {cause}", rules.len() + 1);
            let found = RULE.captures(rest).ok().flatten();
            let found =
                found.ok_or_else(|| failure("is not DEFAULT or RULE:[n:format](filter)s/from/to/"))?;
            rest = &rest[found[0].len()..];
            rules.push(Rule::new(&found).map_err(|cause| failure(&cause))?);
        }
        Ok(Self(rules))
    }
}

impl Rule {
    fn new(found: &Captures<'_, str>) -> Result<Self, String> {
        let Some(parts) = found.name("parts") else { return Ok(Self::Default) };
        let parts: usize = parts.as_str().parse().map_err(|_| "has too many parts")?;
        let filter = found.name("filter").map(|filter| compile(filter.as_str(), r"\A(?:", r")\z"));
        let edit = found.name("from").map(|from| -> Result<Edit, String> {
            let from = compile(from.as_str(), "", "")?;
            let to = Template::replacement(&found["to"], &from)?;
            Ok(Edit { from, to, replaces_all: found.name("all").is_some() })
        });
        let format = Template::format(&found["format"], parts)?;
        Ok(Self::Custom { parts, format, filter: filter.transpose()?, edit: edit.transpose()?.map(Box::new) })
    }

    fn apply(&self, principal: &Principal<'_>, default_realm: Option<&str>) -> MatchResult<Option<String>> {
        let Self::Custom { parts, format, filter, edit } = self else {
            return Ok((default_realm == Some(principal.realm)).then(|| principal.first.to_owned()));
        };
        let values: Vec<&str> =
            [principal.realm, principal.first].into_iter().chain(principal.host).collect();
        if values.len() - 1 != *parts {
            return Ok(None);
        }
        let text = format.fill(|index| values[index]);
        if !filter.as_ref().map_or(Ok(true), |filter| filter.is_match(&*text))? {
            return Ok(None);
        }
        edit.as_ref().map_or(Ok(text.clone()), |edit| edit.apply(&text)).map(Some)
    }
}

fn compile(pattern: &str, before: &str, after: &str) -> Result<Regex, String> {
    let compiled = java_regex::translate(pattern).and_then(|pattern| {
        Regex::new(&format!("{before}{pattern}{after}")).map_err(|error| error.to_string())
    });
    compiled.map_err(|cause| format!("has a bad pattern: {cause}"))
}

impl Edit {
    /// As in Java, an empty match may directly follow another match.
    fn apply(&self, text: &str) -> MatchResult<String> {
        let mut edited = String::new();
        let mut copied = 0;
        let mut search_from = Some(0);
        while let Some(at) = search_from {
            let Some(groups) = self.from.captures_from_pos(text, at)? else { break };
            let whole = groups.get(0).expect("group 0 is the match");
            edited += text.get(copied..whole.start()).unwrap_or_default();
            edited += &self.to.fill(|index| groups.get(index).map_or("", |group| group.as_str()));
            copied = whole.end();
            search_from = match whole.range().is_empty() {
                _ if !self.replaces_all => None,
                true => text[copied..].chars().next().map(|next| copied + next.len_utf8()),
                false => Some(copied),
            };
        }
        Ok(edited + &text[copied..])
    }
}

impl Template {
    /// The text in a rule's brackets, where a backslash is not special.
    fn format(text: &str, last_value: usize) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            pieces.push(if c == '$' { value(&mut chars, last_value, usize::MAX)? } else { Piece::Text(c) });
        }
        Ok(Self(pieces))
    }

    /// As Java's `Matcher` reads a replacement.
    fn replacement(text: &str, from: &Regex) -> Result<Self, String> {
        let last_group = from.captures_len() - 1;
        let mut pieces = Vec::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            pieces.push(match c {
                '\\' => Piece::Text(chars.next().ok_or("ends a text with a backslash")?),
                '$' if chars.next_if_eq(&'{').is_some() => {
                    let name: String = chars.by_ref().take_while(|&c| c != '}').collect();
                    let index = from.capture_names().position(|known| known == Some(&name));
                    Piece::Value(index.ok_or(format!("has no group named {name:?}"))?)
                }
                '$' => value(&mut chars, last_group, last_group)?,
                _ => Piece::Text(c),
            });
        }
        Ok(Self(pieces))
    }

    fn fill<'a>(&self, value: impl Fn(usize) -> &'a str) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            match *piece {
                Piece::Text(c) => text.push(c),
                Piece::Value(index) => text.push_str(value(index)),
            }
        }
        text
    }
}

/// The number after a `$`. It takes further digits while it stays within `longest`.
fn value(chars: &mut Peekable<Chars<'_>>, last_value: usize, longest: usize) -> Result<Piece, String> {
    let refusal = || format!("has a $ that is not one of $0 to ${last_value}");
    let mut index = chars.next().and_then(|digit| digit.to_digit(10)).ok_or_else(refusal)? as usize;
    while let Some(digit) = chars.peek().and_then(|digit| digit.to_digit(10)) {
        let longer = index.saturating_mul(10).saturating_add(digit as usize);
        if longer > longest {
            break;
        }
        index = longer;
        chars.next();
    }
    if index > last_value { Err(refusal()) } else { Ok(Piece::Value(index)) }
}
