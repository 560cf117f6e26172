//! Moves bytes between ranks: the links, and which of them leads to whom.

mod allocation;
mod link;
mod mpi;
mod port;
mod routes;
mod shm;
#[cfg(test)]
mod tests;
#[cfg(feature = "verbs")]
mod verbs;

use std::collections::BTreeMap;

pub use link::*;
pub use port::{RdmaPort, RdmaSurvey};
pub use routes::survey;

use self::mpi::MpiLink;
use self::routes::Route;
use self::shm::Shm;
use crate::Transport;
use crate::memory::{Block, Source};

/// How many polls may pass before MPI is asked for connection requests, which is slow.
const POLLS_PER_LISTEN: u32 = 1024;

/// Every link of this rank. Fields drop in order: a NIC lets go of the regions before they are freed.
pub struct Links {
    routes: Box<[Route]>,
    #[cfg(feature = "verbs")]
    verbs: Option<Box<verbs::Verbs>>,
    /// There whenever any rank of the job has a route other than shared memory.
    mpi: Option<MpiLink>,
    #[cfg(test)]
    in_memory: Option<tests::InMemory>,
    shm: Shm,
    /// By address, each with its key.
    regions: BTreeMap<u64, (Block, u64)>,
    /// What a watch has found and left for the next poll.
    held: Option<Event>,
    /// The packets sent less those released. Over all ranks, that is the number in flight.
    pub in_flight: i64,
    has_atomics: bool,
    routes_by_mpi: bool,
    polls: u32,
}

/// Runs `$body` on the link of a route. It is compiled for each, so no call goes through a pointer.
macro_rules! on_route {
    ($links:ident, $route:expr, |$link:ident| $body:expr) => {
        match $route {
            Route::Shm => on_route!(@with Some(&mut $links.shm), $link, $body),
            #[cfg(feature = "verbs")]
            Route::Verbs => on_route!(@with $links.verbs.as_deref_mut(), $link, $body),
            Route::Mpi => on_route!(@with $links.mpi.as_mut(), $link, $body),
            #[cfg(test)]
            Route::InMemory => on_route!(@with $links.in_memory.as_mut(), $link, $body),
        }
    };
    (@with $open:expr, $link:ident, $body:expr) => {{
        let Some($link) = $open else { unreachable!("a route has its link") };
        $body
    }};
}

/// Runs `$body` on every link that is open.
macro_rules! on_each {
    ($links:ident, |$link:ident| $body:expr) => {{
        on_each!(@with Some(&mut $links.shm), $link, $body);
        #[cfg(feature = "verbs")]
        on_each!(@with $links.verbs.as_deref_mut(), $link, $body);
        on_each!(@with $links.mpi.as_mut(), $link, $body);
    }};
    (@with $open:expr, $link:ident, $body:expr) => {
        if let Some($link) = $open {
            $body;
        }
    };
}
use on_each;

/// What a watch of a link brought.
#[derive(Clone, Copy, PartialEq)]
pub enum Watched {
    Taken,
    Nothing,
    /// Something that only a poll can deal with.
    Other,
}

/// What is about to tell another rank of this one's puts.
#[derive(Clone, Copy)]
pub enum Messenger {
    Packet(usize),
    Atomic(usize),
    Anything,
}

impl Messenger {
    #[inline]
    pub fn goes_to(self, peer: usize) -> bool {
        matches!(self, Self::Packet(to) | Self::Atomic(to) if to == peer)
    }
}

#[inline(always)]
fn poll_for<L: Link>(link: &mut L, source: usize, looks: usize) -> Option<Event> {
    let mut looked = 0;
    loop {
        let event = link.poll_from(source);
        looked += L::POLL_COST;
        if event.is_some() || looked >= looks {
            return event;
        }
    }
}

/// These do what [`Link`]'s do, on the link that leads to the peer or on all.
impl Links {
    pub fn transport_to(&self, peer: usize) -> Transport {
        self.routes[peer].transport()
    }

    /// Whether links run all atomics, a neighbour's and this rank's own too. They can't swap.
    pub fn has_atomics(&self) -> bool {
        self.has_atomics
    }

    #[inline]
    pub fn abilities(&mut self, peer: usize) -> Abilities {
        on_route!(self, self.routes[peer], |link| link.abilities(peer))
    }

    #[inline]
    pub fn fragment(&mut self, to: usize, total: usize) -> usize {
        on_route!(self, self.routes[to], |link| link.fragment(total))
    }

    #[inline(always)]
    pub fn try_send(&mut self, to: usize, header: Header, payload: Source) -> bool {
        let is_sent = on_route!(self, self.routes[to], |link| link.try_send(to, header, payload));
        if is_sent {
            self.in_flight += 1;
        }
        is_sent
    }

    #[inline(always)]
    pub fn poll(&mut self) -> Option<Event> {
        if self.held.is_some() {
            return self.held.take();
        }
        #[cfg(test)]
        if let Some(link) = &mut self.in_memory {
            return link.poll();
        }
        if self.mpi.is_none() { self.shm.poll() } else { self.poll_all() }
    }

    #[inline(never)]
    fn poll_all(&mut self) -> Option<Event> {
        // Taking turns to go first keeps a flood on one link from starving the others.
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(16) {
            self.poll_mpi().or_else(|| self.poll_nic()).or_else(|| self.shm.poll())
        } else {
            self.shm.poll().or_else(|| self.poll_nic()).or_else(|| self.poll_mpi())
        }
    }

