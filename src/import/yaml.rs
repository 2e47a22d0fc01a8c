//! Reads Kubernetes resources from YAML or JSON, and finds the line of any field in them.
//!
//! `serde_saphyr` parses here, since it tells where each value is, bounds nesting and the expansion of aliases, and
//! reads `yes` and `no` as kubectl does.

use std::fmt;

use serde::{
    Deserialize,
    de::{self, DeserializeOwned},
};
use serde_json::Value;
use serde_saphyr::{Budget, Error, Spanned, budget::BudgetBreach};

use super::{InputError, json::in_plain_words, text::Text};

/// One resource in a file.
pub struct Document<'a> {
    text: &'a Text,
    tree: Spanned<Node>,
    /// As JSON, which is how the API server sees it and judges its types.
    pub value: Value,
}

/// Leaves out empty documents, and unpacks the `List` that `kubectl get -o yaml` prints.
pub fn documents(text: &Text) -> Result<Vec<Document<'_>>, InputError> {
    let trees: Vec<Spanned<Node>> = serde_saphyr::from_multiple(&text.body).map_err(|error| {
        // A snippet of the file could show a Secret.
        let (message, place) = (error.without_snippet().to_string(), error.location());
        let message = message.split_once(" at line ").map_or(&*message, |(message, _)| message);
        let [line, column] = [place.map(|at| at.line() as usize), place.map(|at| at.column() as usize)];
        let message = excess(&error).unwrap_or_else(|| format!("cannot be read as YAML: {message}"));
        InputError { line, column, ..text.error(message) }
    })?;
    let document = |tree: Spanned<Node>| Document { text, value: tree.value.to_json(), tree };
    let mut found = Vec::new();
    for whole in trees.into_iter().map(document) {
        match whole.tree.value.step("items") {
            Some((_, Node::List(items))) if whole.text_at("/kind").ends_with("List") => {
                found.extend(items.iter().cloned().map(document));
            }
            _ => found.push(whole),
        }
    }
    Ok(found)
}

/// What a file has too much of, if that is why it was refused.
fn excess(error: &Error) -> Option<String> {
    let limits = Budget::default();
    let (what, limit) = match error {
        Error::WithSnippet { error, .. } | Error::AliasError { error, .. } => return excess(error),
        Error::AliasReplayLimitExceeded { .. } => ("values, with its aliases expanded", limits.max_nodes),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => {
                ("values, with its aliases expanded", limits.max_nodes)
            }
            BudgetBreach::Depth { .. } => ("levels of nesting", limits.max_depth),
            BudgetBreach::Documents { .. } => ("documents", limits.max_documents),
            BudgetBreach::Aliases { .. } => ("aliases (*name)", limits.max_aliases),
            BudgetBreach::Anchors { .. } => ("anchors (&name)", limits.max_anchors),
            BudgetBreach::MergeKeys { .. } => ("merge keys (<<)", limits.max_merge_keys),
            BudgetBreach::AliasAnchorRatio { .. } => {
                ("aliases (*name) for each anchor (&name)", limits.alias_anchor_ratio_multiplier)
            }
            BudgetBreach::ScalarBytes { .. } => {
                ("bytes of text, with its aliases expanded", limits.max_total_scalar_bytes)
            }
            _ => return Some("it is too large with its aliases expanded".to_owned()),
        },
        _ => return None,
    };
    Some(format!("it has too many {what}: the limit is {limit}"))
}

impl Document<'_> {
    /// The text at a path such as `/metadata/name`, or nothing.
    pub fn text_at(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// Refuses a field that `T` does not have, and one of the spec that has no value.
    pub fn strictly<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        if let Some(path) = self.tree.value.step("spec").and_then(|(_, spec)| spec.first_empty("spec")) {
            return Err(self.error(
                &path,
                "it is empty, which would leave it unset; give it a value, or {} for its defaults, or take it out",
            ));
        }
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| unknown.push(spelled(&path));
        let typed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&self.value, &mut note));
        // A misspelt field also shows as a missing one, and the spelling is the cause.
        if let Some(path) = unknown.iter().find(|path| !["apiVersion", "kind", "status"].contains(&path.as_str())) {
            return Err(self.error(path, "unknown field"));
        }
        typed.map_err(|error| match (error.path().to_string(), error.inner().to_string()) {
            // What stands there may be the secret itself, which the usual message would repeat.
            (path, cause) if path.ends_with("Secret") && cause.starts_with("invalid type") => {
                self.error(&path, "must name a Secret that holds the value, as in {name: my-secret}")
            }
            (path, cause) => self.error(&path, in_plain_words(&cause)),
        })
    }

    /// `path` is spelled like `spec.topics.exclude[0]`. A field that is absent gets the line of its parent.
    pub fn error(&self, path: &str, message: impl fmt::Display) -> InputError {
        let path = path.trim_matches('.');
        let mut place = (self.tree.referenced.line(), &self.tree.value);
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let Some(deeper) = place.1.step(step) else { break };
            place = deeper;
        }
        let message = if path.is_empty() { message.to_string() } else { format!("{path}: {message}") };
        self.text.error_at(place.0 as usize, message)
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

