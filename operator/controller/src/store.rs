//! The controller's side of the store: the grants that it signs, and the one call that it makes itself.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use http::{Method, header};
use kube::ResourceExt;
use sandyard_crds::{Files, FilesImage, Sandbox};
use sandyard_protocol::files::ImageLabel;
use sandyard_protocol::store::{Code, Epoch, Grant, PORT, Refusal, SNAPSHOT_PATH, Save};

use crate::connection::Connection;
use crate::install::Keys;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub fn label(image: &FilesImage) -> ImageLabel<'_> {
    ImageLabel { image: &image.image, digest: &image.image_id, root: image.root }
}

pub fn from_label(text: &str) -> FilesImage {
    let ImageLabel { image, digest, root } = ImageLabel::parse(text);
    FilesImage { image: image.to_owned(), image_id: digest.to_owned(), root }
}

/// For the pod that the sandbox's status names.
pub fn grant(sandbox: &Sandbox, files: &Files) -> Grant {
    Grant {
        namespace: sandbox.namespace().unwrap_or_default(),
        team: files.team.clone(),
        sandbox: sandbox.name_any(),
        id: files.id.clone(),
        epoch: Epoch {
            created: sandbox.creation_timestamp().map_or(0, |time| time.0.as_second()),
            start: sandbox.status.as_ref().and_then(|status| status.starts).unwrap_or(0),
        },
        from: files.snapshot_id.clone(),
        must_exist: files.stored,
        image: label(&files.image).to_string(),
        ..Grant::default()
    }
}

/// Makes the snapshot that `grant` names, unless it exists. `None` is a snapshot of an unchanged image.
pub async fn snapshot(address: IpAddr, grant: &Grant, keys: &Keys) -> Result<Option<Save>, Refusal> {
    let bearer = format!("Bearer {}", grant.sign(&keys.root));
    let exchange = async {
        let mut store = Connection::to_store((address, PORT).into(), &keys.store_key).await?;
        let answer = store.send(Method::PUT, SNAPSHOT_PATH, Some((header::AUTHORIZATION, &bearer)), Vec::new()).await?;
        let body = answer.body();
        let parsed = if answer.status().is_success() {
            serde_json::from_slice(body).map(Ok)
        } else {
            serde_json::from_slice(body).map(Err)
        };
        parsed.with_context(|| format!("it answered {}", answer.status()))
    };
    let outcome = tokio::time::timeout(CALL_TIMEOUT, exchange).await.context("no answer in time").flatten();
    outcome.unwrap_or_else(|error| {
        Err(Refusal {
            code: Code::Unavailable,
            message: format!("cannot reach the store: {}", sandyard_protocol::explain(&*error)),
            missing: Vec::new(),
        })
    })
}
