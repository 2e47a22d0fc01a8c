//! Evenkeel's resources and their Secrets in files, and `evenkeel validate`.

use std::{collections::BTreeMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Failure, Output, terminal};
use crate::{
    api::{BalancePolicy, BrokerMaintenance, BrokerScaler, InvalidPolicy, RebalancePlan},
    import::{
        InputError,
        text::{self, Text},
        yaml::{self, Document},
    },
    model::{
        ids::{counted, some_of},
        settings::Settings,
    },
};

const API_VERSION: &str = "evenkeel.dev/v1alpha1";
const POLICY: &str = "BalancePolicy";
const KINDS: [&str; 4] = [POLICY, "RebalancePlan", "BrokerMaintenance", "BrokerScaler"];

#[derive(clap::Args)]
pub struct ValidateOptions {
    /// YAML or JSON files, or - for standard input. Resources that are not Evenkeel's are skipped
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
}

/// Goes on after a mistake, so that one run shows the first mistake of every resource.
pub fn validate(options: &ValidateOptions) -> Result<(), Failure> {
    let verdicts = options.files.iter().flat_map(|path| {
        text::read(path, text::SMALL).and_then(|text| verdicts_on(&text)).unwrap_or_else(|error| vec![Err(error)])
    });
    let verdicts: Vec<_> = verdicts.collect();
    let valid: Vec<_> = verdicts.iter().flatten().collect();
    let mistakes: Vec<_> = verdicts.iter().filter_map(|verdict| verdict.as_ref().err()).collect();
    terminal::show(options.output, &json!({"valid": valid, "mistakes": mistakes}), |out| {
        valid.iter().try_for_each(|Valid { file, kind, name }| writeln!(out, "{file}: {kind} {name} is valid"))
    })?;
    mistakes.iter().for_each(terminal::error);
    match (valid.len(), mistakes.len()) {
        (0, 0) => Err(Failure::Input(format!("these files hold no resource of {API_VERSION}"))),
        (_, 0) => Ok(()),
        _ => Err(Failure::Input(format!("found {}", counted(mistakes.len(), "mistake")))),
    }
}

#[derive(Debug, serde::Serialize)]
struct Valid {
    file: String,
    kind: String,
    name: String,
}

fn verdicts_on(text: &Text) -> Result<Vec<Result<Valid, InputError>>, InputError> {
    let verdict = |document: &Document| {
        check(document)?;
        Ok(Valid { file: text.name.clone(), kind: document.text_at("/kind").into(), name: name_of(document).into() })
    };
    Ok(yaml::documents(text)?.iter().filter(|document| is_ours(document)).map(verdict).collect())
}

/// Either sign is enough, so that a slip in the other is reported and not skipped.
fn is_ours(document: &Document) -> bool {
    document.text_at("/apiVersion").starts_with("evenkeel.") || KINDS.contains(&document.text_at("/kind"))
}

fn name_of<'a>(document: &'a Document) -> &'a str {
    match document.text_at("/metadata/name") {
        "" => document.text_at("/metadata/generateName"),
        name => name,
    }
}

fn check(document: &Document) -> Result<(), InputError> {
    check_type(document)?;
    let verdict = match document.text_at("/kind") {
        POLICY => document.strictly::<BalancePolicy>()?.settings().map(drop),
        "BrokerMaintenance" => document.strictly::<BrokerMaintenance>()?.validate(),
        "BrokerScaler" => document.strictly::<BrokerScaler>()?.validate(),
        _ => document.strictly::<RebalancePlan>().map(|_| Ok(()))?,
    };
    verdict.map_err(|invalid| place(document, &invalid))?;
    let name = match document.text_at("/metadata/name") {
        "" if !name_of(document).is_empty() => &format!("{}x", name_of(document)),
        name => name,
    };
    match is_object_name(name) {
        true => Ok(()),
        false => Err(document.error("metadata.name", "must be 1 to 253 lower-case letters, digits, dashes and dots")),
    }
}

fn check_type(document: &Document) -> Result<(), InputError> {
    if document.text_at("/apiVersion") != API_VERSION {
        return Err(document.error("apiVersion", format!("must be {API_VERSION}")));
    }
    match KINDS.contains(&document.text_at("/kind")) {
        true => Ok(()),
        false => Err(document.error("kind", format!("must be one of {}", KINDS.join(", ")))),
    }
}

/// The API server's rule for names: a DNS subdomain.
pub fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.bytes().all(allowed) && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn place(document: &Document, invalid: &InvalidPolicy) -> InputError {
    document.error(&invalid.path, &invalid.problem)
}

/// A file with one chosen policy, and perhaps its Secrets.
pub struct PolicyFile<'a> {
    documents: Vec<Document<'a>>,
    chosen: usize,
    pub policy: BalancePolicy,
}

