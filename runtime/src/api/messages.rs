//! Blocking messages.

use bytemuck::Pod;

use crate::error::{Located, Site};
use crate::memory::{self, Source, Span};
use crate::progress::Runtime;
use crate::protocol::{Awaited, Envelope, Pattern, Sender, Status, Tag};
use crate::{Error, ErrorKind, Result, Team};

impl Team<'_> {
    /// Sends a message. It may wait for the matching receive, so two ranks must not both start
    /// with a blocking send to each other. A message to this rank itself is copied, and never waits.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// if team.rank() == 0 {
    ///     team.send(1, 7, &[1.5, 2.5])?;
    /// }
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn send<T: Pod>(&self, to: usize, tag: Tag, data: &[T]) -> Result<()> {
        let site = Site::here();
        self.state.short_call(
            "send",
            size_of_val(data),
            #[inline(always)]
            move || {
                let to = self.member(to)?;
                self.state.enter(
                    #[inline(always)]
                    |runtime| {
                        let envelope = self.envelope::<T>(runtime, tag);
                        runtime.send(to, envelope, Source::of(data), Sender::Waits, site, |_| Ok(()))
                    },
                )
            },
            |()| 0,
        )
    }

    /// Receives a message into the start of `into`. `None` matches any rank or any tag. Messages
    /// from one rank that match arrive in the order sent.
    ///
    /// A message that was sent as another element type is an error. An array counts as its element,
    /// `usize` matches `u64`, and `u8` matches any type.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut values = [0.0; 2];
    /// let sender = team.recv(None, 7, &mut values)?.source;
    /// # Ok(()) }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn recv<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
        into: &mut [T],
    ) -> Result<Status> {
        let (from, tag, site) = (from.into(), tag.into(), Site::here());
        let status = self.state.short_call(
            "recv",
            0,
            #[inline(always)]
            move || match self.try_receive(from, tag, into)? {
                Some(status) => Ok(status),
                None => self.receive(from, tag, into, site),
            },
            |status| status.bytes,
        )?;
        Ok(status.in_elements_of(size_of::<T>()))
    }

    #[inline(always)]
    #[track_caller]
    fn try_receive<T: Pod>(
        &self,
        from: Option<usize>,
        tag: Option<Tag>,
        into: &mut [T],
    ) -> Result<Option<Status>> {
        let pattern = self.pattern(from, tag)?;
        let found = self.state.enter(
            #[inline(always)]
            |runtime| {
                let element = runtime.element::<T>();
                runtime.try_receive(pattern, element, Span::of_mut(into))
            },
        );
        Ok(found.map(|status| Status {
            source: from.unwrap_or_else(|| self.members.rank_of(status.source)),
            ..status
        }))
    }

    /// It does not poll before it matches, so a message that was just probed can't be withdrawn.
    #[inline(never)]
    #[track_caller]
    fn receive<T: Pod>(
        &self,
        from: Option<usize>,
        tag: Option<Tag>,
        into: &mut [T],
        site: Site,
    ) -> Result<Status> {
        let pattern = self.pattern(from, tag)?;
        let status = self.state.enter(|runtime| {
            runtime.engine.watchdog.site = site;
            let element = runtime.element::<T>();
            let status = runtime.receive(pattern, element, Span::of_mut(into));
            runtime.send_replies();
            status
        });
        status.map(|status| self.renumbered(status)).located()
    }

    /// Sends and receives at once, so that ranks which all call it don't wait for each other.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let (partner, mut theirs) = (team.rank() ^ 1, [0.0; 2]);
    /// team.sendrecv(partner, &[1.5, 2.5], partner, &mut theirs, 7)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn sendrecv<T: Pod>(
        &self,
        to: usize,
        data: &[T],
        from: usize,
        into: &mut [T],
        tag: Tag,
    ) -> Result<Status> {
        let (_call, site) = (self.state.call("sendrecv", size_of_val(data)), Site::here());
        let (to, pattern) = (self.member(to)?, self.pattern(Some(from), Some(tag))?);
        let status = self.state.enter_to_wait(|runtime| {
            let envelope = self.envelope::<T>(runtime, tag);
            runtime.send(to, envelope, Source::of(data), Sender::Swaps, site, |runtime| {
                let into = Span::of_mut(into);
                runtime
                    .try_receive(pattern, envelope.element, into)
                    .map_or_else(|| runtime.receive(pattern, envelope.element, into), Ok)
            })
        });
        status.map(|status| self.renumbered(status).in_elements_of(size_of::<T>())).located()
    }

    /// [`recv`](Self::recv) for a message of any length. One that is not a whole number of elements,
    /// or too long for the memory, is an error, and is left to be received.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let (status, values) = team.recv_vec::<f64>(0, None)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<(Status, Vec<T>)> {
        let mut call = self.state.call("recv_vec", 0);
        let (Status { source, tag, bytes, element, .. }, size) = (self.probe(from, tag)?, size_of::<T>());
        if !self.state.enter(|runtime| runtime.element::<T>()).matches(element) {
            // The receive has the error, and needs no memory for it.
            return Ok((self.receive::<T>(Some(source), Some(tag), &mut [], Site::here())?, Vec::new()));
        }
        if !bytes.is_multiple_of(size) {
            let message = format_args!(
                "the message from rank {source} with tag {tag} has {bytes} bytes, which do not divide into \
                 elements of {size}"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut data = memory::zeroed(bytes / size.max(1)).located()?;
        call.sample.bytes = bytes;
        Ok((self.receive(Some(source), Some(tag), &mut data, Site::here())?.in_elements_of(size), data))
    }

    /// Waits for a message that [`recv`](Self::recv) would take, and leaves it to be received. Until
    /// then a sender whose scope fails can withdraw it.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let bytes = team.probe(0, 7)?.bytes;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn probe(&self, from: impl Into<Option<usize>>, tag: impl Into<Option<Tag>>) -> Result<Status> {
        let _call = self.state.call("probe", 0);
        let pattern = self.pattern(from.into(), tag.into())?;
        let find = |runtime: &mut Runtime| runtime.engine.probe(pattern);
        let awaited = Awaited::Probe(pattern.source, pattern.tag.map(|tag| tag as Tag));
        Ok(self.renumbered(self.state.enter_to_wait(|runtime| runtime.wait_for(awaited, find))))
    }

    /// [`probe`](Self::probe) without the wait.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// while let Some(status) = team.try_probe(None, 7)? {
    ///     let (_, task) = team.recv_vec::<u64>(status.source, 7)?;
    /// }
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn try_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Option<Status>> {
        let _call = self.state.call("try_probe", 0);
        let pattern = self.pattern(from.into(), tag.into())?;
        let find = |runtime: &mut Runtime| runtime.engine.probe(pattern);
        Ok(self.state.enter(|runtime| runtime.try_for(find)).map(|status| self.renumbered(status)))
    }

    #[inline(always)]
    pub(super) fn envelope<T: Pod>(&self, runtime: &mut Runtime, tag: Tag) -> Envelope {
        Envelope { tag: self.members.context().qualify(tag), element: runtime.element::<T>() }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn pattern(&self, source: Option<usize>, tag: Option<Tag>) -> Result<Pattern> {
        let context = self.members.context();
        Ok(Pattern {
            context,
            source: source.map(|rank| self.member(rank)).transpose().located()?,
            tag: tag.map(|tag| context.qualify(tag)),
        })
    }
}
