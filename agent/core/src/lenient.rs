//! Reads JSON as clients really send it: `null` for an absent field, `600.0` or `"600"` for an integer, `"true"`
//! for a boolean, and one item, or JSON in a string, for a list.

use std::any::TypeId;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Map, Value};

use crate::ApiError;

/// Reads `value`, or gives a 422 that names the field under `place` (`body`, `query`, …).
pub fn from_value<T: DeserializeOwned>(value: Value, place: &str) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(|error| invalid_field(&error, place))
}

fn invalid_field(error: &serde_path_to_error::Error<Error>, place: &str) -> ApiError {
    let message = error.inner().to_string();
    let steps: Vec<String> = error.path().iter().map(|step| step.to_string().replace(['[', ']'], "")).collect();
    let missing = message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let location: Vec<&str> = [place].into_iter().chain(steps.iter().map(String::as_str)).chain(missing).collect();
    let kind = match missing {
        Some(_) => "value_error.missing",
        None if message.starts_with("unknown variant") => "enum",
        None => "value_error",
    };
    ApiError::invalid(&location, kind, &message)
}

pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

struct Lenient(Value);

impl Lenient {
    /// Reads text as the JSON that it spells, if that is of the kind wanted.
    fn unquoted(self, wanted: fn(&Value) -> bool) -> Self {
        let parsed = self.0.as_str().and_then(|text| serde_json::from_str(text).ok());
        parsed.filter(wanted).map_or(self, Self)
    }

    fn number(self) -> Value {
        const EXACT_UP_TO: f64 = (1u64 << 53) as f64;
        let value = self.unquoted(Value::is_number).0;
        match value.as_f64() {
            Some(float) if value.is_f64() && float.fract() == 0.0 && float.abs() <= EXACT_UP_TO => {
                Value::from(float as i64)
            }
            _ => value,
        }
    }
}

type Fields = MapDeserializer<'static, std::vec::IntoIter<(String, Lenient)>, Error>;

fn present_fields(fields: Map<String, Value>) -> Fields {
    let present = fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, Lenient(value)));
    MapDeserializer::new(present.collect::<Vec<_>>().into_iter())
}

/// Free-form JSON is passed on to some other program, for which a `null` may mean something.
fn is_free_form<T>() -> bool {
    [TypeId::of::<Value>(), TypeId::of::<Map<String, Value>>()].contains(&typeid::of::<T>())
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
            self.number().$method(visitor)
        }
    )*};
}

macro_rules! unchanged {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
            self.0.$method(visitor)
        }
    )*};
}

impl Deserializer<'static> for Lenient {
    type Error = Error;

    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_f32 deserialize_f64);
    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    unchanged!(deserialize_char deserialize_str deserialize_string deserialize_identifier deserialize_ignored_any);
    unchanged!(deserialize_bytes deserialize_byte_buf deserialize_unit);

    fn deserialize_any<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            value if is_free_form::<V::Value>() => value.deserialize_any(visitor),
            Value::Object(fields) => visitor.visit_map(present_fields(fields)),
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Number(_) => self.number().deserialize_any(visitor),
            value => value.deserialize_any(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.as_str().and_then(parse_bool).map_or(self.0, Value::Bool).deserialize_bool(visitor)
    }

    fn deserialize_option<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.unquoted(Value::is_array).0 {
            Value::Array(items) => items,
            single => vec![single],
        };
        SeqDeserializer::new(items.into_iter().map(Lenient)).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'static>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.unquoted(Value::is_object).0 {
            Value::Object(fields) if !is_free_form::<V::Value>() => visitor.visit_map(present_fields(fields)),
            value => value.deserialize_map(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'static>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.unquoted(Value::is_object).0 {
            Value::Object(fields) => visitor.visit_map(present_fields(fields)),
            _ => Err(serde::de::Error::custom("expected a JSON object")),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'static>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'static>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_tuple_struct<V: Visitor<'static>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'static>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }
}

impl IntoDeserializer<'static, Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
