//! The query of a fleet URL. A parameter that means nothing is refused, since a filter that is ignored shows too much.

use sandyard_protocol::credentials::KEY_PARAMETER;

use crate::refusal::Refusal;

const SCOPE: &str = "scope";

pub struct Query(Vec<(String, String)>);

impl Query {
    /// `known` are the parameters of this route, besides those of all routes.
    pub fn read(query: Option<&str>, known: &[&str]) -> Result<Self, Refusal> {
        let pairs: Vec<_> = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
        let known = [known, &[SCOPE, KEY_PARAMETER]].concat();
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(Refusal::bad_request(format!("{name:?} is not a query parameter of this route"))
                .hint(format!("it takes {}", known.join(", ")))),
            None => Ok(Self(pairs)),
        }
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>, Refusal> {
        let number = self.values(name).last().map(str::parse).transpose();
        number.map_err(|_| Refusal::bad_request(format!("{name} is not a whole number")))
    }

    /// Whether a session may reach all of its team's sandboxes.
    pub fn is_for_whole_team(&self) -> Result<bool, Refusal> {
        match self.values(SCOPE).last() {
            None | Some("session") => Ok(false),
            Some("team") => Ok(true),
            Some(other) => Err(Refusal::bad_request(format!("{SCOPE} is session or team, not {other:?}"))),
        }
    }
}
