//! Puts outside text into PromQL so that it stays text.

use std::collections::BTreeSet;

/// The characters of topic names in one matcher. It keeps a query under every backend's limit on its length.
pub const LONGEST_NAMES: usize = 6000;

pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

pub fn range(seconds: u64) -> String {
    format!("{}s", seconds.max(1))
}

/// A matcher for exactly these values of a label.
pub fn one_of<T: AsRef<str>>(label: &str, values: impl IntoIterator<Item = T>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| escape(value.as_ref())).collect();
    format!("{label}=~{}", quote(&values.join("|")))
}

fn escape(text: &str) -> String {
    text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Some exporters write a topic's dots as underscores. Kafka refuses two topics that this would confuse.
pub fn undotted(topic: &str) -> String {
    topic.replace('.', "_")
}

/// A matcher for these topics, however the exporter spells them.
pub fn of_topics<'a>(label: &str, topics: impl IntoIterator<Item = &'a str>) -> String {
    let spellings: BTreeSet<_> = topics.into_iter().flat_map(|name| [name.to_owned(), undotted(name)]).collect();
    one_of(label, spellings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_end_its_string_or_act_as_a_pattern() {
        assert_eq!(one_of("pod", ["a.b-1", r#"x"}|.*"#]), r#"pod=~"a\\.b-1|x\"\\}\\|\\.\\*""#);
    }
}
