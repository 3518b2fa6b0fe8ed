//! Tools' input schemas, in the part of JSON Schema that every model provider takes.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// A schema with no references, choices or constants.
pub(super) fn portable(generate: fn(SchemaGenerator) -> Schema) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = generate(settings.into_generator());
    for noise in ["$schema", "title", "description"] {
        schema.remove(noise);
    }
    schema.insert("type".into(), "object".into());
    schema.ensure_object().entry("properties").or_insert(json!({}));
    for step in [simplify, constant_as_enum, merge_choices] {
        RecursiveTransform(step).transform(&mut schema);
    }
    schema.into()
}

/// Rewrites the keywords of another server's schema that Gemini refuses, into ones that take the same input.
pub fn rewrite_refused_keywords(schema: &mut Value) {
    let rewrite = |schema: &mut Schema| {
        constant_as_enum(schema);
        if schema.get("anyOf").is_none()
            && let Some(choices) = schema.remove("oneOf")
        {
            schema.insert("anyOf".into(), choices);
            schema.remove("discriminator");
        }
    };
    if let Ok(schema) = schema.try_into() {
        RecursiveTransform(rewrite).transform(schema);
    }
}

/// The fields of `arguments`, at any depth, for which `schema` has no place.
pub fn unknown_arguments(schema: &Value, arguments: &Value) -> Vec<String> {
    let is_open = ["additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some_and(|rule| *rule != false));
    let (Some(known), Some(given)) = (schema["properties"].as_object(), arguments.as_object()) else { return vec![] };
    let mut unknown = Vec::new();
    for (name, value) in given.iter().filter(|(_, value)| !value.is_null()) {
        match known.get(name) {
            Some(field) => {
                unknown.extend(unknown_arguments(field, value).iter().map(|inner| format!("{name}.{inner}")))
            }
            None if is_open => {}
            None => unknown.push(name.clone()),
        }
    }
    unknown
}

/// Drops what tells a model nothing and upsets strict clients: Rust's number formats, and `null` for optional fields.
fn simplify(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = fields.get("anyOf")
        && let [Value::Object(present), absent] = &choices[..]
        && absent["type"] == "null"
    {
        let present = present.clone();
        fields.shift_remove("anyOf");
        for (name, value) in present {
            fields.entry(name).or_insert(value);
        }
    }
    if let Some(Value::Array(values)) = fields.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(kind) = fields.get_mut("type")
        && let Some([present, absent]) = kind.as_array().map(Vec::as_slice)
        && absent == "null"
    {
        *kind = present.clone();
    }
    let is_number = fields.get("type").is_some_and(|kind| kind == "integer" || kind == "number");
    fields.retain(|name, value| !(name == "format" && is_number || name == "default" && value.is_null()));
}

fn constant_as_enum(schema: &mut Schema) {
    if let Some(constant) = schema.remove("const") {
        schema.insert("enum".into(), json!([constant]));
    }
}

/// Turns the variants of an enum into one schema that takes them all, whose description says what each needs.
fn merge_choices(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.remove("oneOf") else { return };
    let mut description = Vec::from_iter(schema.get("description").and_then(Value::as_str).map(str::to_owned));
    description.extend(choices.iter().filter_map(describe_choice));
    let merged = schema.ensure_object();
    for choice in choices.iter().filter_map(Value::as_object) {
        merge(merged, choice);
    }
    merged.insert("description".into(), description.join("\n").into());
}

fn merge(merged: &mut Map<String, Value>, choice: &Map<String, Value>) {
    for (keyword, rule) in choice {
        match (keyword.as_str(), merged.entry(keyword).or_insert(rule.clone()), rule) {
            ("enum", Value::Array(all), Value::Array(more)) => {
                all.retain(|value| !more.contains(value));
                all.extend(more.iter().cloned());
            }
            ("required", Value::Array(all), Value::Array(also)) => all.retain(|name| also.contains(name)),
            ("properties", Value::Object(all), Value::Object(more)) => {
                for (name, field) in more {
                    if let (Value::Object(earlier), Value::Object(field)) =
                        (all.entry(name).or_insert(field.clone()), field)
                    {
                        merge(earlier, field);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Such as `CLICK(x?, y?): Clicks.`, where the name is the value of the variant's tag.
fn describe_choice(choice: &Value) -> Option<String> {
    let said = choice["description"].as_str().map(|text| format!(": {text}"));
    let Some(fields) = choice["properties"].as_object() else {
        return Some(format!("{}{}", choice["enum"][0].as_str()?, said?));
    };
    let (tag, name) = fields.iter().find_map(|(field, schema)| match schema["enum"].as_array()?.as_slice() {
        [Value::String(name)] => Some((field, name)),
        _ => None,
    })?;
    let is_required = |field: &str| choice["required"].as_array().is_some_and(|names| names.contains(&field.into()));
    let others = fields.keys().filter(|field| *field != tag);
    let others: Vec<_> = others.map(|field| format!("{field}{}", if is_required(field) { "" } else { "?" })).collect();
    Some(format!("{name}({}){}", others.join(", "), said.unwrap_or_default()))
}
