//! The routes of named secrets. None returns a value.

use axum::extract::{Path, Query};
use axum::response::Response;
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Page;
use super::{Caller, parse};
use crate::e2b::error::{Error, Result};
use crate::e2b::objects::Object;
use crate::e2b::secrets::{self, Description, Metadata, PLACEHOLDER_START};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    #[serde(default)]
    name: String,
    value: String,
    metadata: Option<Metadata>,
    #[serde(default)]
    randomized_placeholder: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wanted {
    include_placeholder: Option<bool>,
}

fn show(secret: &Description, with_placeholder: bool) -> Value {
    let mut shown = json!(secret);
    shown["randomizedPlaceholder"] = false.into();
    if with_placeholder {
        shown["placeholder"] = format!("{PLACEHOLDER_START}{}}}", secret.name).into();
    }
    shown
}

pub async fn create(Extension(caller): Caller, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let Content { name, value, metadata, randomized_placeholder } = parse(&body)?;
    if randomized_placeholder {
        return Err(Error::unsupported("randomizedPlaceholder", "name the secret in network.rules"));
    }
    let made = secrets::create(&caller.team, &name, &value, metadata.unwrap_or_default()).await?;
    Ok((StatusCode::CREATED, Json(show(&made, true))))
}

pub async fn list(Extension(caller): Caller, Query(page): Query<Page>) -> Result<Response> {
    let secrets = Object::<Description>::list(&caller.team).await?;
    page.of(secrets, |secret| (secret.created_at, secret.secret_id.clone()), |secret| show(secret, true))
}

pub async fn describe(Extension(caller): Caller, Path(id): Path<String>, wanted: Query<Wanted>) -> Result<Json<Value>> {
    Ok(Json(show(&secrets::get(&caller.team, &id).await?, wanted.include_placeholder != Some(false))))
}

pub async fn update(Extension(caller): Caller, Path(id): Path<String>, body: Bytes) -> Result<Json<Value>> {
    let Content { value, metadata, .. } = parse(&body)?;
    Ok(Json(show(&secrets::update(&caller.team, &id, &value, metadata).await?, false)))
}

pub async fn delete(Extension(caller): Caller, Path(id): Path<String>) -> Result<StatusCode> {
    secrets::delete(&caller.team, &id).await.map(|()| StatusCode::NO_CONTENT)
}
