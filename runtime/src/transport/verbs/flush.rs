//! An acknowledged write may still be on its way to the target's memory. A read on the same
//! connection pushes it there.

use super::Verbs;

/// The reads of one connection, counted from its start.
#[derive(Default)]
pub struct Flushes {
    /// One that is wanted and not yet posted gets the next room, ahead of later puts.
    pub wanted: u64,
    pub posted: u64,
    pub finished: u64,
}

impl Verbs {
    /// Tells whether any is under way.
    #[inline(never)]
    pub(super) fn want_flushes(&mut self, except: Option<usize>) -> bool {
        for &peer in self.to_flush.iter().filter(|&&peer| Some(peer) != except) {
            let connection = self.connections[peer].as_mut().expect("it has carried a put");
            connection.flushes.wanted = connection.flushes.posted + u64::from(connection.unflushed.is_some());
        }
        self.post_flushes().is_some()
    }

    /// Returns a peer whose flush has not finished.
    pub(super) fn post_flushes(&mut self) -> Option<usize> {
        let (mut peers, mut awaited) = (std::mem::take(&mut self.to_flush), None);
        peers.retain(|&peer| {
            self.post_wanted_flush(peer);
            let connection = self.connection(peer);
            let is_flushing = connection.flushes.finished < connection.flushes.wanted;
            awaited = awaited.or(is_flushing.then_some(peer));
            connection.listed_for_flush = is_flushing || connection.unflushed.is_some();
            connection.listed_for_flush
        });
        self.to_flush = peers;
        awaited
    }

    #[inline]
    pub(super) fn post_wanted_flush(&mut self, peer: usize) {
        let flushes = &self.connection(peer).flushes;
        if flushes.posted < flushes.wanted {
            self.post_flush(peer);
        }
    }
}
