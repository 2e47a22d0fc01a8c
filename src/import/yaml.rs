//! Reads Kubernetes resources from YAML or JSON, and finds the line of any field in them.

use std::fmt;

use serde::{
    Deserialize,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny},
};
use serde_json::Value;

use super::{InputError, json::in_plain_words, text::Text};

/// The parser's time grows with the square of the depth of brackets, so depth is bounded before it runs.
const MAX_BRACKETS: usize = 200;

/// One resource in a file.
pub struct Document<'a> {
    text: &'a Text,
    /// Which of the file's YAML documents holds it.
    index: usize,
    /// Its path in that document, when it is an item of a `List`.
    prefix: String,
    pub value: Value,
}

/// Leaves out empty documents, and unpacks the `List` that `kubectl get -o yaml` prints.
pub fn documents(text: &Text) -> Result<Vec<Document<'_>>, InputError> {
    check_brackets(text)?;
    let mut found = Vec::new();
    for (index, source) in serde_yaml::Deserializer::from_str(&text.body).enumerate() {
        let mut yaml = serde_yaml::Value::deserialize(source).map_err(|error| syntax_error(text, &error))?;
        yaml.apply_merge().map_err(|error| syntax_error(text, &error))?;
        // The API server sees JSON, so types are judged as it judges them.
        let value = serde_json::to_value(yaml).map_err(|error| text.error(error.to_string()))?;
        let document = |prefix, value| Document { text, index, prefix, value };
        match &value["items"] {
            _ if value.is_null() => {}
            Value::Array(items) if value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => {
                found
                    .extend(items.iter().enumerate().map(|(at, item)| document(format!("items[{at}]."), item.clone())));
            }
            _ => found.push(document(String::new(), value)),
        }
    }
    Ok(found)
}

fn check_brackets(text: &Text) -> Result<(), InputError> {
    let mut depth = 0_usize;
    for (offset, byte) in text.body.bytes().enumerate() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_BRACKETS {
            return Err(text.error_at(text.line_at(offset), format!("more than {MAX_BRACKETS} brackets are open")));
        }
    }
    Ok(())
}

fn syntax_error(text: &Text, error: &serde_yaml::Error) -> InputError {
    let Some(place) = error.location() else { return text.error(error.to_string()) };
    let message = error.to_string().replacen(&format!(" at line {} column {}", place.line(), place.column()), "", 1);
    InputError { column: Some(place.column()), ..text.error_at(place.line(), message) }
}

impl Document<'_> {
    /// The text at a path such as `/metadata/name`, or nothing.
    pub fn text_at(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// Refuses a field that `T` does not have.
    pub fn strictly<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| unknown.push(spelled(&path));
        let typed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&self.value, &mut note));
        // A misspelt field also shows as a missing one, and the spelling is the cause.
        if let Some(path) = unknown.iter().find(|path| !["apiVersion", "kind", "status"].contains(&path.as_str())) {
            return Err(self.error(path, "unknown field"));
        }
        typed.map_err(|error| self.error(&error.path().to_string(), in_plain_words(&error.inner().to_string())))
    }

    /// `path` is spelled like `spec.topics.exclude[0]`. A field that is absent gets the line of its parent.
    pub fn error(&self, path: &str, message: impl fmt::Display) -> InputError {
        let path = path.trim_matches('.');
        let full = format!("{}{path}", self.prefix);
        let steps: Vec<_> = full.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
        let line = (0..=steps.len()).rev().find_map(|depth| self.line_of(&steps[..depth]));
        let message = if path.is_empty() { message.to_string() } else { format!("{path}: {message}") };
        InputError { line, ..self.text.error(message) }
    }

    /// The parser tells places only in errors, so this walks to the field and fails there.
    fn line_of(&self, steps: &[&str]) -> Option<usize> {
        let source = serde_yaml::Deserializer::from_str(&self.text.body).nth(self.index)?;
        Some(FailAt(steps).deserialize(source).err()?.location()?.line())
    }
}

fn spelled(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spelled(parent)),
        Path::Map { parent, key } => format!("{}.{key}", spelled(parent)).trim_start_matches('.').to_owned(),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => spelled(parent),
    }
}

/// Follows the steps, and fails where they end or meet a scalar.
struct FailAt<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let [wanted, rest @ ..] = self.0 else { return Err(de::Error::custom("here")) };
        while let Some(matches) = map.next_key_seed(Key { wanted, is_last: rest.is_empty() })? {
            match matches {
                true => map.next_value_seed(FailAt(rest))?,
                false => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let [wanted, rest @ ..] = self.0 else { return Err(de::Error::custom("here")) };
        for _ in 0..wanted.parse().unwrap_or(0) {
            list.next_element::<IgnoredAny>()?;
        }
        list.next_element_seed(FailAt(rest))?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

/// Tells whether a key is the wanted one. The last step fails on the key, since its value may start on a later line.
struct Key<'a> {
    wanted: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<bool, D::Error> {
        source.deserialize_str(self)
    }
}

impl de::Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.wanted && self.is_last { Err(E::custom("here")) } else { Ok(key == self.wanted) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
---
# only a comment
---
kind: Other
---
kind: List
items:
  - kind: Thing
    sizes:
      - 1
      - 2
    inner:
      sizes: [3]
";

    #[derive(Debug, Deserialize)]
    struct Thing {
        sizes: Vec<u32>,
        inner: Option<Box<Thing>>,
    }

    fn thing(body: &str) -> Result<Thing, String> {
        let text = Text::sample(body);
        documents(&text).and_then(|documents| documents[1].strictly()).map_err(|error| error.to_string())
    }

    #[test]
    fn empty_documents_are_skipped_and_lists_are_unpacked() {
        let thing = thing(FILE).unwrap();
        assert_eq!((thing.sizes, thing.inner.unwrap().sizes), (vec![1, 2], vec![3]));
    }

    #[test]
    fn an_error_has_the_line_of_its_field() {
        let refusal = |old, new| thing(&FILE.replace(old, new)).unwrap_err();
        assert_eq!(refusal("inner:", "iner:"), "sample, line 12: iner: unknown field");
        assert_eq!(refusal("sizes: [3]", "size: [3]"), "sample, line 13: inner.size: unknown field");
        assert!(refusal("- 2", "- two").starts_with("sample, line 11: sizes[1]: invalid type: string \"two\""));
        assert!(refusal("sizes: [3]", "{}").starts_with("sample, line 12: inner: missing field `sizes`"));
        assert!(refusal("inner:", "sizes:").contains("duplicate entry"));
        assert!(refusal("[3]", "[3").starts_with("sample, line 14"));
    }

    #[test]
    fn endless_nesting_is_refused() {
        assert!(thing(&"[".repeat(1_000_000)).unwrap_err().contains("brackets are open"));
    }
}
