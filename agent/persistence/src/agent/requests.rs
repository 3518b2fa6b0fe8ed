//! The controller's requests to save. It repeats one until the save is done, and a repeat joins that save.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use parking_lot::Mutex;
use sandyard_core::{ApiError, Json};
use sandyard_protocol::control::{MAX_WAIT, SaveReport, SaveRequest};
use tokio::sync::watch;

use super::saving::Reason;
use super::worker::{Worker, shorten};

/// Past this many, the oldest that has finished is forgotten.
const MAX_REQUESTS: usize = 64;

pub struct Requests {
    worker: Arc<Worker>,
    known: Mutex<VecDeque<(String, watch::Receiver<SaveReport>)>>,
}

impl Requests {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self { worker, known: Mutex::default() }
    }

    pub async fn answer(self: Arc<Self>, body: Bytes) -> Result<Response, ApiError> {
        let request: SaveRequest = serde_json::from_slice(&body).map_err(ApiError::bad_request)?;
        let Some(mut progress) = self.join_or_start(&request) else {
            return Ok(Json(SaveReport::Saving).into_response());
        };
        let _ = tokio::time::timeout(MAX_WAIT, progress.wait_for(|report| *report != SaveReport::Saving)).await;
        let report = progress.borrow().clone();
        if matches!(report, SaveReport::Failed { .. }) {
            self.known.lock().retain(|(_, other)| !other.same_channel(&progress));
        }
        Ok(Json(report).into_response())
    }

    /// `None` if too many are in progress. The request then starts at one of its repeats.
    fn join_or_start(&self, request: &SaveRequest) -> Option<watch::Receiver<SaveReport>> {
        let mut known = self.known.lock();
        if let Some((_, progress)) = known.iter().find(|(id, _)| *id == request.id) {
            return Some(progress.clone());
        }
        if known.len() == MAX_REQUESTS {
            let finished = known.iter().position(|(_, progress)| *progress.borrow() != SaveReport::Saving)?;
            known.remove(finished);
        }
        let ((sender, progress), worker) = (watch::channel(SaveReport::Saving), self.worker.clone());
        let saving = worker.save(request.snapshot_token.clone().map_or(Reason::Final, Reason::Snapshot));
        tokio::spawn(async move {
            sender.send_replace(match saving.await {
                Ok(_) => SaveReport::Saved { saved_at_ms: worker.report().saved_at_ms },
                Err(error) => SaveReport::Failed { message: shorten(&error.to_string()) },
            });
        });
        known.push_back((request.id.clone(), progress.clone()));
        Some(progress)
    }
}
