//! The journal as a ConfigMap holds it. The moves of a batch are much alike, and take a small part of their JSON's size.

use std::io::{self, Read};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};

use crate::model::{journal::Journal, units::MIB};

/// Several times the JSON of the largest batch.
const MOST_JSON: u64 = 32 * MIB;

pub fn pack(journal: &Journal) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    GzEncoder::new(&serde_json::to_vec(journal)?[..], Compression::fast()).read_to_end(&mut packed)?;
    Ok(packed)
}

pub fn unpack(packed: &[u8]) -> io::Result<String> {
    io::read_to_string(GzDecoder::new(packed).take(MOST_JSON))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_comes_back_whole_or_not_at_all() {
        let packed = pack(&Journal::default()).unwrap();
        assert_eq!(Journal::parse(&unpack(&packed).unwrap()).unwrap(), Journal::default());
        assert!(unpack(&packed[..packed.len() - 9]).is_err());
    }
}
