//! What every REST handler knows of its request: whose it is, which sandbox it means, and which page of a list.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use bytes::Bytes;
use http::request::Parts;
use parking_lot::Mutex;

use super::table::Parameter;
use super::{CURSOR, METADATA, PAGE_SIZE, THREAD_ID, USER_ID};
use crate::fleet::query::Query;
use crate::fleet::session::{self, Session};
use crate::fleet::team::{Team, member};
use crate::origin::Origin;
use crate::record::Record;
use crate::refusal::{Cause, Refusal};

/// What the gateway hands to the router, and gets back.
pub struct RequestContext {
    pub team: Result<Team, Refusal>,
    pub origin: Origin,
    pub body: Bytes,
    /// For the audit log.
    pub sandbox: Mutex<Option<Arc<Record>>>,
}

pub struct Caller {
    pub team: Team,
    pub query: Query,
    /// The id in the path, if the route has one.
    pub id: String,
    visit: Arc<RequestContext>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// On all pages.
    pub total: usize,
    pub next_cursor: Option<String>,
}

impl Caller {
    pub async fn of(mut request: Parts, parameters: &'static [Parameter]) -> Result<Self, Refusal> {
        let visit = request.extensions.remove::<Arc<RequestContext>>().expect("the gateway has added it");
        let team = visit.team.clone()?;
        let known: Vec<&str> = parameters.iter().map(|parameter| parameter.name).collect();
        let query = Query::read(request.uri.query(), &known)?;
        if let Some(filter) = query.values(METADATA.name).find(|filter| !filter.contains('=')) {
            return Err(Refusal::bad_request(format!("metadata is name=value, not {filter:?}")));
        }
        let session = Session::of_request(&request.headers)
            .map_err(|error| Refusal::bad_request(format!("{} {error}", session::HEADER)))?;
        let ids = RawPathParams::from_request_parts(&mut request, &()).await;
        let ids = ids.map_err(|_| Refusal::bad_request("the id in the path is not UTF-8 text"))?;
        let id = ids.iter().next().map(|(_, id)| id.to_owned()).unwrap_or_default();
        Ok(Self { team: team.for_session(session, query.is_for_whole_team()?), query, id, visit })
    }

    pub fn origin(&self) -> &Origin {
        &self.visit.origin
    }

    pub fn body(&self) -> &[u8] {
        &self.visit.body
    }

    /// The one that the path names.
    pub async fn sandbox(&self) -> Result<Arc<Record>, Refusal> {
        let found = self.team.find(&self.id).await?.filter(|sandbox| self.keeps(sandbox));
        let sandbox =
            found.ok_or_else(|| Refusal::new(Cause::NotFound, format!("there is no sandbox {:?}", self.id)))?;
        self.audit(&sandbox);
        Ok(sandbox)
    }

    pub fn audit(&self, sandbox: &Arc<Record>) {
        *self.visit.sandbox.lock() = Some(sandbox.clone());
    }

    /// Whether it passes the query's filters.
    pub fn keeps(&self, sandbox: &Record) -> bool {
        let member = member(sandbox);
        let equals = |name, value: &Option<Box<str>>| {
            self.query.values(name).all(|wanted| wanted == value.as_deref().unwrap_or_default())
        };
        let has_entry = |(name, value): (&str, &str)| member.metadata.get(name).is_some_and(|held| held == value);
        equals(USER_ID.name, &member.user_id)
            && equals(THREAD_ID.name, &member.thread_id)
            && self.query.values(METADATA.name).filter_map(|filter| filter.split_once('=')).all(has_entry)
    }

    /// `items` are in the order of `position`: their second of creation, and their name. A cursor is a position, so
    /// deleting an item between two pages makes none be missed.
    pub fn page<T>(&self, mut items: Vec<T>, position: impl Fn(&T) -> (i64, &str)) -> Result<Page<T>, Refusal> {
        let total = items.len();
        if let Some(cursor) = self.query.values(CURSOR.name).last().filter(|cursor| !cursor.is_empty()) {
            let after = cursor.split_once('.').and_then(|(second, name)| Some((second.parse::<i64>().ok()?, name)));
            let after =
                after.ok_or_else(|| Refusal::bad_request("cursor is not a next_cursor that a list returned"))?;
            items.retain(|item| position(item) > after);
        }
        let size = match self.query.number(PAGE_SIZE.name)? {
            Some(0) => return Err(Refusal::bad_request("page_size must be at least 1")),
            size => size.and_then(|size| usize::try_from(size).ok()).unwrap_or(usize::MAX),
        };
        let next_cursor = (items.len() > size).then(|| {
            let (second, name) = position(&items[size - 1]);
            format!("{second}.{name}")
        });
        items.truncate(size);
        Ok(Page { items, total, next_cursor })
    }
}
