//! Getting a document from a URI.

use axum::http::header;
use percent_encoding::percent_decode_str;
use sandyard_core::outbound;

use super::{ConvertError, Document, MAX_DOCUMENT_BYTES, TIMEOUT};
use crate::content;
use crate::error::{Error, Operation};
use crate::service::Files;

pub async fn load(files: &Files, uri: &str) -> Result<Document, ConvertError> {
    let (scheme, rest) = uri.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", uri));
    match scheme.to_lowercase().as_str() {
        "http" | "https" => fetch(uri).await,
        "data" => inline(rest),
        "file" => read(files, &file_path(rest)?).await,
        "" => read(files, uri).await,
        _ => Err(ConvertError::BadArgument(format!("the scheme {scheme:?} is not one of http, https, file and data"))),
    }
}

/// People join `file://` and a path without escaping it, so a `#`, `?` or `%` in a file's name is taken as it is.
fn file_path(rest: &str) -> Result<String, ConvertError> {
    let path = rest.strip_prefix("//localhost").or_else(|| rest.strip_prefix("//")).unwrap_or(rest);
    if !path.starts_with('/') {
        return Err(ConvertError::BadArgument(
            "a file URI needs an absolute path, as in file:///home/gem/a.pdf".into(),
        ));
    }
    let is_literal = std::path::Path::new(path).exists();
    Ok(if is_literal { path.into() } else { percent_decode_str(path).decode_utf8_lossy().into() })
}

pub async fn read(files: &Files, path: &str) -> Result<Document, ConvertError> {
    let read =
        files.run(Operation::CONVERT, path, |access, path| content::read_bytes(access, path, MAX_DOCUMENT_BYTES));
    match read.await {
        Ok(bytes) => Ok(Document { bytes, media_type: String::new(), name: path.to_owned() }),
        Err(failure) if matches!(failure.error, Error::TextTooLarge(_)) => {
            Err(ConvertError::TooLarge(MAX_DOCUMENT_BYTES))
        }
        Err(failure) => Err(failure.into()),
    }
}

fn inline(rest: &str) -> Result<Document, ConvertError> {
    let (label, data) = rest.split_once(',').ok_or(ConvertError::BadArgument("a data URI needs a comma".into()))?;
    let (media_type, mut bytes) = (label.to_lowercase(), percent_decode_str(data).collect());
    if media_type.ends_with(";base64") {
        bytes = content::decode_base64(bytes).map_err(|error| ConvertError::BadArgument(error.to_string()))?;
    }
    Ok(Document { bytes, media_type, name: String::new() })
}

async fn fetch(uri: &str) -> Result<Document, ConvertError> {
    let url =
        url::Url::parse(uri).map_err(|error| ConvertError::BadArgument(format!("the URI cannot be read: {error}")))?;
    let fetched = async {
        let mut response = outbound::client()?.get(url).timeout(TIMEOUT).send().await?.error_for_status()?;
        let media_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let (media_type, name) = (media_type.unwrap_or_default().to_lowercase(), response.url().path().to_owned());
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if bytes.len() + chunk.len() > MAX_DOCUMENT_BYTES {
                return Ok(Err(ConvertError::TooLarge(MAX_DOCUMENT_BYTES)));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Ok(Document { bytes, media_type, name }))
    };
    fetched.await.map_err(|error| ConvertError::Fetch(outbound::explain(&*error)))?
}
