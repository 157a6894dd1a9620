//! Java's login configuration file. Any word in it may be a password, so errors quote none.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

/// For all values together, once properties are filled in.
const VALUES_LIMIT: usize = 16 << 20;
const TOO_LARGE: &str = "the values come to more than 16 MiB";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct JaasError {
    line: usize,
    cause: &'static str,
}

pub struct Jaas(BTreeMap<String, JaasSection>);

pub struct JaasSection(Vec<LoginModule>);

#[derive(Clone, PartialEq)]
pub struct LoginModule {
    class: String,
    options: BTreeMap<String, String>,
}

impl Jaas {
    /// `property` gives the value for a `${name}`.
    pub fn parse(text: &str, mut property: impl FnMut(&str) -> Option<String>) -> Result<Self, JaasError> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let chars = text.chars().peekable();
        let mut parser =
            Parser { chars, line: 1, token_line: 0, room: VALUES_LIMIT, property: &mut property };
        parser.sections().map(Self).map_err(|cause| JaasError { line: parser.token_line, cause })
    }

    pub fn has_kerberos(&self) -> bool {
        self.0.values().any(|section| section.kerberos().is_some())
    }

    /// By section.
    pub fn kerberos_logins(&self) -> BTreeMap<String, LoginModule> {
        self.0
            .iter()
            .filter_map(|(name, section)| Some((name.clone(), section.kerberos()?.clone())))
            .collect()
    }

    pub fn section(&self, name: &str) -> Option<&JaasSection> {
        self.0.get(name).filter(|section| !section.0.is_empty())
    }
}

impl JaasSection {
    /// The realm of the section's own principal, if the section states one.
    pub fn kerberos_realm(&self) -> Option<&str> {
        Some(self.kerberos()?.option("principal")?.rsplit_once('@')?.1)
    }

    /// The module that makes this a Kerberos login.
    pub(super) fn kerberos(&self) -> Option<&LoginModule> {
        self.0.iter().find(|module| module.name() == "Krb5LoginModule")
    }

    /// The options of modules that only hold passwords. Kafka's are often used for that.
    pub(super) fn password_options(&self) -> Result<BTreeMap<&str, &str>, String> {
        let known = ["DigestLoginModule", "PlainLoginModule", "ScramLoginModule"];
        if !self.0.iter().all(|module| known.contains(&module.name())) {
            let known = known.join(", ");
            return Err(format!("Java plug-ins cannot be loaded; use Krb5LoginModule, {known}"));
        }
        let options = self.0.iter().flat_map(|module| &module.options);
        Ok(options.map(|(key, value)| (key.as_str(), value.as_str())).collect())
    }
}

