//! The commands that a terminal has finished.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Run;
use super::run::OUTPUT_CHARACTERS;
use super::transcript::TRUNCATED;
use crate::text::Excerpt;

const MAX_RECORDS: usize = 100;
/// Every answer carries the whole console, so it is kept small. The newest record always stays.
const MAX_CONSOLE_BYTES: usize = 256 << 10;

pub struct Record {
    pub command: String,
    pub output: String,
}

impl Record {
    pub fn of(run: &Run) -> Self {
        let mut output = run.output();
        if output.len() > MAX_CONSOLE_BYTES {
            let mut excerpt = Excerpt::new(Some(OUTPUT_CHARACTERS), TRUNCATED);
            excerpt.push(output.as_bytes());
            output = excerpt.text(b"");
        }
        Self { command: run.label.clone(), output }
    }

    fn size(&self) -> usize {
        self.command.len() + self.output.len()
    }
}

#[derive(Default)]
pub struct Console {
    records: VecDeque<Arc<Record>>,
    size: usize,
}

impl Console {
    pub fn add(&mut self, record: Record) {
        self.size += record.size();
        while (self.records.len() >= MAX_RECORDS || self.size > MAX_CONSOLE_BYTES)
            && let Some(oldest) = self.records.pop_front()
        {
            self.size -= oldest.size();
        }
        self.records.push_back(Arc::new(record));
    }

    pub fn records(&self) -> Vec<Arc<Record>> {
        self.records.iter().cloned().collect()
    }
}