impl<'a> PolicyFile<'a> {
    pub fn parse(text: &'a Text, wanted: Option<&str>) -> Result<Self, InputError> {
        let documents = yaml::documents(text)?;
        documents.iter().filter(|document| is_ours(document)).try_for_each(check_type)?;
        let policies = || documents.iter().enumerate().filter(|(_, document)| document.text_at("/kind") == POLICY);
        let names = some_of(policies().map(|(_, document)| name_of(document)));
        let mut matching = policies().filter(|(_, document)| wanted.is_none_or(|name| name == name_of(document)));
        let chosen = match (matching.next(), matching.next(), wanted) {
            (Some((at, _)), None, _) => Ok(at),
            (Some(_), Some(_), _) => Err(format!("it holds several policies ({names}): choose one with --policy-name")),
            (None, _, Some(name)) if policies().next().is_some() => {
                Err(format!("it has no policy {name}, only {names}"))
            }
            (None, ..) => Err(format!("it holds no document with `apiVersion: {API_VERSION}` and `kind: {POLICY}`")),
        }
        .map_err(|message| text.error(message))?;
        Ok(Self { policy: documents[chosen].strictly()?, documents, chosen })
    }

    pub fn settings(&self) -> Result<Settings, InputError> {
        self.policy.settings().map_err(|invalid| self.place(&invalid))
    }

    pub fn place(&self, invalid: &InvalidPolicy) -> InputError {
        place(&self.documents[self.chosen], invalid)
    }

    /// The keys of a Secret in this file and in the policy's namespace. No error quotes a value.
    pub fn secret(&self, name: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>, InputError> {
        let namespace = self.policy.metadata.namespace.as_deref().unwrap_or_default();
        let is_it = |document: &&Document| {
            let theirs = document.text_at("/metadata/namespace");
            (document.text_at("/kind"), name_of(document)) == ("Secret", name)
                && (theirs == namespace || theirs.is_empty() || namespace.is_empty())
        };
        let Some(secret) = self.documents.iter().find(is_it) else { return Ok(None) };
        let mut keys = BTreeMap::new();
        for field in ["data", "stringData"] {
            for (key, value) in secret.value.get(field).and_then(Value::as_object).into_iter().flatten() {
                let error = |message| secret.error(field, format!("the value of {key} {message}"));
                let text = value.as_str().ok_or_else(|| error("must be a string: put it in quotes"))?;
                let bytes = match field {
                    "data" => BASE64_STANDARD
                        .decode(text.replace(char::is_whitespace, ""))
                        .map_err(|_| error("is not base64; plain text belongs under stringData"))?,
                    _ => text.into(),
                };
                keys.insert(key.clone(), bytes);
            }
        }
        Ok(Some(keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"apiVersion: v1
kind: Secret
metadata: {name: login}
data: {user: YWRtaW4=, password: b2xk}
stringData: {password: hunter2}
---
apiVersion: evenkeel.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: prod
spec:
  kafka:
    bootstrapServers: ["kafka:9092"]
  coolDown: 10m
  goals:
    disk: {tolerancePercent: 10, triggerPercent: 15}
  topics:
    exclude:
      - ^audit
      - ^legacy
"#;

    #[test]
    fn secrets_come_from_the_same_file_and_are_never_quoted() {
        let login = |body: &str| PolicyFile::parse(&Text::sample(body), None).unwrap().secret("login");
        let keys = login(FILE).unwrap().unwrap();
        assert_eq!((&keys["user"][..], &keys["password"][..]), (&b"admin"[..], &b"hunter2"[..]));
        let error = login(&FILE.replace("b2xk", "hunter2!")).unwrap_err().to_string();
        assert!(error.contains("line 4") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn one_of_several_policies_is_chosen_by_name() {
        let text = Text::sample(&format!("{FILE}---\n{}", FILE.replace("prod", "test")));
        assert!(PolicyFile::parse(&text, None).err().unwrap().message.contains("(prod, test)"));
        assert_eq!(PolicyFile::parse(&text, Some("test")).unwrap().policy.metadata.name.unwrap(), "test");
    }

    #[test]
    fn each_mistake_has_its_line() {
        for (old, new, line) in [
            ("v1alpha1", "v1", 7),
            ("BalancePolicy", "BalancePolcy", 8),
            ("name: prod", "name: Prod", 10),
            ("name: prod", "nmae: prod", 10),
            ("spec:", "spek:", 11),
            ("coolDown", "cooldown", 14),
            ("10m", "ten", 14),
            ("triggerPercent: 15", "triggerPercent: 5", 16),
            ("^legacy", "(legacy", 20),
        ] {
            let error = verdicts_on(&Text::sample(&FILE.replace(old, new))).unwrap().remove(0).unwrap_err();
            assert_eq!(error.line, Some(line), "{error}");
        }
    }
}
