//! Amounts of CPU, memory and storage, written as in a Pod.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::api::resource;
use kube_quantity::ParsedQuantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub(crate) const PATTERN: &str = r"^[0-9]*\.?[0-9]+([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$";

/// A quantity such as `500m`, `0.5` or `2Gi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Quantity(pub String);

impl Quantity {
    /// In thousandths of a core or byte, rounded as Kubernetes does, so that `0.5` equals `500m`.
    pub fn millis(&self) -> Option<u128> {
        let text = if self.0.starts_with('.') { format!("0{}", self.0) } else { self.0.clone() };
        let units = text.parse::<f64>().ok().or_else(|| ParsedQuantity::try_from(text).ok()?.to_bytes_f64())?;
        (units.is_finite() && units >= 0.0).then(|| (units * 1000.0 - 1e-6).ceil() as u128)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl From<&resource::Quantity> for Quantity {
    fn from(quantity: &resource::Quantity) -> Self {
        Self(quantity.0.clone())
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            other => Err(serde::de::Error::custom(format!("{other} is not a quantity"))),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    /// No schema type takes both `0.5` and `500m`, so the field has none, and each other type is ruled out in turn.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "pattern": PATTERN,
            "maxLength": 24,
            "minimum": 0,
            "not": {"enum": [true, false]},
            "minProperties": 1, "maxProperties": 0,
            "minItems": 1, "maxItems": 0,
        })
    }
}
