//! Quantities, ids and durations as Kubernetes users write them.

use std::{borrow::Cow, fmt, sync::LazyLock, time::Duration};

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::invalid::{Checked, InvalidPolicy};
use crate::model::{
    ids::BrokerId,
    units::{Bytes, Rate},
};

/// Kubernetes's suffixes, and those that people and our own tables write, such as `MiB` and `MB/s`.
pub(super) const AMOUNT_PATTERN: &str = r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?$";
/// Has no `m`: `50m` is a twentieth of a byte, and always a slip for `50M`.
pub(super) const SIZE_PATTERN: &str = concat!(
    r"^(0*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])?B(/s)?)?",
    r"|0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE]| ?([KMGTPE]i|[kKMGTPE])B(/s)?))$"
);
pub(super) const SPAN_PATTERN: &str = r"^(0|([0-9]{1,9}(\.[0-9]+)?(ns|us|ms|s|m|h|d|w))+)$";
/// A bare number under this is not meant as bytes.
const LEAST_WITHOUT_UNIT: f64 = 10_000.0;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// An integer, or a string such as `50Mi`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity<const POSITIVE: bool> {
    value: f64,
    has_unit: bool,
}

/// Zero or more, of any unit.
pub type Amount = Quantity<false>;
/// Bytes, or bytes a second. Never zero.
pub type Size = Quantity<true>;

impl<const POSITIVE: bool> Quantity<POSITIVE> {
    const PATTERN: &str = if POSITIVE { SIZE_PATTERN } else { AMOUNT_PATTERN };

    pub fn value(self) -> f64 {
        self.value
    }

    pub fn parse(text: &str) -> Option<Self> {
        static SIZE: LazyLock<Regex> = LazyLock::new(|| compiled(SIZE_PATTERN));
        static AMOUNT: LazyLock<Regex> = LazyLock::new(|| compiled(AMOUNT_PATTERN));
        if !(if POSITIVE { &SIZE } else { &AMOUNT }).is_match(text) {
            return None;
        }
        let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (number, has_unit) = (number.trim_end(), !suffix.is_empty());
        let suffix = suffix.trim_end_matches("/s").trim_end_matches('B');
        let scale = match suffix {
            "" => 1.0,
            "m" => 0.001,
            _ => {
                let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
                base.powi("KMGTPE".find(&suffix[..1].to_uppercase())? as i32 + 1)
            }
        };
        let value = number.parse::<f64>().ok()? * scale;
        value.is_finite().then(|| Self { value: if POSITIVE { value.ceil() } else { value }, has_unit })
    }
}

impl Size {
    pub fn bytes(self) -> Bytes {
        Bytes(self.value as u64)
    }

    pub fn rate(self) -> Rate {
        Rate(self.value)
    }

    /// Refuses a number so low that its unit must be missing.
    pub fn meant(self) -> Result<Self, String> {
        let number = self.value;
        match self.has_unit || number >= LEAST_WITHOUT_UNIT {
            true => Ok(self),
            false => Err(format!("{number} has no unit, and so means {number} bytes; write one, as in {number}Mi")),
        }
    }

    /// The same for a field that may be absent.
    pub(super) fn checked(size: Option<Self>, path: impl Into<String>) -> Checked<Option<Self>> {
        size.map(Self::meant).transpose().map_err(|problem| InvalidPolicy::at(path, problem))
    }
}

impl<'de, const POSITIVE: bool> Deserialize<'de> for Quantity<POSITIVE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<const POSITIVE: bool>;

        impl<const POSITIVE: bool> de::Visitor<'_> for Visitor<POSITIVE> {
            type Value = Quantity<POSITIVE>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match POSITIVE {
                    true => "a quantity above zero, such as 50Mi or 1048576",
                    false => "a quantity of zero or more, such as 1Gi, 500m or 4",
                })
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Quantity::parse(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
                Quantity::parse(&number.to_string())
                    .ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(number), &self))
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
                Quantity::parse(&number.to_string())
                    .ok_or_else(|| E::invalid_value(de::Unexpected::Signed(number), &self))
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

