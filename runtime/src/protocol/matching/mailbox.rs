//! The receives and the messages that wait for each other, oldest first on both sides.

use rustc_hash::FxHashMap;

use super::tag_queue::{Entry, Place, TagQueue};
use crate::protocol::{Context, OpId, Pattern};

#[derive(Default)]
struct Receives {
    tagged: TagQueue<OpId>,
    /// All filed under tag 0.
    untagged: TagQueue<OpId>,
}

impl Receives {
    fn queue(&mut self, tag: Option<u64>) -> &mut TagQueue<OpId> {
        if tag.is_some() { &mut self.tagged } else { &mut self.untagged }
    }
}

struct Source<M> {
    receives: Receives,
    messages: TagQueue<M>,
    listed: bool,
}

/// One for each context.
pub struct Mailboxes<M> {
    permanent: [Mailbox<M>; Context::FIRST_TEAM.0 as usize],
    /// Made on first use, since a message may come before this rank has made its team.
    of_teams: FxHashMap<Context, Mailbox<M>>,
    /// A rank's later teams have higher contexts.
    latest_team: Context,
}

impl<M> Mailboxes<M> {
    pub fn new(size: usize) -> Self {
        Self {
            permanent: std::array::from_fn(|_| Mailbox::new(size)),
            of_teams: FxHashMap::default(),
            latest_team: Context::WORLD,
        }
    }

    #[inline(always)]
    pub fn of(&mut self, context: Context) -> &mut Mailbox<M> {
        if context.0 < Context::FIRST_TEAM.0 {
            &mut self.permanent[context.0 as usize]
        } else {
            self.of_team(context)
        }
    }

    #[inline(never)]
    fn of_team(&mut self, context: Context) -> &mut Mailbox<M> {
        let new = || Mailbox {
            is_abandoned: context <= self.latest_team,
            ..Mailbox::new(self.permanent[0].sources.len())
        };
        self.of_teams.entry(context).or_insert_with(new)
    }

    #[inline]
    pub fn existing(&mut self, context: Context) -> Option<&mut Mailbox<M>> {
        self.permanent.get_mut(context.0 as usize).or_else(|| self.of_teams.get_mut(&context))
    }

    /// Those of the program's own messages.
    pub fn of_program(&self) -> Vec<Context> {
        [Context::WORLD].into_iter().chain(self.of_teams.keys().copied()).collect()
    }

    pub fn open(&mut self, team: Context) {
        self.of(team);
        self.latest_team = team;
    }

    pub fn remove(&mut self, team: Context) {
        self.of_teams.remove(&team);
    }
}

pub struct Mailbox<M> {
    /// Made on first use, so that an idle peer costs one word.
    sources: Box<[Option<Box<Source<M>>>]>,
    from_anyone: Receives,
    wildcard_receives: usize,
    /// Includes every source that has messages waiting.
    with_messages: Vec<usize>,
    order: u64,
    /// This rank has left its team.
    pub is_abandoned: bool,
}

impl<M> Mailbox<M> {
    fn new(size: usize) -> Self {
        let sources = (0..size).map(|_| None).collect();
        Self {
            sources,
            from_anyone: Receives::default(),
            wildcard_receives: 0,
            with_messages: Vec::new(),
            order: 0,
            is_abandoned: false,
        }
    }

    #[inline]
    fn source(&mut self, rank: usize) -> &mut Source<M> {
        #[cold]
        fn new<M>() -> Box<Source<M>> {
            Box::new(Source { receives: Receives::default(), messages: TagQueue::default(), listed: false })
        }
        self.sources[rank].get_or_insert_with(new)
    }

    #[inline]
    fn receives(&mut self, pattern: Pattern) -> &mut TagQueue<OpId> {
        match pattern.source {
            Some(rank) => self.source(rank).receives.queue(pattern.tag),
            None => self.from_anyone.queue(pattern.tag),
        }
    }

    /// Whether the next message from `source` would meet nothing older, receive or message.
    #[inline(always)]
    pub fn is_quiet(&mut self, source: usize) -> bool {
        let Source { receives, messages, .. } = self.source(source);
        receives.tagged.is_empty() && messages.is_empty() && self.wildcard_receives == 0
    }

    /// False if a message from any rank may be waiting.
    pub fn has_no_messages(&self) -> bool {
        self.with_messages.is_empty()
    }

    /// The receives that name `source` and a tag, if there are no others that could compete.
    #[inline(always)]
    pub fn sole_receives(&mut self, source: usize) -> Option<&mut TagQueue<OpId>> {
        (self.wildcard_receives == 0).then(|| &mut self.source(source).receives.tagged)
    }

