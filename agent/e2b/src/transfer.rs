//! `/files`: downloads and uploads. An upload that is cut off leaves the file as it was.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use axum::Json;
use axum::extract::{FromRequest, Multipart, Request, State};
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::Stream;
use sandyard_core::{Context, Registry};
use sandyard_files::{Files, InPlace};
use sandyard_protocol::e2b::PREFIX;
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::error::{self, Error, Kind, Result};
use crate::filesystem::METADATA_PREFIX;

const METADATA_HEADER_PREFIX: &str = "x-metadata-";
/// The kernel's limit on an attribute's name.
const MAX_METADATA_KEY_BYTES: usize = 255 - METADATA_PREFIX.len();
/// What ext4 has room for.
const MAX_METADATA_BYTES: usize = 4096;

#[derive(Clone)]
struct Transfers {
    context: Context,
    files: Files,
}

pub fn register(registry: &mut Registry, files: Files) {
    let transfers = Transfers { context: registry.context().clone(), files };
    let (api, path) = (&mut registry.api(transfers), format!("{PREFIX}/files"));
    api.get(&path, |State(transfers): State<Transfers>, uri: Uri, headers: HeaderMap| async move {
        transfers.download(&uri, &headers).await.unwrap_or_else(Error::into_rest)
    })
    .unlisted();
    api.post(&path, |State(transfers): State<Transfers>, request: Request| async move {
        transfers.upload(request).await.map_or_else(Error::into_rest, |written| Json(written).into_response())
    })
    .unlisted();
}

#[derive(Deserialize)]
struct Query {
    path: Option<String>,
    username: Option<String>,
}

#[derive(Serialize)]
struct Written {
    path: String,
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

impl Transfers {
    /// The caller's account, and the path if there is one.
    fn read_query(&self, uri: &Uri) -> Result<(Account, Option<String>)> {
        let query = serde_urlencoded::from_str::<Query>(uri.query().unwrap_or_default());
        let Query { path, username } =
            query.map_err(|error| Kind::InvalidArgument.with(format!("bad query: {error}")))?;
        Ok((Account::find(&self.context, username.as_deref())?, path.filter(|path| !path.is_empty())))
    }

    async fn download(&self, uri: &Uri, headers: &HeaderMap) -> Result<Response> {
        let (account, path) = self.read_query(uri)?;
        let source = account.files(&self.files).download(&account.resolve(&path.unwrap_or_default())).await?;
        Ok(sandyard_files::serve_download(source, headers, false, error::rest))
    }

    async fn upload(&self, request: Request) -> Result<Vec<Written>> {
        let ((account, path), headers) = (self.read_query(request.uri())?, request.headers());
        let is_gzipped = match header_text(headers, header::CONTENT_ENCODING).as_str() {
            "" | "identity" => false,
            "gzip" => true,
            other => return Err(Kind::InvalidArgument.with(format!("unsupported Content-Encoding: {other}"))),
        };
        let upload = Upload { files: account.files(&self.files), metadata: metadata(headers)?, is_gzipped };
        let media_type = header_text(headers, header::CONTENT_TYPE);
        if media_type.starts_with("application/octet-stream") {
            let path = path.ok_or_else(|| Kind::InvalidArgument.with("a raw upload needs the query parameter path"))?;
            return Ok(vec![upload.write(&account.resolve(&path), request.into_body().into_data_stream()).await?]);
        }
        if !media_type.starts_with("multipart/form-data") || is_gzipped {
            let accepted = "an upload is application/octet-stream, or else multipart/form-data with no compression";
            return Err(Kind::InvalidArgument.with(accepted));
        }

        let form = Multipart::from_request(request, &()).await;
        let mut form = form.map_err(|error| Kind::InvalidArgument.with(error.body_text()))?;
        let (mut written, mut seen) = (Vec::new(), HashSet::new());
        while let Some(part) = form.next_field().await.map_err(upload_error)? {
            if part.name() != Some("file") {
                continue;
            }
            let named = path.as_deref().or(part.file_name()).filter(|path| !path.is_empty());
            let target = account.resolve(named.ok_or_else(|| Kind::InvalidArgument.with("a file has no path"))?);
            if !seen.insert(target.clone()) {
                let repeated = format!("you cannot upload multiple files to the same path '{target}' in one request");
                return Err(Kind::InvalidArgument.with(repeated));
            }
            written.push(upload.write(&target, part).await?);
        }
        Ok(written)
    }
}

struct Upload {
    files: Files,
    metadata: BTreeMap<String, String>,
    is_gzipped: bool,
}

impl Upload {
    async fn write<E: Display>(&self, path: &str, chunks: impl Stream<Item = Result<Bytes, E>>) -> Result<Written> {
        let attributes = self.metadata.iter().map(|(key, value)| (format!("{METADATA_PREFIX}{key}"), value.clone()));
        let (is_gzipped, attributes) = (self.is_gzipped, attributes.collect());
        let options = InPlace { is_gzipped, attribute_prefix: METADATA_PREFIX, attributes };
        let path = self.files.upload_in_place(path, options, chunks).await.map_err(upload_error)??;
        Ok(Written {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.to_string_lossy().into_owned(),
            kind: "file",
            metadata: self.metadata.clone(),
        })
    }
}

fn upload_error(error: impl Display) -> Error {
    Kind::InvalidArgument.with(format!("the upload was cut off or malformed: {error}"))
}

fn header_text(headers: &HeaderMap, name: header::HeaderName) -> String {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase()).unwrap_or_default()
}

fn metadata(headers: &HeaderMap) -> Result<BTreeMap<String, String>> {
    let (mut metadata, mut size) = (BTreeMap::new(), 0);
    for (name, value) in headers {
        let Some(key) = name.as_str().strip_prefix(METADATA_HEADER_PREFIX) else { continue };
        size += METADATA_PREFIX.len() + key.len() + value.len();
        let problem = match value.to_str() {
            _ if key.is_empty() || key.len() > MAX_METADATA_KEY_BYTES => {
                format!("a key must have from 1 to {MAX_METADATA_KEY_BYTES} bytes")
            }
            _ if size > MAX_METADATA_BYTES => format!("it is over the limit of {MAX_METADATA_BYTES} bytes in all"),
            Err(_) => format!("the value of '{key}' is not printable ASCII"),
            Ok(value) => {
                metadata.insert(key.to_owned(), value.to_owned());
                continue;
            }
        };
        return Err(Kind::InvalidArgument.with(format!("invalid metadata: {problem}")));
    }
    Ok(metadata)
}
