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
use crate::protocol::{Control, Element, Engine, Stage, plain_name, wrong_type};
use crate::relay::{Plan, Relay, Topology, Tree};
use crate::{Error, ErrorKind, Result};

/// What all origins together may leave untaken at one rank.
const BUDGET: usize = 256 << 20;
/// What the bookkeeping of a message counts as.
const OVERHEAD: usize = 256;
const RELAYS_PER_POLL: usize = 8;
const SEQUENCE_BITS: u32 = 40;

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
    fn new(key: Key, bytes: Vec<u8>, element: Element) -> Self {
        Self { key, bytes, element, element_name: Arc::default() }
    }

    fn charge(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }

    /// The rank that published it.
    pub fn origin(&self) -> usize {
        origin_of(self.key)
    }

    /// The message.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A copy of the message as elements, if it has their type and a whole number of them.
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

struct Untaken {
    parent: Option<usize>,
    /// Children yet to send a receipt, and this rank unless it is the origin.
    holders: usize,
    charge: usize,
}

pub struct Publisher {
    hosts: Rc<Hosts>,
    published: u64,
    /// Bytes of this rank's messages that some other rank has not taken.
    owed: usize,
    relays: VecDeque<(Relay, Published)>,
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
        let (relays, untaken, early, delivered, ready) = Default::default();
        Self {
            hosts,
            published: 0,
            owed: 0,
            relays,
            untaken,
            early,
            delivered,
            ready,
            acknowledged: 0,
            hoarded: 0,
        }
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
        let key = (engine.rank() as Key) << SEQUENCE_BITS | self.published;
        self.start(engine, Published::new(key, bytes, element), plan);
        Ok(())
    }

    /// Whether all ranks have taken this rank's messages.
    pub fn is_drained(&self) -> bool {
        self.owed == 0
    }

    #[inline(always)]
    pub fn progress(&mut self, engine: &mut Engine) -> bool {
        !(self.relays.is_empty() && engine.notices().is_empty()) && self.work(engine)
    }

    #[inline(never)]
    fn work(&mut self, engine: &mut Engine) -> bool {
        let mut worked = !engine.notices().is_empty();
        while let Some(notice) = engine.notices().pop_front() {
            let Control::Published { key, topology, len, chunk, element } = notice else {
                if let Control::Taken { key } = notice {
                    self.release(engine, key);
                }
                continue;
            };
            let bytes = memory::or_abort(memory::zeroed(len), "a message that another rank published");
            let plan = Plan::new(Topology::ALL[topology]).chunk(chunk);
            self.start(engine, Published::new(key, bytes, element), plan);
        }
        for _ in 0..self.relays.len().min(RELAYS_PER_POLL) {
            let Some((mut relay, mut message)) = self.relays.pop_front() else { break };
            worked |= relay.advance(engine);
            if relay.is_done() {
                message.element_name = engine.elements().name_of(message.element);
                self.deliver(engine.rank(), message);
                worked = true;
            } else {
                self.relays.push_back((relay, message));
            }
        }
        self.drop_if_ended(engine);
        worked
    }

    fn start(&mut self, engine: &mut Engine, mut message: Published, plan: Plan) {
        let (key, len, element) = (message.key, message.bytes.len(), message.element);
        let tree = Tree::new(&self.hosts, origin_of(key), len, plan);
        // SAFETY: the bytes stay on the heap beside the relay, untouched until it is done. The tag
        // is even and not zero, unlike any collective's.
        let mut relay = unsafe {
            Relay::new(
                tree.family(engine.rank()),
                tree.chunk(),
                Span { start: message.bytes.as_mut_ptr(), len },
                key << 1,
                Element::BYTES,
            )
        };
        let (parent, children) = (relay.family.parent, &relay.family.children);
        let notice =
            Control::Published { key, topology: plan.topology as usize, len, chunk: tree.chunk(), element };
        children.iter().for_each(|&child| engine.control(child, notice));
        let holders = children.len() + usize::from(parent.is_some());
        if holders > 0 {
            let charge = if parent.is_none() { len + OVERHEAD } else { 0 };
            self.owed += charge;
            self.untaken.insert(key, Untaken { parent, holders, charge });
        }
        relay.advance(engine);
        self.relays.push_back((relay, message));
    }

    fn deliver(&mut self, me: usize, message: Published) {
        let origin = message.origin();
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
        if self.acknowledged > 0 || message.origin() == engine.rank() {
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
            if message.origin() != engine.rank() {
                self.hoarded += message.charge();
                self.release(engine, message.key);
            }
        }
    }

    /// Once the program has ended nobody will take them, and their origins must not wait for that.
    pub fn drop_if_ended(&mut self, engine: &mut Engine) {
        if engine.stage() >= Stage::Ended {
            while let Some(message) = self.take(engine) {
                let (bytes, origin) = (message.bytes.len(), message.origin());
                engine.note_unreceived(format_args!("{bytes} bytes that rank {origin} published"));
            }
            if self.owed == 0 {
                engine.set_stage(Stage::Drained);
            }
        }
    }

    fn release(&mut self, engine: &mut Engine, key: Key) {
        let Some(untaken) = self.untaken.get_mut(&key) else { return };
        untaken.holders -= 1;
        if untaken.holders == 0 {
            self.owed -= untaken.charge;
            if let Some(parent) = untaken.parent {
                engine.control(parent, Control::Taken { key });
            }
            self.untaken.remove(&key);
        }
    }
}
