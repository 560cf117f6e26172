//! An acknowledged write may still be on its way to the target's memory. A read on the same
//! connection pushes it there.

use super::Verbs;
use crate::transport::Flush;

/// The reads of one connection, counted from its start.
#[derive(Default)]
pub struct Flushes {
    /// One that is wanted and not yet posted gets the next room, ahead of later puts.
    pub wanted: u64,
    pub posted: u64,
    pub finished: u64,
}

impl Verbs {
    #[inline]
    pub(super) fn needs_flush(&self) -> bool {
        !self.to_flush.is_empty()
    }

    pub(super) fn flush(&mut self, except: Option<usize>) -> Option<usize> {
        let mut peers = std::mem::take(&mut self.to_flush);
        peers.retain(|&peer| Some(peer) == except || self.keep_flushing(peer));
        self.to_flush = peers;
        self.to_flush.iter().copied().find(|&peer| Some(peer) != except)
    }

    fn keep_flushing(&mut self, peer: usize) -> bool {
        self.post_flush(peer);
        let connection = self.connection(peer);
        let Flushes { posted, finished, .. } = connection.flushes;
        connection.listed_for_flush = connection.unflushed.is_some() || finished < posted;
        connection.listed_for_flush
    }

    pub(super) fn start_flushes(&mut self) -> Vec<Flush> {
        self.flush(None);
        let flush_of = |&peer: &usize| {
            let connection = self.connections[peer].as_mut().expect("it has carried a put");
            connection.flushes.wanted = connection.flushes.posted + u64::from(connection.unflushed.is_some());
            Flush { peer, number: connection.flushes.wanted }
        };
        self.to_flush.iter().map(flush_of).collect()
    }

    pub(super) fn is_flushed(&mut self, Flush { peer, number }: Flush) -> bool {
        self.post_wanted_flush(peer);
        self.connection(peer).flushes.finished >= number
    }

    #[inline]
    pub(super) fn post_wanted_flush(&mut self, peer: usize) {
        let flushes = &self.connection(peer).flushes;
        if flushes.posted < flushes.wanted {
            self.post_flush(peer);
        }
    }
}
