//! The route and the tool that convert to Markdown.

use axum::extract::State;
use axum::http::StatusCode;
use sandyard_core::{Api, ApiError, ApiResult, ErrorCode, Group, Json, Reply, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::markdown::{self, ConvertError};
use crate::service::Files;

pub fn register(api: &mut Api<'_, Files>) {
    api.post("/v1/util/convert_to_markdown", convert).summary("Convert a page or a document to Markdown");
    let description = "Convert a web page, or a PDF, Word, Excel, PowerPoint, EPUB or CSV file, to Markdown text.";
    api.tool("sandbox_convert_to_markdown", Group::Files, description, tool).read_only();
}

#[derive(Deserialize, JsonSchema)]
struct ConvertRequest {
    /// An `http:`, `https:`, `file:` or `data:` URI, or a path in the sandbox.
    uri: String,
    /// Of HTML, CSV or text, such as `windows-1251`. By default the declared one, or else a guess.
    encoding: Option<String>,
}

impl From<ConvertError> for ApiError {
    fn from(error: ConvertError) -> Self {
        match error {
            ConvertError::File(failure) => Self::from(failure),
            ConvertError::NoConverter => Self::unsupported(error, "pip install 'markitdown[pdf,docx,pptx,xlsx]'"),
            ConvertError::TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            ConvertError::Io(_) => Self::internal(error),
            ConvertError::Fetch(_) => Self::bad_request(error).code(ErrorCode::NavigationFailed),
            ConvertError::BadArgument(_) | ConvertError::Unreadable(_) => Self::bad_request(error),
        }
    }
}

async fn convert(State(files): State<Files>, Json(request): Json<ConvertRequest>) -> ApiResult<String> {
    let converted = markdown::convert(&files, &request.uri, request.encoding.as_deref()).await?;
    Ok(converted.hint.into_iter().fold(Reply::ok(converted.markdown), Reply::hint))
}

async fn tool(files: Files, request: ConvertRequest) -> ToolResult {
    let converted =
        markdown::convert(&files, &request.uri, request.encoding.as_deref()).await.map_err(ApiError::from)?;
    // An empty text part tells a model nothing, and some providers refuse it.
    let parts = Some(converted.markdown).filter(|markdown| !markdown.is_empty() || converted.hint.is_none());
    Ok(parts.into_iter().chain(converted.hint).fold(ToolOutput::default(), ToolOutput::and_text))
}