    /// Polls only the link that runs atomics.
    #[inline]
    pub fn poll_nic(&mut self) -> Option<Event> {
        #[cfg(feature = "verbs")]
        if let Some(verbs) = &mut self.verbs {
            return verbs.poll();
        }
        None
    }

    /// MPI also carries the handshakes of verbs.
    fn poll_mpi(&mut self) -> Option<Event> {
        let mpi = self.mpi.as_mut()?;
        #[cfg(feature = "verbs")]
        if let Some(verbs) = &mut self.verbs {
            let listens = verbs.connects_lazily() && self.polls.is_multiple_of(POLLS_PER_LISTEN);
            if !(self.routes_by_mpi || listens || verbs.connecting().is_some() || mpi.is_sending()) {
                return None;
            }
            let mut reroute = |peer: usize| {
                if self.routes[peer] == Route::Verbs {
                    (self.routes[peer], self.routes_by_mpi) = (Route::Mpi, true);
                }
            };
            // Before, for what a watch has left. After, so that no peer waits for this rank's next call.
            verbs.shake_hands(mpi, &mut reroute);
            return mpi.poll().inspect(|event| {
                if matches!(event, Event::Advanced) {
                    verbs.shake_hands(mpi, reroute)
                }
            });
        }
        mpi.poll()
    }

    /// Looks so often for a packet from `source`, or from anyone, and releases it if `take` does.
    #[inline(always)]
    pub fn watch(
        &mut self,
        source: Option<usize>,
        looks: usize,
        take: impl FnOnce(&Packet) -> bool,
    ) -> Watched {
        if self.held.is_some() {
            return Watched::Other;
        }
        let event = match source {
            Some(source) => {
                on_route!(self, self.routes[source], |link| match poll_for(link, source, looks) {
                    Some(Event::Packet(packet)) if packet.source == source && take(&packet) => {
                        link.release(&packet);
                        self.in_flight -= 1;
                        return Watched::Taken;
                    }
                    Some(event) => event,
                    None => return Watched::Nothing,
                })
            }
            None => match (0..looks.div_ceil(MpiLink::POLL_COST)).find_map(|_| self.poll()) {
                Some(Event::Packet(packet)) if take(&packet) => {
                    self.release(&packet);
                    return Watched::Taken;
                }
                Some(event) => event,
                None => return Watched::Nothing,
            },
        };
        self.held = Some(event);
        Watched::Other
    }

    #[inline]
    pub fn release(&mut self, packet: &Packet) {
        self.in_flight -= 1;
        on_route!(self, self.routes[packet.source], |link| link.release(packet))
    }

    pub fn expose(&mut self, peer: usize, loan: Loan, ticket: Ticket) -> RemoteAddress {
        on_route!(self, self.routes[peer], |link| link.expose(peer, loan, ticket)).unwrap_or_default()
    }

    pub fn conceal(&mut self, peer: usize, operation: u32) -> bool {
        on_route!(self, self.routes[peer], |link| link.conceal(operation))
    }

    #[inline(always)]
    pub fn try_short_put(
        &mut self,
        peer: usize,
        data: Source,
        remote: RemoteAddress,
        ticket: Ticket,
    ) -> bool {
        on_route!(self, self.routes[peer], |link| link.try_short_put(peer, data, remote, ticket))
    }

    pub fn try_transfer(&mut self, peer: usize, transfer: &mut Transfer, is_batched: bool) -> Posted {
        let route = match transfer.request {
            Request::Atomic(_) if !self.has_atomics => return Posted::Impossible,
            #[cfg(feature = "verbs")]
            Request::Atomic(_) => match &self.verbs {
                Some(verbs) if verbs.budget.is_refused(peer) => return Posted::Impossible,
                _ => Route::Verbs,
            },
            _ => self.routes[peer],
        };
        on_route!(self, route, |link| link.try_transfer(peer, transfer, is_batched))
    }

    pub fn end_batch(&mut self) {
        on_each!(self, |link| link.end_batch());
    }

    /// Puts need no flush if the messenger follows them on their own connection.
    #[inline]
    pub fn start_flush(&mut self, messenger: Messenger) -> bool {
        let (mut has_any, routes) = (false, &self.routes);
        let except = || match messenger {
            // A neighbour's packets do not follow the atomics that a NIC takes to it.
            Messenger::Packet(to) if routes.get(to) != Some(&Route::Shm) => Some(to),
            Messenger::Atomic(to) => Some(to),
            _ => None,
        };
        on_each!(self, |link| has_any |= link.start_flush(except));
        has_any
    }

    pub fn flushing(&mut self) -> Option<usize> {
        let mut peer = None;
        on_each!(self, |link| peer = peer.or(link.flushing()));
        peer
    }

    #[inline]
    pub fn await_scope(&mut self, scope: u32) {
        on_each!(self, |link| link.await_scope(scope));
    }

    #[inline]
    pub fn end_scope(&mut self, scope: u32) {
        on_each!(self, |link| link.end_scope(scope));
    }

    pub fn is_connected(&mut self, peer: usize) -> bool {
        on_route!(self, self.routes[peer], |link| link.is_connected(peer))
    }

    #[inline]
    pub fn is_sending(&mut self) -> bool {
        let mut is_sending = false;
        on_each!(self, |link| is_sending |= link.is_sending());
        is_sending
    }

    /// Also makes the next poll look in the places that most polls skip.
    pub fn attend(&mut self) {
        on_each!(self, |link| link.attend());
        self.polls = POLLS_PER_LISTEN - 1;
    }

    /// Collective. Afterwards no rank needs anything more from this one.
    pub fn close(&mut self) {
        if let Some(mpi) = self.mpi.take() {
            mpi.close();
        }
    }
}
