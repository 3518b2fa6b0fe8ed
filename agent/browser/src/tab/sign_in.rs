//! HTTP authentication. Chromium's own prompt is not part of the page's picture, so the viewer shows another.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Tab;
use crate::cdp::text;
use crate::{address, shortened};

/// A request for a user name and a password.
#[derive(Clone, Debug, Serialize)]
pub struct Challenge {
    origin: String,
    realm: String,
}

#[derive(Deserialize)]
pub struct Credentials {
    /// They are sent to no other.
    origin: String,
    username: String,
    password: String,
}

impl Challenge {
    pub(super) fn in_response(response: &Value) -> Option<Self> {
        let mut headers = response["headers"].as_object().filter(|_| response["status"] == 401)?.iter();
        let header = text(headers.find(|(name, _)| name.eq_ignore_ascii_case("www-authenticate"))?.1);
        let realm = header.split_once("realm=\"").and_then(|(_, rest)| rest.split('"').next());
        Some(Self { origin: address::origin(text(&response["url"]))?, realm: shortened(realm.unwrap_or_default()) })
    }
}

impl Tab {
    /// Keeps credentials for the next time that their origin asks. With none, the request is forgotten.
    pub fn answer_challenge(&self, credentials: Option<Credentials>) {
        *self.credentials.lock() = credentials;
        self.state.send_modify(|state| state.challenge = None);
    }

    /// Without credentials, Chromium goes on to show its own prompt on the desktop.
    pub(super) fn on_challenge(&self, event: &Value) {
        let asked = &event["authChallenge"];
        let origin = address::origin(text(&asked["origin"])).unwrap_or_default();
        let credentials = self.credentials.lock().take_if(|credentials| credentials.origin == origin);
        let answer = match credentials {
            Some(Credentials { username, password, .. }) => {
                json!({"response": "ProvideCredentials", "username": username, "password": password})
            }
            None => {
                let challenge = Challenge { origin, realm: shortened(text(&asked["realm"])) };
                self.state.send_modify(|state| state.challenge = Some(challenge));
                json!({"response": "Default"})
            }
        };
        self.channel.send_and_forget(
            "Fetch.continueWithAuth",
            json!({"requestId": event["requestId"], "authChallengeResponse": answer}),
        );
    }
}