impl LoginModule {
    fn name(&self) -> &str {
        self.class.rsplit('.').next().unwrap_or_default()
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.option(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

#[derive(PartialEq, Eq)]
enum Token {
    /// A word or a quoted string.
    Text(String),
    Mark(char),
    End,
}

type Parsed<T> = Result<T, &'static str>;

struct Parser<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
    /// Where the latest token began.
    token_line: usize,
    room: usize,
    property: &'a mut dyn FnMut(&str) -> Option<String>,
}

impl Parser<'_> {
    fn sections(&mut self) -> Parsed<BTreeMap<String, JaasSection>> {
        let mut sections = BTreeMap::new();
        loop {
            let name = match self.token()? {
                Token::End => return Ok(sections),
                Token::Text(name) if sections.contains_key(&name) => {
                    return Err("an earlier section has the same name");
                }
                Token::Text(name) => name,
                Token::Mark(_) => return Err("expected the name of a section"),
            };
            self.mark('{', "expected { after the name of a section")?;
            let mut modules = Vec::new();
            loop {
                match self.token()? {
                    Token::Mark('}') => break,
                    Token::Text(class) => modules.push(self.module(class)?),
                    _ => return Err("expected the class of a login module, or }"),
                }
            }
            self.mark(';', "expected ; after the } that ends a section")?;
            sections.insert(name, JaasSection(modules));
        }
    }

    fn module(&mut self, class: String) -> Parsed<LoginModule> {
        let flags = ["required", "requisite", "sufficient", "optional"];
        if !matches!(self.token()?, Token::Text(flag) if flags.contains(&&*flag.to_ascii_lowercase())) {
            return Err(
                "expected a class and then required, requisite, sufficient or optional; only a module's last option is followed by ;",
            );
        }
        let mut options = BTreeMap::new();
        loop {
            let key = match self.token()? {
                Token::Mark(';') => return Ok(LoginModule { class, options }),
                Token::Text(key) => key,
                _ => return Err("expected an option, or ; after the last one"),
            };
            self.mark('=', "expected = after the name of an option")?;
            let Token::Text(value) = self.token()? else { return Err("expected a value after =") };
            options.insert(key, self.expand(&value)?);
        }
    }

    fn expand(&mut self, text: &str) -> Parsed<String> {
        let value = expand_properties(text, &mut self.property)?;
        self.room = self.room.checked_sub(value.len()).ok_or(TOO_LARGE)?;
        // Java refuses this too. The value might be a password.
        if value.is_empty() && !text.is_empty() {
            return Err("a ${…} leaves a value empty; give its -D flag a value");
        }
        Ok(value)
    }

    fn mark(&mut self, mark: char, otherwise: &'static str) -> Parsed<()> {
        if self.token()? == Token::Mark(mark) { Ok(()) } else { Err(otherwise) }
    }

    fn next_char(&mut self) -> Option<char> {
        self.chars.next().inspect(|&c| self.line += usize::from(c == '\n'))
    }

    fn token(&mut self) -> Parsed<Token> {
        let previous_line = self.token_line;
        loop {
            self.token_line = self.line;
            let Some(c) = self.next_char() else {
                self.token_line = previous_line;
                return Ok(Token::End);
            };
            let text = match c {
                _ if is_blank(c) => continue,
                '/' if self.chars.next_if_eq(&'*').is_some() => {
                    self.skip_block_comment()?;
                    continue;
                }
                // Java takes a lone slash for a comment anywhere, and so cuts an unquoted path short.
                '/' | '#' if self.line > previous_line || c == '/' && self.chars.peek() == Some(&'/') => {
                    while self.chars.next_if(|&c| c != '\n').is_some() {}
                    continue;
                }
                '{' | '}' | ';' | '=' => return Ok(Token::Mark(c)),
                '"' => self.quoted()?,
                '\'' | '‘' | '’' | '“' | '”' => {
                    return Err("only straight double quotes may enclose a value");
                }
                _ if is_in_word(c) => {
                    let rest = std::iter::from_fn(|| self.chars.next_if(|&c| is_in_word(c)));
                    std::iter::once(c).chain(rest).collect()
                }
                _ => return Err("punctuation in a name or a value must be inside double quotes"),
            };
            if text.contains(char::REPLACEMENT_CHARACTER) {
                return Err("this is not UTF-8; save the file as UTF-8");
            }
            return Ok(Token::Text(text));
        }
    }

    fn skip_block_comment(&mut self) -> Parsed<()> {
        while let Some(c) = self.next_char() {
            if c == '*' && self.chars.next_if_eq(&'/').is_some() {
                return Ok(());
            }
        }
        Err("a /* comment is never closed")
    }

    fn quoted(&mut self) -> Parsed<String> {
        const UNCLOSED: &str = "a quote is not closed on its line";
        let mut text = String::new();
        loop {
            text.push(match self.next_char().ok_or(UNCLOSED)? {
                '"' => return Ok(text),
                '\n' => return Err(UNCLOSED),
                '\\' => self.escaped().ok_or(UNCLOSED)?,
                c => c,
            });
        }
    }

    /// The escapes of Java's `StreamTokenizer`, which has no `\u`.
    fn escaped(&mut self) -> Option<char> {
        Some(match self.next_char()? {
            first @ '0'..='7' => {
                let more = std::iter::from_fn(|| self.chars.next_if(|c| c.is_digit(8)));
                let digits = more.take(if first <= '3' { 2 } else { 1 });
                digits.fold(first as u8 - b'0', |code, digit| code * 8 + (digit as u8 - b'0')).into()
            }
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            c => c,
        })
    }
}

/// Fills in each `${name}`. `${{…}}`, and a `${` that is never closed, stay as they are.
pub fn expand_properties(
    mut rest: &str,
    mut property: impl FnMut(&str) -> Option<String>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        let is_literal = after.starts_with('{');
        let Some((name, after)) = after.split_once(if is_literal { "}}" } else { "}" }) else { break };
        let filling = match name {
            _ if is_literal => format!("${{{name}}}}}"),
            "/" => "/".to_owned(),
            _ => property(name).ok_or("a ${…} names a property that no -D flag sets")?,
        };
        value.extend([before, &filling]);
        if value.len() > VALUES_LIMIT {
            return Err(TOO_LARGE);
        }
        rest = after;
    }
    Ok(value + rest)
}

fn is_blank(c: char) -> bool {
    c <= ' ' || c.is_whitespace() || c == '\u{feff}'
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "$_-*.".contains(c) || !c.is_ascii() && !is_blank(c)
}
