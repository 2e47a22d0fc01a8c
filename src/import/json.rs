//! Parses JSON that starts somewhere in a text, and says where it is wrong.

use serde::Deserialize;

use super::{InputError, text::Text};

/// One JSON value in a text.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub text: &'a Text,
    /// The offset of the line on which it starts.
    pub start: usize,
}

impl<'a> Json<'a> {
    /// The one object of a file, after any banner. `absent` is the error where there is none.
    pub fn only(text: &'a Text, absent: &str) -> Result<Self, InputError> {
        let start = text.body.split_inclusive('\n').take_while(|line| !starts_object(line)).map(str::len).sum();
        if start == text.body.len() { Err(text.error_at(1, absent)) } else { Ok(Self { text, start }) }
    }

    /// A line such as kubectl's `pod "x" deleted` may follow, but more JSON means that some of it would go unread.
    pub fn check_ends_at(self, end: usize, what: &str) -> Result<(), InputError> {
        let more = self.text.body[end..].find(['{', '}', ']']).map(|at| self.text.line_at(end + at));
        more.map_or(Ok(()), |line| Err(self.text.error_at(line, format!("more JSON follows the end of the {what}"))))
    }

    pub fn parse_last<T: Deserialize<'a>>(self, what: &str) -> Result<T, InputError> {
        let (value, end) = self.parse()?;
        self.check_ends_at(end, what).map(|()| value)
    }

    /// Gives the value and the offset just after it.
    pub fn parse<T: Deserialize<'a>>(self) -> Result<(T, usize), InputError> {
        let mut values = serde_json::Deserializer::from_str(self.source()).into_iter();
        match values.next() {
            Some(Ok(value)) => Ok((value, self.start + values.byte_offset())),
            Some(Err(error)) => Err(self.explain::<T>(&error)),
            None => Err(self.error("there is no JSON here")),
        }
    }

    pub fn error(self, message: impl Into<String>) -> InputError {
        self.text.error_at(self.text.line_at(self.start), message)
    }

    /// The stock tools and our snapshots are all at version 1.
    pub fn check_version(self, version: Option<u32>) -> Result<(), InputError> {
        match version {
            None | Some(1) => Ok(()),
            Some(other) => Err(self.error(format!("version: {other} is unknown; this release reads version 1"))),
        }
    }

    fn source(self) -> &'a str {
        &self.text.body[self.start..]
    }

    /// Tracking the path is slow, so it is done on a second pass, only for a file that is wrong.
    fn explain<T: Deserialize<'a>>(self, error: &serde_json::Error) -> InputError {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(self.source()));
        let path = tracked.err().map(|error| error.path().to_string().trim_end_matches(['.', '?']).to_owned());
        let cause = match error.is_eof() {
            true => "the file is cut off".to_owned(),
            false => in_plain_words(error.to_string().rsplit_once(" at line ").map_or("", |(cause, _)| cause)),
        };
        InputError {
            file: self.text.name.clone(),
            line: Some(self.text.line_at(self.start) + error.line().saturating_sub(1)),
            column: Some(error.column()).filter(|&column| column > 0),
            message: match path.filter(|path| !path.is_empty()) {
                Some(path) => format!("{path}: {cause}"),
                None => cause,
            },
        }
    }
}

pub fn starts_object(line: &str) -> bool {
    line.trim_start().starts_with('{')
}

/// Replaces the Rust type that ends one of serde's messages.
pub fn in_plain_words(message: &str) -> String {
    let Some((found, wanted)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let wanted = match wanted {
        "u16" | "u32" | "u64" => "a whole number that is not negative",
        "i32" | "i64" => "a whole number",
        "f64" => "a number",
        "a sequence" => "a list",
        _ if wanted.starts_with("struct ") => "an object",
        _ => wanted,
    };
    const LONGEST: usize = 200;
    let found =
        if found.len() > LONGEST { &format!("{}…", &found[..found.floor_char_boundary(LONGEST)]) } else { found };
    format!("{found}, expected {wanted}")
}
