//! Reading the small text files that configure a server.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::Read;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::error::ConfigError;
use crate::spare_descriptors::open_or_wait;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub type Properties = BTreeMap<String, String>;

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let read = || {
        let mut bytes = Vec::new();
        let mut file = open_or_wait(|| File::open(path))?.take(MAX_FILE_BYTES + 1);
        if file.read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 4 MiB"));
        }
        Ok(bytes)
    };
    read().map_err(|error| ConfigError::in_file(path, error))
}

/// UTF-8, unless a byte order mark says otherwise. Other bytes become U+FFFD.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let text = encoding_rs::UTF_8.decode(&read_bytes(path)?).0.into_owned();
    if text.contains('\0') {
        return Err(ConfigError::in_file(path, "it is not text; save it as UTF-8"));
    }
    Ok(text)
}

pub fn read_properties(path: &Path) -> Result<Properties, ConfigError> {
    parse_properties(&read_text(path)?).map_err(|error| ConfigError::in_file(path, error))
}

/// Keys and values are trimmed, and the last of equal keys wins.
pub(super) fn parse_properties(text: &str) -> Result<Properties, String> {
    // Without a final line end, the parser drops a last line that ends in a backslash.
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let lines: Vec<&str> = text.lines().collect();
    let is_comment = |number: usize| {
        let line = lines.get(number.wrapping_sub(1));
        line.is_some_and(|line| line.trim_start().starts_with(['#', '!']))
    };
    let mut properties = Properties::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(LineContent::from) {
            Ok(LineContent::KVPair(key, value)) => {
                properties.insert(key.trim().to_owned(), value.trim().to_owned());
            }
            Ok(LineContent::Comment(_)) => {}
            // Java does not look for escapes in comments, so `# C:\users` is fine.
            Err(error) if error.line_number().is_some_and(is_comment) => {}
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(properties)
}
