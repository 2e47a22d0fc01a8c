//! Java's properties format, and the JAAS entry that one of the values holds. The crate for that format refuses files
//! that Java takes, such as one with `C:\users` in a comment.

use std::{collections::BTreeMap, fmt::Display};

use crate::import::{InputError, text::Text};

struct Entry {
    line: usize,
    value: String,
}

pub struct Properties<'a> {
    text: &'a Text,
    entries: BTreeMap<String, Entry>,
}

impl<'a> Properties<'a> {
    /// As in Java, the last of two entries with one key wins.
    pub fn parse(text: &'a Text) -> Result<Self, InputError> {
        let mut entries = BTreeMap::new();
        let mut lines = (1..).zip(text.body.lines().map(str::trim_start));
        while let Some((line, first)) = lines.next() {
            if first.is_empty() || first.starts_with(['#', '!']) {
                continue;
            }
            let (mut whole, mut last) = (first.to_owned(), first);
            while last.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
                whole.pop();
                last = lines.next().map_or("", |(_, next)| next);
                whole.push_str(last);
            }
            let (key, rest) = whole.split_at(whole.find(['=', ':', ' ', '\t']).unwrap_or(whole.len()));
            let rest = rest.trim_start();
            let value = unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest));
            let value = value
                .ok_or_else(|| text.error_at(line, "has a \\u without four hex digits; write \\\\ for a backslash"))?;
            entries.insert(key.to_owned(), Entry { line, value: value.trim().to_owned() });
        }
        Ok(Self { text, entries })
    }

    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Result<Option<&str>, InputError> {
        let value = self.entries.get(key).map(|entry| entry.value.as_str()).filter(|value| !value.is_empty());
        if self.entries.contains_key("config.providers") && value.is_some_and(|value| value.contains("${")) {
            return Err(
                self.error(key, "uses a config provider, which Evenkeel does not support; write the value itself")
            );
        }
        Ok(value)
    }

    pub fn is_blank(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.value.is_empty())
    }

    pub fn error(&self, key: &str, problem: impl Display) -> InputError {
        InputError {
            line: self.entries.get(key).map(|entry| entry.line),
            ..self.text.error(format!("{key} {problem}"))
        }
    }
}

fn unescape(value: &str) -> Option<String> {
    // A character outside the basic plane is written as two escapes.
    let mut units = Vec::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        let character = match (character, (character == '\\').then(|| characters.next()).flatten()) {
            (_, Some('u')) => {
                let digits: String = characters.by_ref().take(4).collect();
                units.push(u16::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 4)?);
                continue;
            }
            (_, Some(escaped)) => control(escaped),
            (plain, None) => plain,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

fn control(escaped: char) -> char {
    match escaped {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'f' => '\x0c',
        other => other,
    }
}

/// The options of `LoginModule required name="value" ...;`.
#[derive(Default)]
pub struct Jaas(BTreeMap<String, String>);

impl Jaas {
    pub fn parse(entry: &str) -> Result<Self, &'static str> {
        const FORM: &str = "is not of the form: LoginModule required name=\"value\" ...;";
        let mut rest = entry;
        let (_module, flag) = (word(&mut rest)?, word(&mut rest)?);
        if !["required", "requisite", "sufficient", "optional"].contains(&flag.to_lowercase().as_str()) {
            return Err(FORM);
        }
        let mut options = BTreeMap::new();
        while !matches!(rest.trim(), "" | ";") {
            let name = word(&mut rest)?;
            rest = rest.trim_start().strip_prefix('=').ok_or(FORM)?;
            options.insert(name, word(&mut rest)?);
        }
        Ok(Self(options))
    }

    /// Each without the start of its name.
    pub fn options_under(&self, start: &'static str) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(move |(name, value)| Some((name.strip_prefix(start)?, value.as_str())))
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

/// Takes a bare or a quoted word off the front.
fn word(rest: &mut &str) -> Result<String, &'static str> {
    let text = rest.trim_start();
    let mut characters = text.chars();
    let Some(quote @ ('"' | '\'')) = characters.next() else {
        let end = text.find(|c: char| c.is_whitespace() || c == '=' || c == ';').unwrap_or(text.len());
        *rest = &text[end..];
        return Ok(text[..end].to_owned());
    };
    let mut word = String::new();
    loop {
        match characters.next().ok_or("has a quote that is not closed")? {
            '\\' => word.extend(characters.next().map(control)),
            character if character == quote => break,
            character => word.push(character),
        }
    }
    *rest = characters.as_str();
    Ok(word)
}
