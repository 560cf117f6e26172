//! Broadcasts that any rank starts at any time.
//!
//! A notice runs down the tree ahead of the data and starts a relay on each rank. Once a rank and
//! all below it have taken the message, a receipt goes up. Receipts are what free the origin's
//! budget, so no rank ever has to refuse a message, and forwarding can't deadlock. A rank that waits
//! for budget can't take anything, so it gives its receipts in advance.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Pod;

use crate::error::Located;
use crate::memory::{self, ByteCount, Span};
use crate::placement::Hosts;
use crate::protocol::{Control, Element, Engine, plain_name, wrong_type};
use crate::schedule::{Edges, Plan, Schedule, Task, Topology, Tree, legs, relay};
use crate::{Error, ErrorKind, Result};

/// What all origins together may leave untaken at one rank.
const BUDGET: usize = 256 << 20;
/// What the bookkeeping of a message counts as.
const OVERHEAD: usize = 256;
const RELAYS_PER_POLL: usize = 8;
const SEQUENCE_BITS: u32 = 39;

/// The origin, above its count of messages from 1.
type Key = u64;

fn origin_of(key: Key) -> usize {
    (key >> SEQUENCE_BITS) as usize
}

/// A message from [`World::publish`](crate::World::publish).
#[derive(Debug)]
pub struct Published {
    key: Key,
    bytes: Vec<u8>,
    element: Element,
    /// Known once the data has come.
    element_name: Arc<str>,
}

impl Published {
    fn charge(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }

    /// The rank that published it.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let publisher = world.next_published()?.origin();
    /// # Ok(()) }
    /// ```
    pub fn origin(&self) -> usize {
        origin_of(self.key)
    }

    /// The message.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let len = world.next_published()?.bytes().len();
    /// # Ok(()) }
    /// ```
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A copy of the message as elements, if it has their type and a whole number of them.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let values = world.next_published()?.to_vec::<f64>()?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        let (len, size, taken) = (self.bytes.len(), size_of::<T>(), plain_name::<T>());
        if !self.element.matches(Element::named(&taken)) {
            let message = format_args!("the message that rank {} published", self.origin());
            return Err(wrong_type(message, &self.element_name, &taken));
        }
        if len.checked_rem(size) != Some(0) {
            let message = format!("a message of {len} bytes does not divide into elements of {size}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut elements = memory::zeroed(len / size).located()?;
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(&self.bytes);
        Ok(elements)
    }
}

/// A message on its way through this rank.
struct Relay {
    message: Published,
    edges: Edges,
    chunk: usize,
    /// The part of the message that the schedule has no steps for yet.
    rest: Span<'static>,
    schedule: Schedule,
}

impl Task for Relay {
    fn advance(&mut self, engine: &mut Engine) -> Option<bool> {
        if self.schedule.is_done() {
            let leg = legs(self.rest, self.chunk).next()?;
            self.rest = self.rest.after(leg.len());
            relay(&mut self.schedule, &self.edges, leg, self.chunk, None);
        }
        // The tag is even and not zero, unlike any collective's.
        let has_worked = self.schedule.advance(engine, self.message.key << 1, |_, _| ());
        (!(self.schedule.is_done() && self.rest.is_empty())).then_some(has_worked)
    }
}

struct Untaken {
    parent: Option<usize>,
    /// Children yet to send a receipt, and this rank unless it is the origin.
    holders: usize,
    charge: usize,
}

#[derive(Default)]
pub struct Publisher {
    hosts: Rc<Hosts>,
    published: u64,
    /// Bytes of this rank's messages that some other rank has not taken.
    owed: usize,
    relays: VecDeque<Relay>,
    untaken: BTreeMap<Key, Untaken>,
    /// Complete, but ahead of an earlier message from their origin.
    early: BTreeMap<Key, Published>,
    delivered: BTreeMap<usize, Key>,
    ready: VecDeque<Published>,
    /// So many at the front of `ready` need no receipt any more.
    acknowledged: usize,
    /// Bytes in `ready` that are outside their origin's budget: those, and this rank's own.
    hoarded: usize,
}

impl Publisher {
    pub fn new(hosts: Rc<Hosts>) -> Self {
        Self { hosts, ..Self::default() }
    }

    /// Refuses to publish while too much waits to be taken here.
    pub fn check_backlog(&self) -> Result<()> {
        if self.hoarded <= BUDGET {
            return Ok(());
        }
        let message = format!(
            "cannot publish: {} of published messages, this rank's own among them, wait to be \
             taken here, and the limit is {}. Take them with next_published.",
            ByteCount(self.hoarded as u64),
            ByteCount(BUDGET as u64)
        );
        Err(Error::new(ErrorKind::Memory, message))
    }

    /// Whether the budget allows a message of `len` bytes. If not, it gives receipts in advance.
    pub fn has_room(&mut self, engine: &mut Engine, len: usize) -> bool {
        let has_room = self.owed <= (BUDGET / self.hosts.size()).saturating_sub(len + OVERHEAD);
        if !has_room {
            self.acknowledge(engine);
        }
        has_room
    }

