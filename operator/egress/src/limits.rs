//! Counts connections for each holder and in all.

use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;

pub struct Limit<K> {
    each: usize,
    all: usize,
    counts: Mutex<(HashMap<K, usize>, usize)>,
}

pub enum Exceeded {
    Each(usize),
    All(usize),
}

/// Counts until it is dropped.
pub struct Permit<'a, K: Hash + Eq> {
    limit: &'a Limit<K>,
    holder: K,
}

impl<K: Hash + Eq + Clone> Limit<K> {
    pub fn new(each: usize, all: usize) -> Self {
        Self { each, all, counts: Mutex::default() }
    }

    pub fn acquire(&self, holder: K) -> Result<Permit<'_, K>, Exceeded> {
        let (counts, total) = &mut *self.counts.lock();
        if counts.get(&holder).copied().unwrap_or(0) >= self.each {
            return Err(Exceeded::Each(self.each));
        }
        if *total >= self.all {
            return Err(Exceeded::All(self.all));
        }
        *counts.entry(holder.clone()).or_default() += 1;
        *total += 1;
        Ok(Permit { limit: self, holder })
    }
}

impl<K: Hash + Eq> Drop for Permit<'_, K> {
    fn drop(&mut self) {
        let (counts, total) = &mut *self.limit.counts.lock();
        *total -= 1;
        match counts.get_mut(&self.holder) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.holder)),
        }
    }
}
