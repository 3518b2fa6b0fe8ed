//! What can go wrong in a call, and how much of that a sandbox is told.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use object_store::path::Path;
use sandyard_protocol::store::{Code, Refusal};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Backend(#[from] object_store::Error),
    #[error("{path} is damaged: {cause}")]
    Damaged { path: Path, cause: String },
}

pub fn refuse(code: Code, message: impl Into<String>) -> Error {
    Error::Refused(Refusal { code, message: message.into(), missing: Vec::new() })
}

impl Error {
    /// The names of buckets and paths stay in the store's log.
    pub fn into_refusal(self) -> Refusal {
        let (code, message) = match self {
            Self::Refused(refusal) => return refusal,
            Self::Backend(error) if is_out_of_space(&error) => (Code::Full, "the store's volume is full"),
            Self::Backend(_) => (Code::Unavailable, "the store cannot use its volume or bucket; its log says why"),
            Self::Damaged { .. } => (Code::Damaged, "part of the saved files is damaged in the store"),
        };
        Refusal { code, message: message.into(), missing: Vec::new() }
    }
}

fn is_out_of_space(error: &object_store::Error) -> bool {
    std::iter::successors(error.source(), |&cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