    pub fn publish(&mut self, engine: &mut Engine, data: &[u8], element: Element, plan: Plan) -> Result<()> {
        let mut bytes = Vec::new();
        memory::reserve(&mut bytes, data.len())?;
        bytes.extend_from_slice(data);
        self.published += 1;
        let key = (engine.transfers.rank as Key) << SEQUENCE_BITS | self.published;
        self.start(engine, key, bytes, element, plan);
        Ok(())
    }

    /// Whether all ranks have taken this rank's messages.
    pub fn is_drained(&self) -> bool {
        self.owed == 0
    }

    pub fn is_relaying(&self) -> bool {
        !self.relays.is_empty()
    }

    #[inline(always)]
    pub fn progress(&mut self, engine: &mut Engine) -> bool {
        !(self.relays.is_empty() && engine.notices.is_empty()) && self.work(engine)
    }

    #[inline(never)]
    fn work(&mut self, engine: &mut Engine) -> bool {
        let mut has_worked = !engine.notices.is_empty();
        while let Some(notice) = engine.notices.pop_front() {
            if let Control::Published { key, topology, len, chunk, element } = notice {
                let bytes = memory::or_abort(memory::zeroed(len), "a message that another rank published");
                self.start(engine, key, bytes, element, Plan::new(Topology::ALL[topology]).chunk(chunk));
            } else if let Control::Taken { key } = notice {
                self.release(engine, key);
            }
        }
        for _ in 0..self.relays.len().min(RELAYS_PER_POLL) {
            let Some(mut relay) = self.relays.pop_front() else { break };
            let advanced = relay.advance(engine);
            has_worked |= advanced != Some(false);
            match advanced {
                Some(_) => self.relays.push_back(relay),
                None => self.deliver(engine, relay.message),
            }
        }
        self.drop_if_ended(engine);
        has_worked
    }

    fn start(&mut self, engine: &mut Engine, key: Key, bytes: Vec<u8>, element: Element, plan: Plan) {
        let (len, mut message) =
            (bytes.len(), Published { key, bytes, element, element_name: Arc::default() });
        let tree = Tree::unstaged(&self.hosts, origin_of(key), len, plan);
        // SAFETY: the bytes stay on the heap beside the schedule, untouched until it is done.
        let rest = unsafe { Span::of_mut(&mut message.bytes).lend() };
        let edges = tree.edges(engine.transfers.rank);
        let mut relay = Relay { message, edges, chunk: tree.chunk(), rest, schedule: Schedule::default() };
        let (parent, children) = (relay.edges.parent, &relay.edges.children);
        let notice =
            Control::Published { key, topology: plan.topology as usize, len, chunk: tree.chunk(), element };
        children.iter().for_each(|&child| engine.transfers.control(child, notice));
        let holders = children.len() + usize::from(parent.is_some());
        if holders > 0 {
            let charge = if parent.is_none() { len + OVERHEAD } else { 0 };
            self.owed += charge;
            self.untaken.insert(key, Untaken { parent, holders, charge });
        }
        relay.advance(engine);
        self.relays.push_back(relay);
    }

    fn deliver(&mut self, engine: &Engine, mut message: Published) {
        message.element_name = engine.transfers.elements.name_of(message.element);
        let (origin, me) = (message.origin(), engine.transfers.rank);
        let latest = self.delivered.entry(origin).or_insert((origin as Key) << SEQUENCE_BITS);
        self.early.insert(message.key, message);
        while let Some(next) = self.early.remove(&(*latest + 1)) {
            *latest += 1;
            self.hoarded += if origin == me { next.charge() } else { 0 };
            self.ready.push_back(next);
        }
    }

    pub fn take(&mut self, engine: &mut Engine) -> Option<Published> {
        let message = self.ready.pop_front()?;
        if self.acknowledged > 0 || message.origin() == engine.transfers.rank {
            self.hoarded -= message.charge();
        } else {
            self.release(engine, message.key);
        }
        self.acknowledged = self.acknowledged.saturating_sub(1);
        Some(message)
    }

    /// Gives the receipts for all that has arrived, which stays to be taken.
    fn acknowledge(&mut self, engine: &mut Engine) {
        while let Some(message) = self.ready.get(self.acknowledged) {
            self.acknowledged += 1;
            if message.origin() != engine.transfers.rank {
                self.hoarded += message.charge();
                self.release(engine, message.key);
            }
        }
    }

    /// Once the program has ended nobody will take them, and their origins must not wait for that.
    pub fn drop_if_ended(&mut self, engine: &mut Engine) {
        if engine.watchdog.has_ended {
            while let Some(message) = self.take(engine) {
                let (bytes, origin) = (message.bytes.len(), message.origin());
                engine.note_unreceived(format_args!("{bytes} bytes that rank {origin} published"));
            }
        }
    }

    fn release(&mut self, engine: &mut Engine, key: Key) {
        let Some(untaken) = self.untaken.get_mut(&key) else { return };
        untaken.holders -= 1;
        if untaken.holders == 0 {
            self.owed -= untaken.charge;
            if let Some(parent) = untaken.parent {
                engine.transfers.control(parent, Control::Taken { key });
            }
            self.untaken.remove(&key);
        }
    }
}
