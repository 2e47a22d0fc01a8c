//! The CRDs, and the checks that the API server makes from them, for use without one.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResourceExt, Resource, api::DynamicObject};
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    BalancePolicy, BrokerMaintenance, BrokerScaler, RebalancePlan,
    invalid::{Checked, InvalidPolicy, require},
    shapes::in_words,
};

pub fn crds() -> Vec<CustomResourceDefinition> {
    // Flux takes a resource with no status for healthy. With this one it waits until we have seen the resource.
    let unseen = (&["status"][..], json!({"observedGeneration": -1}));
    vec![
        finished(BalancePolicy::crd(), &[unseen.clone(), (&["spec", "mode"], json!("Manual"))]),
        finished(RebalancePlan::crd(), &[]),
        finished(BrokerMaintenance::crd(), std::slice::from_ref(&unseen)),
        finished(BrokerScaler::crd(), &[unseen]),
    ]
}

/// Every CRD, as one YAML stream.
pub fn crds_yaml() -> String {
    crds().iter().map(crd_yaml).collect()
}

pub(super) fn crd_yaml(crd: &CustomResourceDefinition) -> String {
    let yaml = serde_saphyr::to_string_with_options(crd, serde_saphyr::ser_options! { prefer_block_scalars: false });
    format!("---\n{}", yaml.expect("a CRD is plain data"))
}

pub(super) fn root_of(crd: &mut CustomResourceDefinition) -> &mut JSONSchemaProps {
    let schema = crd.spec.versions[0].schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
    schema.expect("a derived CRD has a schema")
}

/// Only the defaults given here are stored with a resource. All others stay in the code, in one place.
fn finished(mut crd: CustomResourceDefinition, defaults: &[(&[&str], Value)]) -> CustomResourceDefinition {
    tidy(root_of(&mut crd));
    for (path, default) in defaults {
        let field = path.iter().try_fold(root_of(&mut crd), |schema, name| schema.properties.as_mut()?.get_mut(*name));
        field.expect("the field is in the schema").default = Some(JSON(default.clone()));
    }
    crd
}

fn tidy(schema: &mut JSONSchemaProps) {
    schema.default = None;
    // The API server then drops a null, so that `has()` in a rule means that there is a value.
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    schema.description = schema.description.take().map(|text| text.replace('\n', " "));
    match schema.format.as_deref() {
        Some("uint8" | "uint32") => schema.format = Some("int32".into()),
        Some("uint64" | "uint") => schema.format = Some("int64".into()),
        _ => {}
    }
    schema.properties.iter_mut().flat_map(BTreeMap::values_mut).for_each(tidy);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        tidy(items);
    }
}

/// The schema of a list of conditions, which the API server merges by their type.
pub(super) fn conditions(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Vec::<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>::json_schema(generator);
    schema.insert("x-kubernetes-list-type".into(), json!("map"));
    schema.insert("x-kubernetes-list-map-keys".into(), json!(["type"]));
    schema
}

fn spec_schema<K: Resource<DynamicType = ()>>() -> &'static JSONSchemaProps {
    static SPECS: LazyLock<BTreeMap<String, JSONSchemaProps>> = LazyLock::new(|| {
        let spec = |mut crd| Some((root_of(&mut crd).properties.as_mut()?.remove("spec")?, crd.spec.names.kind));
        crds().into_iter().filter_map(spec).map(|(schema, kind)| (kind, schema)).collect()
    });
    &SPECS[&*K::kind(&())]
}

pub(super) fn items_of(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    match &schema.items {
        Some(JSONSchemaPropsOrArray::Schema(items)) => Some(items),
        _ => None,
    }
}

/// Checks the bounds and patterns of the schema. Its CEL rules are restated where the spec is converted.
pub(super) fn check_spec<K: Resource<DynamicType = ()>>(spec: &impl Serialize) -> Checked<()> {
    let spec = serde_json::to_value(spec).map_err(|error| InvalidPolicy::at("spec", error))?;
    check(&spec, spec_schema::<K>(), "spec")
}

