//! What an experiment knows about a row. Rank 0 adds the rest.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use spmd_record::MEASURED;

use crate::{Mismatch, Timing, Verdict};

/// One result, made on any rank and handed to [`Bench::record`](crate::Bench::record).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    /// Who measured, and its transport to the peer. Both are set when it is recorded.
    pub(crate) rank: usize,
    pub(crate) transport: Option<String>,
    pub(crate) operation: String,
    pub(crate) bytes: usize,
    pub(crate) timing: Timing,
    pub(crate) parties: Parties,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) own: BTreeMap<String, String>,
    pub(crate) line: Option<String>,
    pub(crate) is_irregular: bool,
}

/// Who took part, beside the rank that measured.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Parties {
    Nobody,
    Peer(usize),
    Everybody,
}

impl Measurement {
    /// A measurement of `operation`, with a payload of `bytes` each time.
    pub fn new(operation: impl Display, bytes: usize, timing: Timing) -> Self {
        Self {
            rank: 0,
            transport: None,
            operation: operation.to_string(),
            bytes,
            timing,
            parties: Parties::Nobody,
            verdict: None,
            own: BTreeMap::new(),
            line: None,
            is_irregular: false,
        }
    }

    /// The operation ran between this rank and `peer`.
    pub fn peer(mut self, peer: usize) -> Self {
        self.parties = Parties::Peer(peer);
        self
    }

    /// The operation ran among all ranks.
    pub fn collective(mut self) -> Self {
        self.parties = Parties::Everybody;
        self
    }

    /// The outcome of the check. A mismatch on a rank that took part fails the run.
    pub fn verified(mut self, verdict: &Verdict) -> Self {
        self.verdict = (self.bytes > 0).then(|| verdict.clone());
        self
    }

    /// The value of one of the program's own settings. A column that gets none stays empty.
    pub fn with(mut self, column: &str, value: impl Display) -> Self {
        self.own.insert(column.into(), value.to_string());
        self
    }

    /// Like [`with`](Self::with), if there is a value.
    pub fn with_some(mut self, column: &str, value: Option<impl Display>) -> Self {
        self.own.extend(value.map(|value| (column.into(), value.to_string())));
        self
    }

    /// A result beside the time, for a column that [`Program::measuring`](crate::Program::measuring)
    /// has named. Unlike a setting, it does not keep rows apart in a report or a comparison.
    pub fn measured(self, name: &str, value: f64) -> Self {
        self.with_some(&format!("{MEASURED}{name}"), Some(value).filter(|value| value.is_finite()))
    }

    /// Its slow samples are what it measures, so they are no sign of a disturbance.
    pub fn irregular(mut self) -> Self {
        self.is_irregular = true;
        self
    }

    /// What rank 0 prints on stdout for it.
    pub fn line(mut self, line: String) -> Self {
        self.line = Some(line);
        self
    }

    /// The first mismatch among those who took part, with the rank that found it.
    pub(crate) fn mismatch(&self) -> Option<(usize, Mismatch)> {
        let took_part = |rank| match self.parties {
            Parties::Nobody => rank == self.rank,
            Parties::Peer(peer) => rank == self.rank || rank == peer,
            Parties::Everybody => true,
        };
        let mismatches = &self.verdict.as_ref()?.mismatches;
        mismatches.iter().copied().find(|&(by, _)| took_part(by))
    }
}
