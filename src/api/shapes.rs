//! The patterns that text fields must match, and how each is explained to a person.

use super::values::{AMOUNT_PATTERN, SIZE_PATTERN, SPAN_PATTERN};

/// Also keeps a name from being read as a path into another namespace.
pub(super) const OBJECT_NAME: &str = "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$";
/// With no login in it, since an address is shown in status and logs.
pub(super) const HTTP_URL: &str = r"^https?://[^/@\s]+(/\S*)?$";
pub(super) const TIME_OF_DAY: &str = "^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$";
pub(super) const TOPIC_NAME: &str = "^[A-Za-z0-9._-]+$";
pub(super) const GATE_NAME: &str = "^[A-Za-z0-9][A-Za-z0-9_.-]*$";
pub(super) const HEADER_NAME: &str = "^[A-Za-z0-9_-]+$";
pub(super) const REGION: &str = "^[a-z0-9-]+$";
pub(super) const WORKLOAD_VERSION: &str = r"^(apps/v1|kafka\.strimzi\.io/v[0-9a-z]+)$";

/// What a pattern asks for.
pub(super) fn in_words(pattern: &str) -> Option<&'static str> {
    Some(match pattern {
        AMOUNT_PATTERN | SIZE_PATTERN => "a quantity, such as 50Mi",
        SPAN_PATTERN => "a duration, such as 90s or 7d",
        TIME_OF_DAY => "a time of day on the 24-hour clock, such as 22:00 or 6:30",
        OBJECT_NAME => "a name of lower-case letters, digits, dashes and dots",
        HTTP_URL => "an address that starts with http:// or https://, with no login and no space in it",
        TOPIC_NAME => "a topic's name, of letters, digits, dots, dashes and underscores",
        GATE_NAME => "a name of letters, digits, dots, dashes and underscores that starts with a letter or a digit",
        HEADER_NAME => "a header's name, of letters, digits, dashes and underscores",
        REGION => "a region, such as eu-west-1",
        WORKLOAD_VERSION => "apps/v1, or Strimzi's group and version, such as kafka.strimzi.io/v1",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn patterns(schema: &Value) -> Vec<&str> {
        match schema {
            Value::Object(fields) => fields.values().flat_map(patterns).chain(schema["pattern"].as_str()).collect(),
            Value::Array(items) => items.iter().flat_map(patterns).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn every_pattern_has_its_words() {
        let crds = serde_json::to_value(crate::api::schema::crds()).unwrap();
        assert!(patterns(&crds).len() > 20);
        assert_eq!(patterns(&crds).into_iter().find(|pattern| in_words(pattern).is_none()), None);
    }
}
