//! The CustomResourceDefinitions: the derived schemas, with the rules that span fields.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{Sandbox, SandboxSnapshot, SandboxTemplate};

pub fn definitions() -> [Value; 3] {
    let loses_files = "has(self.idleTimeout) && self.idleTimeout != 'never' \
                       && has(self.keepFiles) && !self.keepFiles && !has(self.workspace)";
    let keeps_files = |rule: String| {
        json!({
            "rule": rule,
            "message": "needs a workspace when keepFiles is false, or sleeping would lose the sandbox's files",
            "fieldPath": ".idleTimeout",
        })
    };
    let no_shared_claim = json!({
        "rule": "!has(self.workspace) || !has(self.workspace.existingClaim)",
        "message": "is not for templates, since each sandbox needs a volume of its own",
        "fieldPath": ".workspace.existingClaim",
    });
    [
        with_rules::<Sandbox>(vec![keeps_files(format!("!({loses_files}) || has(self.template)"))]),
        with_rules::<SandboxTemplate>(vec![keeps_files(format!("!({loses_files})")), no_shared_claim]),
        definition::<SandboxSnapshot>(),
    ]
}

/// For a resource with a blueprint, whose spec may be absent and whose name goes into host names and labels.
fn with_rules<K: CustomResourceExt>(mut spec_rules: Vec<Value>) -> Value {
    spec_rules.push(json!({
        "rule": "!has(self.idleTimeout) || !self.idleTimeout.matches('^(0+[dhm])*0*[1-4]s$')",
        "message": "must be at least 5s",
        "fieldPath": ".idleTimeout",
    }));
    let mut definition = definition::<K>();
    let root = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    if let Some(root) = root.as_object_mut() {
        root.shift_remove("required");
    }
    root["x-kubernetes-validations"] = json!([{
        "rule": "self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",
        "message": "metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens",
    }]);
    root["properties"]["spec"]["default"] = json!({});
    root["properties"]["spec"]["x-kubernetes-validations"] = spec_rules.into();
    definition
}

fn definition<K: CustomResourceExt>() -> Value {
    let mut definition = json!(K::crd());
    // Deleting a definition deletes every resource of its kind, and with them their files.
    definition["metadata"]["annotations"] = json!({
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    tidy(&mut definition);
    definition
}

/// Joins the lines of field comments, and drops `nullable`, so that the API server treats `null` as absent.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.shift_remove("nullable");
            if let Some(Value::String(text)) = fields.get_mut("description") {
                *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            if let Some(Value::Array(choices)) = fields.get_mut("enum") {
                choices.retain(|choice| !choice.is_null());
            }
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}
