//! Reads a text file however it was saved, so that no parser meets a BOM, UTF-16 or a carriage return.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::InputError;
use crate::model::units::{Bytes, GIB, MIB};

/// The limit for files that people write: policies and client settings.
pub const SMALL: Bytes = Bytes(4 * MIB);
/// The limit for files that grow with the cluster.
pub const LARGE: Bytes = Bytes(GIB);

/// How much of a file's start shows whether it is text.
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
        Err(problem) => {
            let line = if let Problem::NotUnicode { line } = problem { Some(line) } else { None };
            Err(InputError { file: name, line, column: None, message: problem.to_string() })
        }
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
    #[error("is not text in UTF-8, or in UTF-16 with a byte-order mark; if it is compressed, unpack it first")]
    Binary,
    #[error("has a character that is cut off or in another encoding, such as Latin-1; save the file as UTF-8")]
    NotUnicode { line: usize },
}

fn read_from(source: impl Read, expected_size: u64, limit: Bytes) -> Result<String, Problem> {
    if expected_size > limit.0 {
        return Err(Problem::TooLarge(limit));
    }
    let (mut source, mut bytes) = (source.take(limit.0 + 1), Vec::new());
    let mut decoded = DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(&mut source);
    decoded.by_ref().take(HEAD).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err(Problem::Binary);
    }
    bytes.try_reserve_exact(expected_size as usize).map_err(io::Error::from)?;
    decoded.read_to_end(&mut bytes)?;
    if source.limit() == 0 {
        return Err(Problem::TooLarge(limit));
    }
    let mut body = String::from_utf8(bytes).map_err(io::Error::other)?;
    // Files joined with `cat` have a mark at the start of each part.
    if body.contains('\u{feff}') {
        body.retain(|character| character != '\u{feff}');
    }
    if body.contains('\r') {
        // Text that was converted twice ends its lines in CR CR LF.
        body = body.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    }
    let is_misread =
        |line: &str| line.contains(char::REPLACEMENT_CHARACTER) && !line.trim_start().starts_with(['#', '!']);
    match body.lines().position(is_misread) {
        Some(index) => Err(Problem::NotUnicode { line: index + 1 }),
        None if body.trim_start().is_empty() => Err(Problem::Empty),
        None => Ok(body),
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
            utf16("\u{feff}a: é\r\nb\r\n", u16::to_le_bytes),
            utf16("\u{feff}a: é\nb\n", u16::to_be_bytes),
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
    fn another_encoding_is_refused_with_its_line_unless_it_is_in_a_comment() {
        let latin_1 = b"# by Andr\xe9\r\nrack: z\xfcrich\r\n";
        assert!(matches!(read_from(&latin_1[..], 0, Bytes(100)), Err(Problem::NotUnicode { line: 2 })));
        assert!(decoded(b"# by Andr\xe9\nrack: a\n").unwrap().ends_with("\nrack: a\n"));
        assert!(decoded(b"a\0:\0").unwrap_err().contains("with a byte-order mark"));
    }

    #[test]
    fn an_endless_stream_is_refused_at_the_limit() {
        assert!(matches!(read_from(io::repeat(b'a'), 0, Bytes(10_000)), Err(Problem::TooLarge(_))));
        assert!(decoded(&[b'a'; 100]).is_ok());
    }
}
