//! A set of a plan's moves, by position. A million of them fit in a ConfigMap.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Marks(Vec<u8>);

impl Marks {
    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
    }

    pub fn insert(&mut self, index: usize) {
        if self.0.len() <= index / 8 {
            self.0.resize(index / 8 + 1, 0);
        }
        self.0[index / 8] |= 1 << (index % 8);
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }
}

impl From<Marks> for String {
    fn from(marks: Marks) -> Self {
        BASE64_STANDARD.encode(marks.0)
    }
}

impl TryFrom<String> for Marks {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_survive_being_saved() {
        let mut marks = Marks::default();
        [0, 7, 8, 99_999].into_iter().for_each(|index| marks.insert(index));
        let saved = serde_json::to_string(&marks).unwrap();
        let read: Marks = serde_json::from_str(&saved).unwrap();
        assert_eq!((0..200_000).filter(|&index| read.contains(index)).collect::<Vec<_>>(), [0, 7, 8, 99_999]);
        assert_eq!(read.count(), 4);
        assert!(saved.len() < 20_000);
    }
}
