//! Words, options and paths, as zkCli reads them.

use std::str::FromStr;

use state::tree::path;

use super::failure::ShellResult;

/// A quote counts only at the start of a word, and nothing is an escape.
pub(super) fn split(line: &str) -> ShellResult<Vec<String>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '"' | '\'' => rest[1..].split_once(first).ok_or(format!("The quote {first} is never closed"))?,
            _ => rest.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((rest, "")),
        };
        words.push(word.to_owned());
        rest = after.trim_ascii_start();
    }
    Ok(words)
}

pub(super) fn check_path(text: &str) -> Result<(), String> {
    if path::is_valid(text) {
        return Ok(());
    }
    let reason = match text {
        "" => return Err("Path length must be > 0".into()),
        _ if !text.starts_with('/') => return Err("Path must start with / character".into()),
        _ if text.ends_with('/') => return Err("Path must not end with / character".into()),
        _ if text.contains("//") => "empty node name specified",
        _ if text.split('/').any(|name| name == "." || name == "..") => "relative paths not allowed",
        _ => "invalid character",
    };
    Err(format!("Invalid path string {text:?} caused by {reason}"))
}

pub(super) struct CommandSyntax {
    pub name: &'static str,
    pub usage: &'static str,
    /// Separated by blanks. An option that ends in `=` takes a value.
    pub options: &'static str,
    /// The fewest operands that the command needs.
    pub operands: usize,
}

/// A command's options, which may stand anywhere, and its other words.
pub(super) struct CommandLine<'a> {
    command: &'static CommandSyntax,
    options: Vec<(&'a str, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> CommandLine<'a> {
    pub fn parse(command: &'static CommandSyntax, words: &'a [String]) -> ShellResult<Self> {
        let mut line = Self { command, options: Vec::new(), operands: Vec::new() };
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            match word.strip_prefix('-') {
                Some("-") => line.operands.extend(&mut words),
                Some(name) if !name.is_empty() && name.parse::<f64>().is_err() => {
                    line.add(name, &mut words)?
                }
                _ => line.operands.push(word),
            }
        }
        if line.operands.len() < command.operands { Err(line.usage().into()) } else { Ok(line) }
    }

    /// Takes `-add x`, `-v 1`, `-v1`, `-v=1` and `-se`.
    fn add(&mut self, word: &'a str, following: &mut impl Iterator<Item = &'a str>) -> ShellResult {
        let mut rest = word;
        while !rest.is_empty() {
            let named = |option: &&str| rest.starts_with(option.trim_end_matches('='));
            let option = self.command.options.split_whitespace().find(named);
            let option = option.ok_or(format!("Unrecognized option: -{word}"))?;
            let name = option.trim_end_matches('=');
            let mut value = "";
            rest = &rest[name.len()..];
            if option.ends_with('=') {
                value = match std::mem::take(&mut rest) {
                    "" => following.next().ok_or(format!("Missing argument for option: {name}"))?,
                    attached => attached.strip_prefix('=').unwrap_or(attached),
                };
            }
            self.options.push((name, value));
        }
        Ok(())
    }

    pub fn usage(&self) -> String {
        format!("{} {}", self.command.name, self.command.usage)
    }

    pub fn has(&self, option: &str) -> bool {
        self.value(option).is_some()
    }

    pub fn value(&self, option: &str) -> Option<&'a str> {
        self.values(option).next()
    }

    pub fn values(&self, option: &str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(name, _)| *name == option).map(|(_, value)| *value)
    }

    pub fn number<T: FromStr>(&self, option: &str) -> ShellResult<Option<T>> {
        let parse =
            |text: &str| text.parse().map_err(|_| format!("-{option} argument must be a number").into());
        self.value(option).map(parse).transpose()
    }

    pub fn path(&self) -> &'a str {
        self.operands[0]
    }
}
