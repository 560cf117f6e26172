//! The collective calls.

use std::time::Instant;

use bytemuck::Pod;

use crate::collective::{Call, CallKind, Counts, Number, Reduction, Refused};
use crate::error::Located;
use crate::memory::{Source, Span};
use crate::{Error, ErrorKind, Plan, Result, Team, Tree};

/// All ranks must make the same collective calls, with the same arguments, lengths and element types,
/// in the same order. If they don't, the job ends with a message that names both calls: when a rank
/// waits in one of the two, or else when the team or the job ends. A call that only some ranks refuse
/// is such a mismatch. Only `barrier` is sure to hold the ranks together.
///
/// Where a rank's slices do not fit the blocks, it gets an error, and so does every rank that
/// expected data from it. Blocks of different lengths are a mismatch.
impl Team<'_> {
    /// Waits until every rank has called it. All puts and adds started before it, in open scopes too, are
    /// then in their targets' memory.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// team.barrier()?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let _call = self.state.call("barrier", 0);
        self.collectively(|job| job.barrier(Call::new(CallKind::Barrier, 0, 0)));
        Ok(())
    }

    /// Copies `data` on `root` into `data` on every other rank. Collective.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut steps = [if team.rank() == 0 { 100 } else { 0 }];
    /// team.broadcast(0, &mut steps)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        let _call = self.state.call("broadcast", size_of_val(data));
        self.broadcast_with(root, data, Plan::default())
    }

    /// [`broadcast`](Self::broadcast) with a topology and chunk of your choice.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let chain = spmd::Plan::new(spmd::Topology::Linear).chunk(64 << 10);
    /// team.broadcast_with(0, &mut vec![0u8; 1 << 20], chain)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn broadcast_with<T: Pod>(&self, root: usize, data: &mut [T], plan: Plan) -> Result<()> {
        let _call = self.state.call("broadcast_with", size_of_val(data));
        let tree = self.accepted(CallKind::Broadcast, self.broadcast_tree(root, size_of_val(data), plan))?;
        self.collectively(|job| job.of::<T>().broadcast(&tree, Span::of_mut(data)));
        Ok(())
    }

    /// The route that `bytes` from `root` would take. It sends nothing. A published message has the same chunks, and
    /// but for [`Auto`](crate::Topology::Auto) on hosts of several ranks the same edges.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let served_by_root = team.broadcast_tree(0, 1 << 20, spmd::Plan::default())?.children(0);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn broadcast_tree(&self, root: usize, bytes: usize, plan: Plan) -> Result<Tree<'_>> {
        self.check_rank(root)?;
        if plan.chunk == Some(0) {
            return Err(invalid("a broadcast's chunk must be at least 1 byte"));
        }
        Ok(Tree::new(self.members.hosts(), root, bytes, plan))
    }

    /// Replaces each element by its reduction over all ranks. Collective. Every rank gets the same
    /// bits, and so does every run with as many ranks.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut momentum = [0.5, 0.0, -1.0];
    /// team.allreduce(spmd::Reduction::Sum, &mut momentum)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn allreduce<T: Number>(&self, reduction: Reduction, data: &mut [T]) -> Result<()> {
        let _call = self.state.call("allreduce", size_of_val(data));
        self.accepted(CallKind::Allreduce, reduction.check::<T>())?;
        self.collectively(|job| job.allreduce(CallKind::Allreduce, reduction, data));
        Ok(())
    }

    /// [`allreduce`](Self::allreduce) of one value.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let residual = team.allreduce_one(spmd::Reduction::Max, 1e-6)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    #[track_caller]
    pub fn allreduce_one<T: Number>(&self, reduction: Reduction, value: T) -> Result<T> {
        let _call = self.state.call("allreduce_one", size_of::<T>());
        let mut data = [value];
        self.allreduce(reduction, &mut data).map(|()| data[0])
    }

    /// [`allreduce`](Self::allreduce) with an operation of your own. It must be associative, and gets
    /// its operands in rank order. If it panics or calls the runtime, the job ends.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut best = [[42, team.rank()]];
    /// team.allreduce_with(&mut best, |one, other| one.min(other))?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn allreduce_with<T: Pod>(&self, data: &mut [T], combine: impl Fn(T, T) -> T) -> Result<()> {
        let _call = self.state.call("allreduce_with", size_of_val(data));
        // It is only lent, since what it owns may call the runtime when dropped.
        self.collectively(|job| job.of::<T>().allreduce_with(data, &combine));
        Ok(())
    }

    /// Gives `root` what [`allreduce`](Self::allreduce) would, to the bit. Collective. The other
    /// ranks' data is unchanged.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut counts = [3, 0, 1];
    /// team.reduce(0, spmd::Reduction::Sum, &mut counts)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn reduce<T: Number>(&self, root: usize, reduction: Reduction, data: &mut [T]) -> Result<()> {
        let _call = self.state.call("reduce", size_of_val(data));
        self.accepted(CallKind::Reduce, self.check_rank(root).and(reduction.check::<T>()))?;
        self.collectively(|job| job.reduce(root, reduction, data));
        Ok(())
    }

    /// Reduces `all` over the ranks, and gives each its block of the result in `mine`. Collective.
    /// `all` has one such block for each rank.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let (for_each_rank, mut total) = (vec![1; team.size()], [0]);
    /// team.reduce_scatter(spmd::Reduction::Sum, &for_each_rank, &mut total)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn reduce_scatter<T: Number>(&self, reduction: Reduction, all: &[T], mine: &mut [T]) -> Result<()> {
        let _call = self.state.call("reduce_scatter", size_of_val(all));
        self.accepted(CallKind::ReduceScatter, reduction.check::<T>())?;
        let fits = self.check_blocks("reduce_scatter", mine.len(), all.len());
        let outcome =
            self.collectively(|job| job.reduce_scatter(reduction, fits.is_ok().then_some(all), mine));
        fits.and_then(|()| self.unless_refused("reduce_scatter", outcome)).located()
    }

    /// Replaces each element by its reduction over the ranks up to this one. Collective.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut end = [1000];
    /// team.scan(spmd::Reduction::Sum, &mut end)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn scan<T: Number>(&self, reduction: Reduction, data: &mut [T]) -> Result<()> {
        let _call = self.state.call("scan", size_of_val(data));
        self.accepted(CallKind::Scan, reduction.check::<T>())?;
        self.collectively(|job| job.scan(CallKind::Scan, reduction, data));
        Ok(())
    }

    /// [`scan`](Self::scan) over the ranks before this one. Rank 0 gets the identity, such as 0 for
    /// a sum, and infinity or the greatest integer for the least.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut offset = [1000];
    /// team.exscan(spmd::Reduction::Sum, &mut offset)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn exscan<T: Number>(&self, reduction: Reduction, data: &mut [T]) -> Result<()> {
        let _call = self.state.call("exscan", size_of_val(data));
        self.accepted(CallKind::Exscan, reduction.check::<T>())?;
        self.collectively(|job| job.scan(CallKind::Exscan, reduction, data));
        Ok(())
    }

    /// The sum of all ranks' values, rounded once. Collective. It has the same bits however the
    /// values are ordered, and spread over however many ranks.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let energy = team.exact_sum(&[1e16, 1.0, -1e16])?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn exact_sum(&self, values: &[f64]) -> Result<f64> {
        let _call = self.state.call("exact_sum", size_of_val(values));
        Ok(self.collectively(|job| job.exact_sum(values)))
    }

    /// Fills `all` on `root` with every rank's `mine`, in rank order. Collective. On other ranks
    /// `all` is left alone and may be empty.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut times = vec![0.0; if team.rank() == 0 { team.size() } else { 0 }];
    /// team.gather(0, &[1.5], &mut times)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn gather<T: Pod>(&self, root: usize, mine: &[T], all: &mut [T]) -> Result<()> {
        let _call = self.state.call("gather", size_of_val(mine));
        self.accepted(CallKind::Gather, self.check_rank(root))?;
        let fits =
            if self.rank() == root { self.check_blocks("gather", mine.len(), all.len()) } else { Ok(()) };
        let all = fits.is_ok().then(|| Span::of_mut(all));
        self.collectively(|job| job.of::<T>().gather(root, Source::of(mine), all));
        fits
    }

    /// Fills `all` on every rank with every rank's `mine`, in rank order. Collective.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut lengths = vec![0; team.size()];
    /// team.allgather(&[1000], &mut lengths)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn allgather<T: Pod>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        let _call = self.state.call("allgather", size_of_val(mine));
        let fits = self.check_blocks("allgather", mine.len(), all.len());
        let all = fits.is_ok().then(|| Span::of_mut(all));
        let outcome =
            self.collectively(|job| job.of::<T>().allgather(CallKind::Allgather, Source::of(mine), all));
        fits.and_then(|()| self.unless_refused("allgather", outcome)).located()
    }

    /// Gives each rank its block of `root`'s `all`. Collective. On other ranks `all` is not read and
    /// may be empty.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let (seeds, mut seed) = (Vec::from_iter(0..team.size()), [0]);
    /// team.scatter(0, &seeds, &mut seed)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn scatter<T: Pod>(&self, root: usize, all: &[T], mine: &mut [T]) -> Result<()> {
        let _call = self.state.call("scatter", size_of_val(mine));
        self.accepted(CallKind::Scatter, self.check_rank(root))?;
        let fits =
            if self.rank() == root { self.check_blocks("scatter", mine.len(), all.len()) } else { Ok(()) };
        let all = fits.is_ok().then(|| Source::of(all));
        let outcome = self.collectively(|job| job.of::<T>().scatter(root, all, Span::of_mut(mine)));
        fits.and_then(|()| self.unless_refused("scatter", outcome)).located()
    }

    /// Sends each rank its block of `send`, and fills `recv` with the blocks for this one, in rank
    /// order. Collective.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let (rows, mut columns) = (vec![0.5; 4 * team.size()], vec![0.0; 4 * team.size()]);
    /// team.alltoall(&rows, &mut columns)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn alltoall<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let _call = self.state.call("alltoall", size_of_val(send));
        let each = send.len() / self.size();
        let each = if each * self.size() == send.len() { each } else { recv.len() / self.size() };
        let fits = self.check_blocks("alltoall", each, send.len()).and(self.check_blocks(
            "alltoall",
            each,
            recv.len(),
        ));
        let slices = fits.is_ok().then(|| (Source::of(send), Span::of_mut(recv)));
        let outcome = self.collectively(|job| job.of::<T>().alltoall(each * size_of::<T>(), slices));
        fits.and_then(|()| self.unless_refused("alltoall", outcome)).located()
    }

    /// [`alltoall`](Self::alltoall) with `counts[rank]` elements for each rank. It sizes `recv`, and
    /// returns how many came from each. If any rank's counts don't add up to its `send`, all get an error.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let counts = Vec::from_iter(0..team.size());
    /// let (keys, mut mine) = (vec![7u64; counts.iter().sum()], Vec::new());
    /// let from_each = team.alltoallv(&keys, &counts, &mut mine)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn alltoallv<T: Pod>(&self, send: &[T], counts: &[usize], recv: &mut Vec<T>) -> Result<Vec<usize>> {
        let _call = self.state.call("alltoallv", size_of_val(send));
        let (starts, size) = (Counts::new::<T>(counts), self.size());
        let total = starts.total();
        let fits = counts.len() == size && total == send.len() && total < usize::MAX;
        let outcome = self.collectively(|job| job.of::<T>().alltoallv(send, fits.then_some(starts), recv));
        outcome
            .map_err(|refuser| match fits {
                true => self.refusal(format_args!(
                    "the counts that rank {refuser} gave to alltoallv do not fit its data"
                )),
                false => miscounted("alltoallv", size, send.len(), counts.len(), total),
            })
            .located()
    }

    /// [`allgather`](Self::allgather) of any number of elements from each rank. It sizes `all`, and
    /// returns how many came from each.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut all = Vec::new();
    /// let from_each = team.allgatherv(&vec![0.5; team.rank()], &mut all)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn allgatherv<T: Pod>(&self, mine: &[T], all: &mut Vec<T>) -> Result<Vec<usize>> {
        let _call = self.state.call("allgatherv", size_of_val(mine));
        Ok(self.collectively(|job| job.of::<T>().allgatherv(mine, all)))
    }

    /// [`allgatherv`](Self::allgatherv) for `root` alone. On other ranks `all` is left alone, and no
    /// counts come back.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> spmd::Result<()> {
    /// let mut all = Vec::new();
    /// let from_each = team.gatherv(0, &vec![0.5; team.rank()], &mut all)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn gatherv<T: Pod>(&self, root: usize, mine: &[T], all: &mut Vec<T>) -> Result<Vec<usize>> {
        let _call = self.state.call("gatherv", size_of_val(mine));
        self.accepted(CallKind::Gatherv, self.check_rank(root))?;
        Ok(self.collectively(|job| job.of::<T>().gatherv(root, mine, all)))
    }

    /// [`broadcast`](Self::broadcast) of a `Vec` whose length only the root knows. It sizes the others'.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut input = if team.rank() == 0 { std::fs::read("input")? } else { Vec::new() };
    /// team.broadcastv(0, &mut input)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn broadcastv<T: Pod>(&self, root: usize, data: &mut Vec<T>) -> Result<()> {
        let mut call = self.state.call("broadcastv", 0);
        self.accepted(CallKind::Broadcastv, self.check_rank(root))?;
        self.collectively(|job| job.of::<T>().broadcastv(root, data));
        call.sample.bytes = size_of_val(&data[..]);
        Ok(())
    }

    /// [`scatter`](Self::scatter) of the next `counts[rank]` elements to each rank. It sizes `mine`. Only the
    /// root's `all` and `counts` are used.
    ///
    /// ```no_run
    /// # fn example(team: &spmd::Team, rows: &[f64], counts: &[usize]) -> spmd::Result<()> {
    /// let mut mine = Vec::new();
    /// team.scatterv(0, rows, counts, &mut mine)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn scatterv<T: Pod>(
        &self,
        root: usize,
        all: &[T],
        counts: &[usize],
        mine: &mut Vec<T>,
    ) -> Result<()> {
        let mut call = self.state.call("scatterv", 0);
        self.accepted(CallKind::Scatterv, self.check_rank(root))?;
        let (is_root, size) = (self.rank() == root, self.size());
        let starts = Counts::new::<T>(if is_root { counts } else { &[] });
        let total = starts.total();
        let fits = !is_root || (counts.len() == size && total == all.len() && total < usize::MAX);
        match self.collectively(|job| job.of::<T>().scatterv(root, all, fits.then_some(starts), mine)) {
            Ok(()) => call.sample.bytes = size_of_val(&mine[..]),
            Err(_) if is_root => {
                return Err(miscounted("scatterv", size, all.len(), counts.len(), total)).located();
            }
            Err(_) => {
                return Err(self.refusal(format_args!(
                    "the counts that rank {root} gave to scatterv do not fit its data"
                )))
                .located();
            }
        }
        Ok(())
    }

    #[inline]
    #[track_caller]
    fn check_blocks(&self, call: &str, each: usize, len: usize) -> Result<()> {
        let size = self.size();
        if each.checked_mul(size) == Some(len) {
            return Ok(());
        }
        Err(invalid(format_args!(
            "{call} needs {each} elements for each of {size} ranks, but a slice has {len}"
        )))
    }

    #[inline]
    fn unless_refused(&self, call: &str, outcome: std::result::Result<(), Refused>) -> Result<()> {
        outcome.map_err(|Refused| {
            self.refusal(format_args!("the slices that another rank gave to {call} do not fit"))
        })
    }

    #[cold]
    fn refusal(&self, message: std::fmt::Arguments) -> Error {
        self.state.peer_error_at.set(Some(Instant::now()));
        invalid(message)
    }
}

#[track_caller]
fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cold]
fn miscounted(call: &str, ranks: usize, elements: usize, counts: usize, total: usize) -> Error {
    invalid(format_args!(
        "{call} needs a count for each of {ranks} ranks that add up to the {elements} elements to send, \
         but has {counts} that add up to {total}"
    ))
}