    /// The order of the receive that is posted next, which [`Self::withdraw`] needs.
    pub fn next_order(&self) -> u64 {
        self.order + 1
    }

    /// [`Self::post`] in the usual case, where no unexpected message has to be searched first.
    #[inline(always)]
    pub fn post_uncontested(&mut self, pattern: Pattern, receive: OpId) -> bool {
        let source =
            pattern.source.and_then(|rank| self.sources[rank].as_mut()).filter(|it| it.messages.is_empty());
        let (Some(source), Some(tag)) = (source, pattern.tag) else { return false };
        self.order += 1;
        source.receives.tagged.push(Entry { tag, order: self.order, value: receive });
        true
    }

    pub fn post(&mut self, pattern: Pattern, receive: OpId) {
        self.order += 1;
        self.wildcard_receives += usize::from(pattern.has_wildcard());
        let entry = Entry { tag: pattern.tag.unwrap_or(0), order: self.order, value: receive };
        self.receives(pattern).push(entry);
    }

    pub fn withdraw(&mut self, pattern: Pattern, order: u64) {
        if let Some(place) = self.receives(pattern).find_exact(order) {
            self.remove_receive(pattern, place);
        }
    }

    fn remove_receive(&mut self, pattern: Pattern, place: Place) -> Option<OpId> {
        self.wildcard_receives -= usize::from(pattern.has_wildcard());
        Some(self.receives(pattern).take(place)?.value)
    }

    /// Takes the oldest receive that accepts such a message.
    #[inline(always)]
    pub fn take_receive(&mut self, source: usize, tag: u64) -> Option<OpId> {
        if let Some(queue) = self.sole_receives(source) {
            if let Some(entry) = queue.take_front(tag) {
                return Some(entry.value);
            } else if queue.is_empty() {
                return None;
            }
        }
        self.search_receives(source, tag)
    }

    #[inline(never)]
    fn search_receives(&mut self, source: usize, tag: u64) -> Option<OpId> {
        let (source, tag) = (Some(source), Some(tag));
        let found = [(source, tag), (source, None), (None, tag), (None, None)].into_iter().filter_map(
            |(source, tag)| {
                let pattern = Pattern { source, tag, ..Pattern::any(Context::WORLD) };
                let queue = self.receives(pattern);
                let place = queue.find(tag)?;
                Some((queue.get(place).order, pattern, place))
            },
        );
        let (_, pattern, place) = found.min_by_key(|found| found.0)?;
        self.remove_receive(pattern, place)
    }

    /// Keeps a message that no receive was posted for.
    pub fn push_unexpected(&mut self, source: usize, tag: u64, message: M) {
        self.order += 1;
        let entry = Entry { tag, order: self.order, value: message };
        let queues = self.source(source);
        queues.messages.push(entry);
        if !std::mem::replace(&mut queues.listed, true) {
            self.with_messages.push(source);
        }
    }

    #[inline]
    fn find_message(&mut self, pattern: Pattern) -> Option<(usize, Place)> {
        let Some(source) = pattern.source else {
            return if self.with_messages.is_empty() { None } else { self.find_from_anyone(pattern.tag) };
        };
        let messages = &mut self.source(source).messages;
        if messages.is_empty() { None } else { Some((source, messages.find(pattern.tag)?)) }
    }

    fn find_from_anyone(&mut self, tag: Option<u64>) -> Option<(usize, Place)> {
        let mut oldest: Option<(u64, usize, Place)> = None;
        self.with_messages.retain(|&rank| {
            let Some(source) = &mut self.sources[rank] else { return false };
            if let Some(place) = source.messages.find(tag) {
                let order = source.messages.get(place).order;
                oldest = oldest.filter(|oldest| oldest.0 < order).or(Some((order, rank, place)));
            }
            source.listed = !source.messages.is_empty();
            source.listed
        });
        oldest.map(|(_, rank, place)| (rank, place))
    }

    /// The oldest unexpected message that fits, with its source.
    pub fn peek_message(&mut self, pattern: Pattern) -> Option<(usize, &Entry<M>)> {
        let (source, place) = self.find_message(pattern)?;
        Some((source, self.source(source).messages.get(place)))
    }

    /// Takes the oldest of a source's messages that `is_wanted`, whatever its tag.
    pub fn take_message_if(&mut self, source: usize, is_wanted: impl Fn(&M) -> bool) -> Option<Entry<M>> {
        let messages = &mut self.source(source).messages;
        let place = messages.find_by(is_wanted)?;
        messages.take(place)
    }

    #[inline]
    pub fn take_message(&mut self, pattern: Pattern) -> Option<(usize, Entry<M>)> {
        let (source, place) = self.find_message(pattern)?;
        Some((source, self.source(source).messages.take(place)?))
    }
}
