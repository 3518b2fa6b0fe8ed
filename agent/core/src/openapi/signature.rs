//! What the arguments and the result of a handler say about its operation.

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{self, WebSocketUpgrade};
use schemars::JsonSchema;

use super::Operation;
use crate::{Caller, Json, Path, Query, Reply, Upgrade};

/// An argument of a handler. For an extractor of your own, `impl Input for Mine {}` is enough.
pub trait Input {
    fn describe(_: &mut Operation<'_>) {}
}

/// The result of a handler. For any other type, return a `Response` and describe it on the route.
pub trait Output {
    fn describe(_: &mut Operation<'_>) {}
}

impl<T: JsonSchema> Input for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.json_body::<T>();
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

impl Input for Upgrade {
    fn describe(operation: &mut Operation<'_>) {
        operation.websocket();
    }
}

impl Input for Result<WebSocketUpgrade, WebSocketUpgradeRejection> {
    fn describe(operation: &mut Operation<'_>) {
        operation.websocket();
    }
}

impl<T: Input> Input for Result<T, crate::ApiError> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T> Input for Path<T> {}
impl<T> Input for extract::State<T> {}
impl<T> Input for axum::Extension<T> {}
impl Input for Caller {}
impl Input for extract::Request {}
impl Input for extract::RawQuery {}
impl Input for extract::Multipart {}
impl Input for Result<extract::Multipart, extract::multipart::MultipartRejection> {}
impl Input for axum::body::Body {}
impl Input for http::HeaderMap {}
impl Input for http::Method {}
impl Input for http::Uri {}

impl<T: JsonSchema> Output for Reply<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.json_answer::<Self>();
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.json_answer::<T>();
    }
}

impl<T: Output, E> Output for Result<T, E> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl Output for axum::response::Response {}
impl Output for axum::response::Redirect {}
impl Output for http::StatusCode {}
impl Output for String {}
impl Output for &'static str {}

/// An async function whose arguments are [`Input`]s and whose result is an [`Output`].
#[diagnostic::on_unimplemented(
    message = "this handler's signature cannot be described in OpenAPI",
    note = "take `Json`, `Query` and `Path` from sandyard_core, derive JsonSchema, and return `ApiResult<T>`, `Json<T>` or `Response`"
)]
pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<H, F, $($argument: Input),*> Signature<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> F,
            F: Future<Output: Output>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                <F::Output as Output>::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);
signature!(A B C D E);
signature!(A B C D E G);
signature!(A B C D E G I);
