//! This rank's share of its NIC's queue pairs, and the peers that have none.

use std::io;

use rustc_hash::FxHashSet;

/// MPI makes its own on the same NIC, so the host's ranks leave it one part in so many.
const LEFT_TO_MPI: usize = 2;

pub struct Budget {
    /// `None` where no other route may be taken.
    limit: Option<usize>,
    pub held: usize,
    refused: FxHashSet<usize>,
    /// Why this rank first refused a peer.
    reason: Option<String>,
}

impl Budget {
    pub fn new(max_qp: usize, ranks_on_host: usize, may_fall_back: bool) -> Self {
        let limit = may_fall_back.then(|| (max_qp - max_qp / LEFT_TO_MPI) / ranks_on_host);
        Self { limit, held: 0, refused: FxHashSet::default(), reason: None }
    }

    pub fn is_unlimited(&self) -> bool {
        self.limit.is_none()
    }

    pub fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.held < limit)
    }

    pub fn is_refused(&self, peer: usize) -> bool {
        self.refused.contains(&peer)
    }

    /// `failure` is the NIC's, if the budget had room.
    pub fn refuse(&mut self, peer: usize, failure: Option<io::Error>) {
        self.refused.insert(peer);
        self.reason.get_or_insert_with(|| match failure {
            Some(cause) => format!("the NIC refused this rank more than {} queue pairs: {cause}", self.held),
            None => format!("this rank's share of the NIC's queue pairs (max_qp) is {}", self.held),
        });
    }

    /// The peer has refused this rank.
    pub fn note_refusal(&mut self, peer: usize) {
        self.refused.insert(peer);
    }

    pub fn warning(&self) -> Option<String> {
        let (reason, peers) = (self.reason.as_ref()?, self.refused.len());
        Some(format!(
            "warning: {peers} peer(s) got no RDMA connection, because {reason}. Those on other hosts were reached \
             through MPI, and the atomics of all waited for their target's CPU. Run fewer ranks on each host, or talk to fewer."
        ))
    }
}
