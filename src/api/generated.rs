//! Keeps `crds/` and `docs/fields.md` in step with the types. `UPDATE_GENERATED=1 cargo test generated` rewrites them.

use std::{env, fs, path::Path};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

use super::schema::{crd_yaml, crds, items_of, root_of};

const HEADING: &str = "# Fields

Generated from the types in `src/api/`; `kubectl explain` shows the same text. All four resources are namespaced, in
`evenkeel.dev/v1alpha1`. A quantity is an integer or a string such as `50Mi`, and a duration is a string such as `90s`
or `1h30m`. [The policy page](policy.md) shows the fields in use.
";

fn assert_current(file: &str, wanted: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(&path, wanted).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|found| found == wanted);
    assert!(is_current, "{file} has drifted from the types: run `UPDATE_GENERATED=1 cargo test generated`");
}

fn type_of(schema: &JSONSchemaProps) -> String {
    match (schema.type_.as_deref(), &schema.enum_, items_of(schema)) {
        (_, Some(values), _) => {
            values.iter().map(|value| value.0.to_string().replace('"', "`")).collect::<Vec<_>>().join(", ")
        }
        (_, _, Some(items)) => format!("list of {}", type_of(items)),
        (None, ..) => "quantity".into(),
        _ if schema.pattern.as_ref().is_some_and(|pattern| pattern.contains("ns|us|ms")) => "duration".into(),
        (Some(name), ..) => name.into(),
    }
}

/// One row for each field, down to `depth` levels. An object whose fields were listed before refers to that place.
fn rows(
    schema: &JSONSchemaProps,
    path: &str,
    depth: usize,
    seen: &mut Vec<(JSONSchemaProps, String)>,
    page: &mut String,
) {
    for (name, field) in schema.properties.iter().flatten() {
        let path = format!("{path}.{name}");
        let (inner, inner_path) = items_of(field).map_or((field, path.clone()), |items| (items, format!("{path}[]")));
        let twin = seen.iter().find(|(other, _)| other.properties == inner.properties).map(|(_, path)| path);
        let kind = twin.map_or_else(|| type_of(field), |twin| format!("as `{twin}`"));
        let required =
            if schema.required.iter().flatten().any(|required| required == name) { ", required" } else { "" };
        let meaning = field.description.as_deref().unwrap_or_default().replace('|', "\\|");
        page.push_str(&format!("| `{path}` | {kind}{required} | {meaning} |\n"));
        if twin.is_none() && inner.properties.is_some() && depth > 1 {
            seen.push((inner.clone(), inner_path.clone()));
            rows(inner, &inner_path, depth - 1, seen, page);
        }
    }
}

#[test]
fn the_crds_match_the_types() {
    for crd in crds() {
        // A chart can read only what is inside it.
        for folder in ["crds", "charts/evenkeel/files/crds"] {
            assert_current(&format!("{folder}/{}.yaml", crd.spec.names.plural), &crd_yaml(&crd));
        }
    }
}

#[test]
fn the_field_reference_matches_the_types() {
    let mut page = HEADING.to_owned();
    for mut crd in crds() {
        let kind = crd.spec.names.kind.clone();
        let root = root_of(&mut crd);
        let summary = root.description.clone().unwrap();
        page.push_str(&format!("\n## {kind}\n\n{summary}\n\n| Field | Type | Meaning |\n|---|---|---|\n"));
        let spec_depth = if kind == "RebalancePlan" { 1 } else { usize::MAX };
        for (part, depth) in [("spec", spec_depth), ("status", 1)] {
            rows(&root.properties.as_ref().unwrap()[part], part, depth, &mut Vec::new(), &mut page);
        }
    }
    assert_current("docs/fields.md", &page);
}
