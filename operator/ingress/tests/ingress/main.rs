//! The ingress's parsers and rules, with no network. The whole path is tested on the cluster, in `e2e/tests`.

mod addresses;
mod allowance;
mod answers;
mod e2b;
mod fleet;
mod fuzz;
mod index;
mod origins;
mod pools;

use http::{HeaderMap, HeaderName};

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())).collect()
}
