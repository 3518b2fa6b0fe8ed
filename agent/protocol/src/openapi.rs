//! Builds an OpenAPI document from the types that routes take and return. The agent and the fleet both use it.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::error_code::ErrorCode;

const SCHEMAS: &str = "#/components/schemas/";
/// Answers are described as they are written and requests as they are read, so one type can need two schemas.
const REQUEST_SUFFIX: &str = "Input";

pub struct Document {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
    paths: Value,
}

/// One operation while it is being described.
pub struct Operation<'a> {
    requests: &'a mut SchemaGenerator,
    answers: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    body: Map<String, Value>,
    answer: Map<String, Value>,
    upgrades: bool,
}

impl Operation<'_> {
    pub fn json_body<T: JsonSchema>(&mut self) {
        self.body.insert("application/json".into(), content(self.requests.subschema_for::<T>()));
    }

    pub fn form_body<T: JsonSchema>(&mut self) {
        self.body.insert("multipart/form-data".into(), content(self.requests.subschema_for::<T>()));
    }

    pub fn raw_body(&mut self, media_type: &str) {
        self.body.insert(media_type.into(), json!({}));
    }

    pub fn json_answer<T: JsonSchema>(&mut self) {
        self.answer.insert("application/json".into(), content(self.answers.subschema_for::<T>()));
    }

    pub fn raw_answer(&mut self, media_type: &str) {
        self.answer.insert(media_type.into(), json!({}));
    }

    /// A query parameter for each field of `T`.
    pub fn query<T: JsonSchema>(&mut self) {
        let schema = T::json_schema(self.requests);
        let fields = schema.as_value();
        for (name, schema) in fields["properties"].as_object().into_iter().flatten() {
            let required = fields["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
            self.query_parameter(name, required, schema);
        }
    }

    pub fn query_parameter(&mut self, name: &str, required: bool, schema: &Value) {
        self.parameters.push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
    }

    pub fn websocket(&mut self) {
        self.upgrades = true;
    }
}

fn content(schema: Schema) -> Value {
    json!({"schema": schema})
}

impl Default for Document {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = SCHEMAS.into());
        Self {
            requests: settings.clone().for_deserialize().into_generator(),
            answers: settings.for_serialize().into_generator(),
            paths: json!({}),
        }
    }
}

impl Document {
    /// Adds an operation and returns it. `path` is in axum's syntax, and `heading` has fields such as `summary`.
    pub fn add(
        &mut self,
        method: &http::Method,
        path: &str,
        heading: Value,
        describe: impl FnOnce(&mut Operation<'_>),
    ) -> &mut Value {
        let path = path.replace("{*", "{");
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let mut operation = Operation {
            requests: &mut self.requests,
            answers: &mut self.answers,
            parameters: names
                .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
                .collect(),
            body: Map::new(),
            answer: Map::new(),
            upgrades: false,
        };
        describe(&mut operation);

        let described = &mut self.paths[path][method.as_str().to_lowercase()];
        *described = heading;
        if !operation.parameters.is_empty() {
            described["parameters"] = operation.parameters.into();
        }
        if !operation.body.is_empty() {
            described["requestBody"] = json!({"content": operation.body});
        }
        described["responses"] = match operation.upgrades {
            true => json!({"101": {"description": "Switched to WebSocket"}}),
            false => json!({"200": {"description": "The answer", "content": operation.answer}}),
        };
        described["responses"]["default"] = json!({"$ref": "#/components/responses/Error"});
        described
    }

    /// Any one of `security_schemes` lets a caller in. `error` is the schema of every refusal, which gains its `code` here.
    pub fn finish(mut self, title: &str, server: &str, security_schemes: Value, mut error: Value) -> Value {
        error["properties"]["code"] = self.answers.subschema_for::<ErrorCode>().into();
        let (requests, answers) = (self.requests.take_definitions(true), self.answers.take_definitions(true));
        let schemas = merge_schemas(&mut self.paths, requests, answers);
        let security: Vec<Value> =
            security_schemes.as_object().into_iter().flat_map(Map::keys).map(|name| json!({name: []})).collect();
        json!({
            "openapi": "3.1.0",
            "info": {"title": title, "version": env!("CARGO_PKG_VERSION")},
            "servers": [{"url": server}],
            "security": security,
            "paths": self.paths,
            "components": {
                "securitySchemes": security_schemes,
                "responses": {"Error": {
                    "description": "The call was refused or failed",
                    "content": {"application/json": {"schema": error}},
                }},
                "schemas": schemas,
            },
        })
    }
}

/// Puts both sets of schemas in one map, and renames those of requests whose names are taken.
fn merge_schemas(paths: &mut Value, requests: Map<String, Value>, mut schemas: Map<String, Value>) -> Value {
    let taken: Vec<String> = requests.keys().filter(|name| schemas.contains_key(*name)).cloned().collect();
    let operations = paths.as_object_mut().into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut);
    for operation in operations.flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        for (_, part) in operation.iter_mut().filter(|(name, _)| *name != "responses") {
            rename_references(part, &taken);
        }
    }
    for (name, mut schema) in requests {
        rename_references(&mut schema, &taken);
        schemas.insert(if taken.contains(&name) { name + REQUEST_SUFFIX } else { name }, schema);
    }
    schemas.sort_keys();
    schemas.into()
}

fn rename_references(value: &mut Value, taken: &[String]) {
    match value {
        Value::String(text) if text.strip_prefix(SCHEMAS).is_some_and(|name| taken.iter().any(|it| it == name)) => {
            text.push_str(REQUEST_SUFFIX);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename_references(item, taken)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rename_references(field, taken)),
        _ => {}
    }
}
