//! Reads Java's older key store. The crates for it trust the lengths in the file, which one damaged Secret could use
//! to take all of the operator's memory.

use bytes::Buf;
use der::{Decode, asn1::AnyRef};
use openssl::sha::sha1;

const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
/// The format mixes these words into its checksum.
const SALT: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;

pub struct Entry<'a> {
    /// Encrypted. Absent for a trusted certificate.
    pub key: Option<&'a [u8]>,
    pub chain: Vec<&'a [u8]>,
}

pub fn is_jks(store: &[u8]) -> bool {
    store.starts_with(&MAGIC)
}

/// Absent when it is damaged or the password is wrong. As in Java, no password means no check.
pub fn entries<'a>(store: &'a [u8], password: &str) -> Option<Vec<Entry<'a>>> {
    let (content, digest) = store.split_last_chunk::<DIGEST_BYTES>()?;
    if !password.is_empty() && sha1(&[&utf16(password), SALT, content].concat()) != *digest {
        return None;
    }
    let rest = &mut content.strip_prefix(&MAGIC)?.strip_prefix(&2_u32.to_be_bytes())?;
    let entry = |rest: &mut &'a [u8]| {
        let kind = rest.try_get_u32().ok()?;
        let (_alias, _created) = (text(rest)?, rest.try_get_u64().ok()?);
        let (key, certificates) = match kind {
            KEY_ENTRY => (Some(bytes(rest)?), rest.try_get_u32().ok()?),
            _ => (None, 1),
        };
        let chain = (0..certificates).map(|_| text(rest).and_then(|_format| bytes(rest)));
        Some(Entry { key, chain: chain.collect::<Option<_>>()? })
    };
    (0..rest.try_get_u32().ok()?).map(|_| entry(rest)).collect()
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..usize::from(length))
}

fn bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// The key in PKCS8, if the password is right. It lies between a salt and a checksum, under a chain of digests.
pub fn decrypt(key: &[u8], password: &str) -> Option<Vec<u8>> {
    let ([_algorithm, sealed], password) = (<[AnyRef; 2]>::from_der(key).ok()?, utf16(password));
    let (salt, rest) = sealed.value().split_first_chunk::<DIGEST_BYTES>()?;
    let (hidden, digest) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let pads = std::iter::successors(Some(*salt), |last| Some(sha1(&[&password, &last[..]].concat())));
    let plain: Vec<_> = hidden.iter().zip(pads.skip(1).flatten()).map(|(byte, pad)| byte ^ pad).collect();
    (sha1(&[&password[..], &plain].concat()) == *digest).then_some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_is_cut_off_or_claims_too_much_is_refused() {
        let store = |count: u32, length: u32| {
            let entry = [&[0, 0, 0, 2, 0, 1, b'a'][..], &[0; 8], &[0, 0], &length.to_be_bytes(), b"der"].concat();
            [&MAGIC[..], &[0, 0, 0, 2], &count.to_be_bytes(), &entry, &[0; DIGEST_BYTES]].concat()
        };
        let sound = store(1, 3);
        assert_eq!(entries(&sound, "").unwrap()[0].chain, [b"der"]);
        assert!(entries(&sound, "wrong").is_none());
        assert!(entries(&store(u32::MAX, 3), "").is_none() && entries(&store(1, u32::MAX), "").is_none());
        assert!((0..sound.len()).all(|length| entries(&sound[..length], "").is_none()));
    }
}
