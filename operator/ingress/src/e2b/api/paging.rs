//! Lists in pages. A token holds the place of the last entry, so entries that come or go move no others.

use axum::response::{IntoResponse, Response};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::e2b::error::{Error, Result};

const MAX_LIMIT: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    limit: Option<usize>,
    next_token: Option<String>,
    #[serde(default)]
    order: Order,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    #[default]
    Desc,
}

impl Page {
    /// `place` gives an entry's time and id.
    pub fn of<T>(
        self,
        entries: impl IntoIterator<Item = T>,
        place: impl Fn(&T) -> (Timestamp, String),
        show: impl Fn(&T) -> Value,
    ) -> Result<Response> {
        let limit = self.limit.unwrap_or(MAX_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Error::invalid(format!("limit must be from 1 to {MAX_LIMIT}")));
        }
        let read = |token: &str| serde_json::from_slice::<(Timestamp, String)>(&hex::decode(token).ok()?).ok();
        let last = self.next_token.map(|token| read(&token).ok_or_else(|| Error::invalid("invalid nextToken")));
        let last = last.transpose()?;
        let compare = |one: &(Timestamp, String), other: &(Timestamp, String)| match self.order {
            Order::Asc => one.cmp(other),
            Order::Desc => other.cmp(one),
        };
        let mut entries: Vec<_> = entries.into_iter().map(|entry| (place(&entry), entry)).collect();
        entries.retain(|(place, _)| last.as_ref().is_none_or(|last| compare(place, last).is_gt()));
        entries.sort_by(|one, other| compare(&one.0, &other.0));
        let token = |place| [("x-next-token", hex::encode(serde_json::to_vec(place).expect("it is plain data")))];
        let token = (entries.len() > limit).then(|| token(&entries[limit - 1].0));
        let shown: Vec<_> = entries.iter().take(limit).map(|(_, entry)| show(entry)).collect();
        Ok((token, axum::Json(shown)).into_response())
    }
}

/// The values of a parameter that may be repeated, or hold a list with commas.
pub fn values(query: Option<&str>, name: &str) -> Vec<String> {
    let pairs = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).filter(|pair| pair.0 == name);
    let values = pairs.flat_map(|pair| pair.1.split(',').map(str::to_owned).collect::<Vec<_>>());
    values.filter(|value| !value.is_empty()).collect()
}
