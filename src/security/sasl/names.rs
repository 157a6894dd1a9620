//! From an authenticated name to a `sasl` identity, by `auth_to_local` rules.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let selector = r"RULE:\[(?<parts>\d+):(?<format>[^\]]*)\]";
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
        edit: Option<Edit>,
    },
}

struct Edit {
    from: Regex,
    to: Template,
    /// How many matches are replaced. 0 is all.
    limit: usize,
}

/// Text with `$0`, `$1` and so on in it.
struct Template(Vec<Piece>);

enum Piece {
    Text(char),
    Value(usize),
}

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
        let short =
            self.rules.0.iter().find_map(|rule| rule.apply(&principal, self.default_realm.as_deref()));
        let mut identity = short.filter(|short| !short.contains(['/', '@']))?;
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
            let found = RULE.captures(rest);
            let found =
                found.ok_or_else(|| failure("is not DEFAULT or RULE:[n:format](filter)s/from/to/"))?;
            rest = &rest[found[0].len()..];
            rules.push(Rule::new(&found).map_err(|cause| failure(&cause))?);
        }
        Ok(Self(rules))
    }
}

impl Rule {
    fn new(found: &Captures<'_>) -> Result<Self, String> {
        let Some(parts) = found.name("parts") else { return Ok(Self::Default) };
        let parts: usize = parts.as_str().parse().map_err(|_| "has too many parts")?;
        let compile =
            |pattern: &str| Regex::new(pattern).map_err(|error| format!("has a bad pattern: {error}"));
        let filter = found.name("filter").map(|filter| compile(&format!("^(?:{})$", filter.as_str())));
        let edit = found.name("from").map(|from| -> Result<Edit, String> {
            let from = compile(from.as_str())?;
            let to = Template::parse(&found["to"], from.captures_len() - 1)?;
            Ok(Edit { from, to, limit: found.name("all").is_none().into() })
        });
        let format = Template::parse(&found["format"], parts)?;
        Ok(Self::Custom { parts, format, filter: filter.transpose()?, edit: edit.transpose()? })
    }

    fn apply(&self, principal: &Principal<'_>, default_realm: Option<&str>) -> Option<String> {
        let Self::Custom { parts, format, filter, edit } = self else {
            return (default_realm == Some(principal.realm)).then(|| principal.first.to_owned());
        };
        let values: Vec<&str> =
            [principal.realm, principal.first].into_iter().chain(principal.host).collect();
        let text = (values.len() - 1 == *parts).then(|| format.fill(|index| values[index]))?;
        if filter.as_ref().is_some_and(|filter| !filter.is_match(&text)) {
            return None;
        }
        let Some(Edit { from, to, limit }) = edit else { return Some(text) };
        let fill =
            |groups: &Captures<'_>| to.fill(|index| groups.get(index).map_or("", |group| group.as_str()));
        Some(from.replacen(&text, *limit, fill).into_owned())
    }
}

impl Template {
    fn parse(text: &str, last_value: usize) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            pieces.push(match c {
                '\\' => Piece::Text(chars.next().ok_or("ends a text with a backslash")?),
                '$' => {
                    let index = chars.next().and_then(|digit| digit.to_digit(10)).map(|index| index as usize);
                    let index = index.filter(|&index| index <= last_value);
                    Piece::Value(index.ok_or(format!("has a $ that is not one of $0 to ${last_value}"))?)
                }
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
