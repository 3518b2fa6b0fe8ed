//! The origins whose local storage a saved state holds.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::address;

/// The address of the hidden page through which an origin's storage is reached.
pub const SCRATCH_PAGE: &str = "about:blank#sandyard-storage";
const KEPT_ORIGINS: usize = 200;

/// The origins visited last. Chromium has no way to list those that have stored something.
#[derive(Default)]
pub struct Origins(Mutex<VecDeque<String>>);

impl Origins {
    /// Whether it was a web address.
    pub fn visit(&self, url: &str) -> bool {
        let Some(origin) = address::origin(url) else { return false };
        let mut origins = self.0.lock();
        origins.retain(|other| *other != origin);
        origins.push_front(origin);
        origins.truncate(KEPT_ORIGINS);
        true
    }

    pub fn list(&self) -> VecDeque<String> {
        self.0.lock().clone()
    }
}
