//! For the fleet page alone, so these routes are not in the OpenAPI document.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::Caller;
use super::table::NoBody;
use crate::fleet::team::new_sign_in;
use crate::refusal::Refusal;

const MAX_SIGN_INS: usize = 32;

#[derive(Deserialize, JsonSchema)]
pub struct SignOut {
    sign_ins: Vec<u64>,
}

/// Gives the `sign_in` to list sandboxes with.
pub async fn sign_in(_: Caller, _: NoBody) -> Result<Value, Refusal> {
    Ok(json!({"sign_in": new_sign_in()}))
}

/// Ends all that was opened from those lists.
pub async fn sign_out(caller: Caller, SignOut { sign_ins }: SignOut) -> Result<Value, Refusal> {
    if sign_ins.len() > MAX_SIGN_INS {
        return Err(Refusal::bad_request(format!("sign_ins is over the limit of {MAX_SIGN_INS}")));
    }
    caller.team.sign_out(&sign_ins).await?;
    Ok(json!({"ok": true}))
}
