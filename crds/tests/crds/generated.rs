//! The files that come from the Rust types. `INSTA_UPDATE=always` rewrites them, as it does snapshots.

use std::fmt::Write;
use std::path::Path;

use sandyard_crds::definitions;
use serde_json::Value;

const NOTICE: &str = "Generated from the types in crds/src by `make generate`.";

fn assert_current(path: &str, wanted: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, wanted).unwrap();
    }
    let found = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(found == wanted, "{} is out of date: run `make generate`", path.display());
}

fn schema(definition: &Value) -> &Value {
    &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

/// Every field below `schema`, with its dotted path.
fn fields<'a>(schema: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    if schema["type"] == "array" {
        return fields(&schema["items"], &format!("{path}[]"));
    }
    let children = schema["properties"].as_object().into_iter().flatten();
    children
        .flat_map(|(name, field)| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            std::iter::once((path.clone(), field)).chain(fields(field, &path))
        })
        .collect()
}

fn type_name(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str()) {
        (Some(choices), _) => {
            choices.iter().map(|choice| format!("`{}`", choice.as_str().unwrap())).collect::<Vec<_>>().join(", ")
        }
        (_, Some("array")) => format!("list of {}", type_name(&field["items"])),
        (_, Some("object")) if field["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&field["additionalProperties"]))
        }
        (_, Some("string")) if field["format"] == "date-time" => "time".into(),
        (_, kind) => kind.unwrap_or("quantity").into(),
    }
}

#[test]
fn the_manifests_match_the_types() {
    for definition in definitions() {
        let plural = definition["spec"]["names"]["plural"].as_str().unwrap();
        let yaml = format!("# {NOTICE}\n{}", serde_saphyr::to_string(&definition).unwrap());
        assert_current(&format!("crds/{plural}.yaml"), &yaml);
        assert_current(&format!("charts/sandyard/files/{plural}.yaml"), &yaml);
    }
}

#[test]
fn the_reference_matches_the_types() {
    let as_in_a_pod = |path: &str| path.starts_with("spec.pod.") && path.matches('.').count() > 2;
    let [sandbox, template, snapshot] = definitions();
    let shared = fields(schema(&sandbox), "");
    let mut page = format!("# Resource reference\n\n<!-- {NOTICE} -->\n\n");
    page += "All three resources are namespaced, in `sandyard.dev/v1alpha1`. A name is any DNS label. The fields under \
             `spec.pod` are written as in a Pod; a volume is a `configMap`, `secret`, `emptyDir`, \
             `persistentVolumeClaim` or `image`. [Sandboxes](../concepts/sandboxes.md) explains how the fields work \
             together.\n";
    for (definition, more) in [
        (&sandbox, ""),
        (
            &template,
            " It has every `spec` field of a Sandbox but `template`, `apiKeySecretRef`, `suspended`, `pause` and \
             `restoreCount`, and:",
        ),
        (&snapshot, " [Snapshots](../how-to/snapshots.md) shows how to use one."),
    ] {
        let (names, root) = (&definition["spec"]["names"], schema(definition));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (kind, short) = (text(&names["kind"]), text(&names["shortNames"][0]));
        write!(page, "\n## {kind} (`{short}`)\n\n{}{more}\n\n", text(&root["description"])).unwrap();
        page += "| Field | Type | Meaning |\n|---|---|---|\n";
        for (path, field) in fields(root, "") {
            let repeated = definition == &template && path.starts_with("spec") && shared.iter().any(|it| it.0 == path);
            if path.contains('.') && !as_in_a_pod(&path) && !path.contains("conditions[]") && !repeated {
                writeln!(page, "| `{path}` | {} | {} |", type_name(field), text(&field["description"])).unwrap();
            }
        }
    }
    assert_current("docs/reference/resources.md", &page);
}

#[test]
fn kubectl_explain_describes_every_field() {
    for definition in definitions() {
        for (path, field) in fields(schema(&definition), "") {
            assert!(field["description"].as_str().is_some_and(|text| !text.is_empty()), "{path} has no description");
        }
    }
}

#[test]
fn a_definition_fits_in_the_annotation_that_kubectl_apply_writes() {
    for definition in definitions() {
        assert!(definition.to_string().len() < 200_000);
    }
}