/// A value that knows the place of each of its keys and items.
#[derive(Clone)]
enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    /// The line and the value of a key, or of an index.
    fn step(&self, step: &str) -> Option<(u64, &Self)> {
        match self {
            Self::Scalar(_) => None,
            Self::List(items) => {
                items.get(step.parse::<usize>().ok()?).map(|item| (item.referenced.line(), &item.value))
            }
            Self::Map(entries) => {
                entries.iter().find(|(key, _)| key.value == step).map(|(key, value)| (key.referenced.line(), value))
            }
        }
    }

    /// The path of the first key below this one that has nothing after it.
    fn first_empty(&self, path: &str) -> Option<String> {
        match self {
            Self::Scalar(value) => value.is_null().then(|| path.to_owned()),
            Self::List(items) => {
                items.iter().zip(0..).find_map(|(item, at)| item.value.first_empty(&format!("{path}[{at}]")))
            }
            Self::Map(entries) => {
                entries.iter().find_map(|(key, value)| value.first_empty(&format!("{path}.{}", key.value)))
            }
        }
    }

    /// Like the API server, it takes a field with no value for one that is absent.
    fn to_json(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Self::Map(entries) => {
                let fields = entries.iter().map(|(key, value)| (key.value.clone(), value.to_json()));
                fields.filter(|(_, value)| !value.is_null()).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: de::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> de::Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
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
    fn a_field_with_no_value_is_absent_and_numbers_may_be_keys() {
        let text = Text::sample("a:\nb: {1: yes, c: '2'}");
        assert_eq!(documents(&text).unwrap()[0].value, serde_json::json!({"b": {"1": true, "c": "2"}}));
    }

    #[test]
    fn an_error_has_the_line_of_its_field() {
        let refusal = |old, new| thing(&FILE.replace(old, new)).unwrap_err();
        assert_eq!(refusal("inner:", "iner:"), "sample, line 12: iner: unknown field");
        assert_eq!(refusal("sizes: [3]", "size: [3]"), "sample, line 13: inner.size: unknown field");
        assert!(refusal("- 2", "- two").starts_with("sample, line 11: sizes[1]: invalid type: string \"two\""));
        assert!(refusal("sizes: [3]", "{}").starts_with("sample, line 12: inner: missing field `sizes`"));
        assert!(refusal("inner:", "sizes:").contains("duplicate"));
        assert!(refusal("[3]", "[3").contains("cannot be read as YAML"));
    }

    #[test]
    fn a_file_past_a_limit_is_told_what_it_has_too_much_of() {
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        for (body, expected) in [
            (list("1", 250_000), "values, with its aliases expanded: the limit is 250000"),
            (format!("a: &a {}\nb: {}", list("1", 9000), list("*a", 30)), "values, with its aliases expanded"),
            (format!("{}{}", "[".repeat(65), "]".repeat(65)), "levels of nesting: the limit is 64"),
            ("---\na: 1\n".repeat(1025), "documents: the limit is 1024"),
            (format!("a: &a 1\nb: {}", list("*a", 200)), "for each anchor (&name): the limit is 10"),
        ] {
            // Files are read on the main thread, whose stack is larger than a test's.
            let read = move || documents(&Text::sample(&body)).err().unwrap().message;
            let message = std::thread::Builder::new().stack_size(8 << 20).spawn(read).unwrap().join().unwrap();
            assert!(message.starts_with("it has too many") && message.contains(expected), "{message}");
        }
    }
}