fn check(value: &Value, schema: &JSONSchemaProps, path: &str) -> Checked<()> {
    let count = |bound: Option<i64>| bound.map(|bound| bound as f64);
    match value {
        Value::Number(number) => {
            let most = schema.maximum.or((schema.format.as_deref() == Some("int32")).then_some(i32::MAX.into()));
            within(number.as_f64().unwrap_or_default(), schema.minimum, most, path, "must be")
        }
        Value::String(text) => {
            let length = text.chars().count() as f64;
            within(length, count(schema.min_length), count(schema.max_length), path, "its length must be")?;
            let Some(pattern) = &schema.pattern else { return Ok(()) };
            let matches = Regex::new(pattern).is_ok_and(|regex| regex.is_match(text));
            require(matches, path, format_args!("must be {}", in_words(pattern).unwrap_or(pattern)))
        }
        Value::Array(items) => {
            let (least, most) = (count(schema.min_items), count(schema.max_items));
            within(items.len() as f64, least, most, path, "the number of items must be")?;
            let Some(schema) = items_of(schema) else { return Ok(()) };
            items.iter().enumerate().try_for_each(|(index, item)| check(item, schema, &format!("{path}[{index}]")))
        }
        Value::Object(fields) => schema.properties.iter().flatten().try_for_each(|(name, schema)| {
            fields.get(name).map_or(Ok(()), |field| check(field, schema, &format!("{path}.{name}")))
        }),
        Value::Null | Value::Bool(_) => Ok(()),
    }
}

fn within(value: f64, least: Option<f64>, most: Option<f64>, path: &str, what: &str) -> Checked<()> {
    match (least, most) {
        (Some(least), _) if value < least => Err(InvalidPolicy::at(path, format_args!("{what} at least {least}"))),
        (_, Some(most)) if value > most => Err(InvalidPolicy::at(path, format_args!("{what} at most {most}"))),
        _ => Ok(()),
    }
}

/// Reads an object from the API server, whose CRD may be newer than this release: unknown fields are dropped.
pub fn decode<K: Resource<DynamicType = ()> + DeserializeOwned>(object: DynamicObject) -> Checked<K> {
    let mut value = serde_json::to_value(object).map_err(|error| InvalidPolicy::at("spec", error))?;
    prune(&mut value["spec"], spec_schema::<K>(), "spec", &mut Vec::new());
    serde_path_to_error::deserialize(value).map_err(|error| InvalidPolicy::at(error.path().to_string(), error.inner()))
}

/// The paths of the fields that [`decode`] drops.
pub fn unknown_fields<K: Resource<DynamicType = ()>>(object: &DynamicObject) -> Vec<String> {
    let mut unknown = Vec::new();
    prune(&mut object.data["spec"].clone(), spec_schema::<K>(), "spec", &mut unknown);
    unknown
}

fn prune(value: &mut Value, schema: &JSONSchemaProps, path: &str, dropped: &mut Vec<String>) {
    match (value, &schema.properties, items_of(schema)) {
        (Value::Object(fields), Some(known), _) => fields.retain(|name, field| {
            let path = format!("{path}.{name}");
            match known.get(name) {
                Some(schema) => prune(field, schema, &path, dropped),
                None => dropped.push(path),
            }
            known.contains_key(name)
        }),
        (Value::Array(items), _, Some(schema)) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(item, schema, &format!("{path}[{index}]"), dropped);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(spec: Value) -> DynamicObject {
        let object =
            json!({"apiVersion": "evenkeel.dev/v1alpha1", "kind": "BalancePolicy", "metadata": {}, "spec": spec});
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn fields_of_a_newer_crd_are_dropped_and_named() {
        let object = stored(json!({
            "kafka": {"bootstrapServers": ["kafka:9092"]},
            "gates": {"custom": [{"name": "a", "query": "up", "max": 1, "later": true}]},
        }));
        assert_eq!(unknown_fields::<BalancePolicy>(&object), ["spec.gates.custom[0].later"]);
        assert_eq!(decode::<BalancePolicy>(object).unwrap().spec.gates.custom.len(), 1);
    }

    #[test]
    fn a_malformed_object_names_its_field() {
        let object = stored(json!({"kafka": {"bootstrapServers": ["kafka:9092"]}, "interval": "soon"}));
        assert_eq!(decode::<BalancePolicy>(object).unwrap_err().path, "spec.interval");
    }
}
