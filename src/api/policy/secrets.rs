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

/// What these name only says whom we trust. It is never sent, so it may be any Secret, and its keys are never listed.
const TRUST_FIELDS: [&str; 2] = ["caSecret", "trustStore"];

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
    fn data<'a>(&self, secrets: &'a Secrets, path: &str) -> Checked<&'a BTreeMap<String, Vec<u8>>> {
        let missing = || InvalidPolicy::at(path, format_args!("there is no Secret {}; create it", self.name));
        secrets.get(&self.name).ok_or_else(missing)
    }

    /// Reads the key that is named, or else the first of `defaults` that the Secret has.
    pub(super) fn bytes(&self, secrets: &Secrets, defaults: &[&str], path: &str) -> Checked<Secret<Vec<u8>>> {
        let (name, data) = (&self.name, self.data(secrets, path)?);
        let keys = self.key.as_deref().map_or_else(|| defaults.to_vec(), |key| vec![key]);
        keys.iter().find_map(|&key| data.get(key)).cloned().map(Secret::new).ok_or_else(|| {
            let present = match TRUST_FIELDS.iter().any(|field| path.contains(field)) {
                true => String::new(),
                false => format!("; it has [{}]", data.keys().map(String::as_str).collect::<Vec<_>>().join(", ")),
            };
            InvalidPolicy::at(path, format_args!("Secret {name} has no key {}{present}", keys.join(" or ")))
        })
    }

    /// With no key named, every `ca*.crt`: Strimzi keeps the old authority under such a key until no broker uses it.
    pub(super) fn authorities(&self, secrets: &Secrets, path: &str) -> Checked<Secret<Vec<u8>>> {
        let is_wanted = |key: &str| self.key.is_none() && key.starts_with("ca") && key.ends_with(".crt");
        let found: Vec<_> = self.data(secrets, path)?.iter().filter(|it| is_wanted(it.0)).map(|it| &it.1[..]).collect();
        if found.is_empty() { self.bytes(secrets, &["ca.crt"], path) } else { Ok(Secret::new(found.join(&b'\n'))) }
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
fn named_in(spec: &impl Serialize, skipped: &[&str]) -> BTreeSet<String> {
    fn collect(value: &Value, skipped: &[&str], names: &mut BTreeSet<String>) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(field, value)| match value["name"].as_str() {
                _ if skipped.contains(&field.as_str()) => {}
                Some(name) if field.ends_with("Secret") => drop(names.insert(name.to_owned())),
                _ => collect(value, skipped, names),
            }),
            Value::Array(items) => items.iter().for_each(|item| collect(item, skipped, names)),
            _ => {}
        }
    }
    let mut names = BTreeSet::new();
    collect(&serde_json::to_value(spec).unwrap_or_default(), skipped, &mut names);
    names
}

/// The Secrets that one part of a policy needs.
pub struct SecretNames {
    pub all: BTreeSet<String>,
    /// Those that prove who we are, and so are sent to an address that the policy chooses.
    pub credentials: BTreeSet<String>,
}

impl SecretNames {
    pub(super) fn of(spec: &impl Serialize) -> Self {
        Self { all: named_in(spec, &[]), credentials: named_in(spec, &TRUST_FIELDS) }
    }
}