impl<const POSITIVE: bool> Serialize for Quantity<POSITIVE> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let needs_unit = POSITIVE && self.has_unit && self.value < LEAST_WITHOUT_UNIT;
        serializer.collect_str(&format_args!("{}{}", self.value, if needs_unit { "B" } else { "" }))
    }
}

impl<const POSITIVE: bool> JsonSchema for Quantity<POSITIVE> {
    fn schema_name() -> Cow<'static, str> {
        if POSITIVE { "Size" } else { "Amount" }.into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": u8::from(POSITIVE), "pattern": Self::PATTERN})
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Id(#[schemars(range(min = 0))] pub i32);

impl From<Id> for BrokerId {
    fn from(id: Id) -> Self {
        Self(id.0)
    }
}

/// A Go duration that is not negative, such as `1h30m`, with `d` for 24 hours and `w` for seven of those.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl Span {
    pub fn parse(text: &str) -> Option<Self> {
        static SPAN: LazyLock<Regex> = LazyLock::new(|| compiled(SPAN_PATTERN));
        static PART: LazyLock<Regex> = LazyLock::new(|| compiled("([0-9.]+)([a-z]+)"));
        let mut parts = PART.captures_iter(SPAN.find(text)?.as_str()).map(|part| part.extract().1);
        let total = parts.try_fold(Duration::ZERO, |total, [number, unit]| {
            let (unit, times) = match unit {
                "d" => ("h", 24),
                "w" => ("h", 7 * 24),
                unit => (unit, 1),
            };
            let part: Duration = format!("{number}{unit}").parse::<kube::core::Duration>().ok()?.into();
            total.checked_add(part.checked_mul(times)?)
        });
        // Go's own limit.
        total.filter(|total| total.as_nanos() <= i64::MAX as u128).map(Self)
    }

    /// The span, or the default where none is given.
    pub fn or(span: Option<Self>, default: Duration) -> Duration {
        span.map_or(default, |span| span.0)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration such as 0s, 90s, 5m, 12h or 7d")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                Span::parse(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_secs() {
            seconds if seconds >= 3600 && seconds % 3600 == 0 => {
                serializer.collect_str(&format_args!("{}h", seconds / 3600))
            }
            _ => serializer.collect_str(&format_args!("{}s", self.0.as_secs_f64())),
        }
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": SPAN_PATTERN})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: de::DeserializeOwned>(yaml: &str) -> Option<T> {
        serde_saphyr::from_str::<serde_json::Value>(yaml).ok().and_then(|it| T::deserialize(it).ok())
    }

    #[test]
    fn a_size_is_an_integer_or_a_string_and_never_zero() {
        for (yaml, bytes) in [
            ("50Mi", 50 << 20),
            ("1000", 1000),
            ("'1000'", 1000),
            ("1.5k", 1500),
            ("0.5Gi", 1 << 29),
            ("50MB", 50_000_000),
        ] {
            assert_eq!(read::<Size>(yaml).map(Size::bytes), Some(Bytes(bytes)), "{yaml}");
        }
        for yaml in ["0", "'0'", "0Mi", "0.0Gi", "-1", "-5Mi", "50m", "50Mb", "1.5", "true", "''"] {
            assert_eq!(read::<Size>(yaml), None, "{yaml}");
        }
    }

    #[test]
    fn an_amount_may_be_zero_or_a_fraction() {
        assert_eq!(read::<Amount>("0").map(Amount::value), Some(0.0));
        assert_eq!(read::<Amount>("500m").map(Amount::value), Some(0.5));
        assert_eq!(read::<Amount>("-1"), None);
    }

    #[test]
    fn a_span_is_a_go_duration_or_days_and_is_not_negative() {
        assert_eq!(read("1h30m"), Some(Span(Duration::from_secs(5400))));
        assert_eq!(read("1d"), Some(Span(Duration::from_secs(86_400))));
        for yaml in ["-5m", "5", "1y", "''", "5 m"] {
            assert_eq!(read::<Span>(yaml), None, "{yaml}");
        }
    }
}
