//! Reads a text file however it was saved, so that no parser meets a BOM, UTF-16 or a carriage return.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::InputError;
use crate::model::units::{Bytes, GIB, MIB};

/// The limit for files that people write: policies and client settings.
pub const SMALL: Bytes = Bytes(4 * MIB);
/// The limit for files that grow with the cluster.
pub const LARGE: Bytes = Bytes(GIB);

/// How much of a file's start decides its encoding.
const HEAD: u64 = 4096;

pub struct Text {
    /// For messages.
    pub name: String,
    /// Never blank. Lines end in `\n`.
    pub body: String,
}

impl Text {
    pub fn error(&self, message: impl Into<String>) -> InputError {
        InputError { file: self.name.clone(), line: None, column: None, message: message.into() }
    }

    /// Lines count from 1.
    pub fn error_at(&self, line: usize, message: impl Into<String>) -> InputError {
        InputError { line: Some(line), ..self.error(message) }
    }

    /// The line that holds a byte of the body.
    pub fn line_at(&self, offset: usize) -> usize {
        1 + self.body.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count()
    }

    #[cfg(test)]
    pub fn sample(body: &str) -> Self {
        Self { name: "sample".to_owned(), body: body.to_owned() }
    }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The path `-` is standard input.
pub fn read(path: &Path, limit: Bytes) -> Result<Text, InputError> {
    let (name, body) = if is_stdin(path) {
        ("standard input".to_owned(), read_from(io::stdin().lock(), 0, limit))
    } else {
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        (
            path.display().to_string(),
            opened.map_err(Problem::from).and_then(|(size, file)| read_from(file, size, limit)),
        )
    };
    match body {
        Ok(body) => Ok(Text { name, body }),
        Err(problem) => Err(InputError { file: name, line: None, column: None, message: problem.to_string() }),
    }
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is larger than the limit of {0}")]
    TooLarge(Bytes),
    #[error("is empty")]
    Empty,
    #[error("is not text in UTF-8 or UTF-16; if it is compressed, unpack it first")]
    Binary,
    #[error("is cut off or damaged: it is not whole UTF-16")]
    BrokenUtf16,
}

#[derive(Clone, Copy)]
enum Encoding {
    EightBit,
    Utf16(fn([u8; 2]) -> u16),
}

fn read_from(source: impl Read, expected_size: u64, limit: Bytes) -> Result<String, Problem> {
    if expected_size > limit.0 {
        return Err(Problem::TooLarge(limit));
    }
    let mut source = source.take(limit.0 + 1);
    let mut bytes = Vec::new();
    source.by_ref().take(HEAD).read_to_end(&mut bytes)?;
    let encoding = encoding_of(&bytes)?;
    bytes.try_reserve_exact(expected_size as usize).map_err(io::Error::from)?;
    source.read_to_end(&mut bytes)?;
    if source.limit() == 0 {
        return Err(Problem::TooLarge(limit));
    }
    let mut body = decode(bytes, encoding)?;
    // Files joined with `cat` have a mark at the start of each part.
    if body.contains('\u{feff}') {
        body.retain(|character| character != '\u{feff}');
    }
    if body.contains('\r') {
        // Text that was converted twice ends its lines in CR CR LF.
        body = body.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    }
    if body.trim_start().is_empty() { Err(Problem::Empty) } else { Ok(body) }
}

fn encoding_of(head: &[u8]) -> Result<Encoding, Problem> {
    match head {
        [0, 0, ..] | [_, _, 0, 0, ..] => Err(Problem::Binary),
        [0xff, 0xfe, ..] | [_, 0, _, 0, ..] => Ok(Encoding::Utf16(u16::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, _, 0, _, ..] => Ok(Encoding::Utf16(u16::from_be_bytes)),
        _ if head.contains(&0) => Err(Problem::Binary),
        _ => Ok(Encoding::EightBit),
    }
}

fn decode(bytes: Vec<u8>, encoding: Encoding) -> Result<String, Problem> {
    match encoding {
        // What is not UTF-8 is taken for Latin-1, as Java takes a properties file.
        Encoding::EightBit => {
            Ok(String::from_utf8(bytes)
                .unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect()))
        }
        Encoding::Utf16(unit) => {
            let (pairs, []) = bytes.as_chunks() else { return Err(Problem::BrokenUtf16) };
            let characters = char::decode_utf16(pairs.iter().copied().map(unit));
            characters.collect::<Result<_, _>>().map_err(|_| Problem::BrokenUtf16)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Result<String, String> {
        read_from(bytes, 0, Bytes(100)).map_err(|problem| problem.to_string())
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [
            "a: é\nb\n".into(),
            "\u{feff}a: é\r\nb\r\n".into(),
            "a: é\rb\r\r\n".into(),
            b"a: \xe9\nb\n".to_vec(),
            utf16("\u{feff}a: é\r\nb\r\n", u16::to_le_bytes),
            utf16("\u{feff}a: é\nb\n", u16::to_be_bytes),
            utf16("a: é\nb\n", u16::to_le_bytes),
            utf16("a: é\nb\n", u16::to_be_bytes),
        ] {
            assert_eq!(decoded(&bytes).as_deref(), Ok("a: é\nb\n"), "{bytes:?}");
        }
    }

    #[test]
    fn empty_binary_and_cut_off_files_are_refused() {
        assert_eq!(decoded(b"\xef\xbb\xbf \r\n").unwrap_err(), "is empty");
        assert!(decoded(b"\x1f\x8b\x08\x08\0\0").unwrap_err().contains("is not text"));
        assert!(decoded(b"\xff\xfea\0b").unwrap_err().contains("cut off"));
    }

    #[test]
    fn an_endless_stream_is_refused_at_the_limit() {
        assert!(matches!(read_from(io::repeat(b'a'), 0, Bytes(10_000)), Err(Problem::TooLarge(_))));
        assert!(decoded(&[b'a'; 100]).is_ok());
    }
}
