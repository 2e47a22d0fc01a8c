//! References to Secrets, and how they are resolved. No error here ever holds a Secret's value.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{
        invalid::{Checked, InvalidPolicy},
        shapes::OBJECT_NAME,
    },
    model::{
        connection::Secret,
        units::{Bytes, KIB},
    },
};

/// Each Secret's data, by its name.
pub type Secrets = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// For a password, a token or a header, each of which is copied into every request.
const LONGEST_TEXT: Bytes = Bytes(64 * KIB);

/// Every field of this type has a name that ends in `Secret`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    /// A Secret in the policy's namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key in it, where that is not the default.
    pub key: Option<String>,
}

impl SecretKey {
    /// Reads the key that is named, or else the first of `defaults` that the Secret has.
    pub(super) fn bytes(&self, secrets: &Secrets, defaults: &[&str], path: &str) -> Checked<Secret<Vec<u8>>> {
        let name = &self.name;
        let missing = || InvalidPolicy::at(path, format_args!("there is no Secret {name}; create it"));
        let data = secrets.get(name).ok_or_else(missing)?;
        let keys = self.key.as_deref().map_or_else(|| defaults.to_vec(), |key| vec![key]);
        keys.iter().find_map(|&key| data.get(key)).cloned().map(Secret::new).ok_or_else(|| {
            let present = data.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            InvalidPolicy::at(path, format_args!("Secret {name} has no key {}; it has [{present}]", keys.join(" or ")))
        })
    }

    /// Without the line break that `echo` and editors leave at the end.
    pub(super) fn text(&self, secrets: &Secrets, defaults: &[&str], path: &str) -> Checked<Secret> {
        match str::from_utf8(self.bytes(secrets, defaults, path)?.expose()) {
            Ok(text) if text.len() as u64 > LONGEST_TEXT.0 => Err(InvalidPolicy::at(
                path,
                format_args!("the value in Secret {} is longer than the limit of {LONGEST_TEXT}", self.name),
            )),
            Ok(text) => Ok(Secret::new(text.trim_end_matches(['\r', '\n']).to_owned())),
            Err(_) => Err(InvalidPolicy::at(path, format_args!("the value in Secret {} is not text", self.name))),
        }
    }
}

/// Finds the references by their fields' names, so that a new one cannot be forgotten.
pub(super) fn named_in(spec: &impl Serialize) -> BTreeSet<String> {
    fn collect(value: &Value, names: &mut BTreeSet<String>) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(field, value)| match value["name"].as_str() {
                Some(name) if field.ends_with("Secret") => drop(names.insert(name.to_owned())),
                _ => collect(value, names),
            }),
            Value::Array(items) => items.iter().for_each(|item| collect(item, names)),
            _ => {}
        }
    }
    let mut names = BTreeSet::new();
    collect(&serde_json::to_value(spec).unwrap_or_default(), &mut names);
    names
}
