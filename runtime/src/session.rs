//! MPI as the means to start a job and to agree on things before any link exists.

use std::cell::OnceCell;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytemuck::Pod;
use mpi::datatype::PartitionMut;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Root};
use mpi::{Threading, ffi};

use crate::job;

/// Keeps two threads from using MPI at once.
static IN_SESSION: AtomicBool = AtomicBool::new(false);

pub struct Session {
    world: SimpleCommunicator,
    /// Made on first use, so that ranks of different builds get as far as finding that out.
    host: OnceCell<SimpleCommunicator>,
    /// Otherwise the program started MPI, and will end it.
    owns_mpi: bool,
    pub rank: usize,
    pub size: usize,
}

fn allgather<T: Pod>(group: &SimpleCommunicator, mine: T) -> Vec<T> {
    let mut all = vec![T::zeroed(); group.size() as usize];
    group.all_gather_into(bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut::<T, u8>(&mut all));
    all
}

impl Session {
    /// The items of all ranks, in the order of ranks.
    pub fn gather<T: Pod>(&self, mine: &[T]) -> Vec<T> {
        let lengths = self.allgather(size_of_val(mine) as i32);
        let mut total = 0;
        let starts = Vec::from_iter(lengths.iter().map(|length| {
            total += length;
            total - length
        }));
        let mut all = vec![T::zeroed(); total as usize / size_of::<T>()];
        if total > 0 {
            let mut parts = PartitionMut::new(bytemuck::cast_slice_mut::<T, u8>(&mut all), lengths, starts);
            // An empty slice's address can be 1, which Open MPI takes for MPI_IN_PLACE.
            let bytes = if mine.is_empty() { &[0u8][..0] } else { bytemuck::cast_slice(mine) };
            self.world.all_gather_varcount_into(bytes, &mut parts);
        }
        all
    }
}

/// Tells whether this call started it.
fn start_mpi() -> Result<bool, &'static str> {
    let ask = |question: unsafe extern "C" fn(*mut i32) -> i32| {
        let mut answer = 0;
        // SAFETY: each question is asked only when MPI allows it.
        unsafe { question(&mut answer) };
        answer != 0
    };
    if ask(ffi::MPI_Finalized) {
        return Err("MPI has already been started and ended in this process. Call spmd::run once, or start \
                    MPI yourself before the first call. In tests, use spmd::test.");
    }
    if let Some((universe, _)) = mpi::initialize_with_threading(Threading::Funneled) {
        // Its destructor would finalise during a panic, and wait there for the other ranks.
        std::mem::forget(universe);
        return Ok(true);
    }
    if mpi::environment::threading_support() < Threading::Multiple && !ask(ffi::MPI_Is_thread_main) {
        return Err("another thread has started MPI. Call spmd::run on that one, or start MPI with \
                    MPI_THREAD_MULTIPLE.");
    }
    Ok(false)
}

impl Session {
    /// Starts MPI, unless the program has. The error says why it can't be used.
    pub fn start() -> Result<Self, &'static str> {
        if IN_SESSION.swap(true, Ordering::Acquire) {
            return Err("spmd::run is already running in this process. In tests, use spmd::test.");
        }
        let owns_mpi = start_mpi().inspect_err(|_| IN_SESSION.store(false, Ordering::Release))?;
        // Its own communicator, so that no message of the program's can pass for a packet.
        let world = SimpleCommunicator::world().duplicate();
        // SAFETY: MPI is running. Nothing here looks at return codes, whatever the program does.
        unsafe { ffi::MPI_Comm_set_errhandler(world.as_raw(), ffi::RSMPI_ERRORS_ARE_FATAL) };
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        job::join(rank);
        Ok(Self { world, host: OnceCell::new(), owns_mpi, rank, size })
    }

    pub fn end(self) {
        job::leave();
        let needs_pause = self.owns_mpi && self.size > 1 && self.library().starts_with("MPICH");
        drop((self.host, self.world));
        // MPICH 4.0 on UCX's TCP deadlocks if one rank finalises while another is still in its last
        // collective: that one answers the disconnect, and then gets no answer to its own.
        if needs_pause {
            std::thread::sleep(Duration::from_millis(50));
        }
        if self.owns_mpi {
            // SAFETY: MPI is running, and this consumes the only session.
            unsafe { ffi::MPI_Finalize() };
        }
        IN_SESSION.store(false, Ordering::Release);
    }

    pub fn communicator(&self) -> ffi::MPI_Comm {
        self.world.as_raw()
    }

    pub fn library(&self) -> String {
        let version = mpi::environment::library_version().unwrap_or_default();
        let name = version.split([',', '\n', '\0']).next().unwrap_or_default();
        name.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn allgather<T: Pod>(&self, mine: T) -> Vec<T> {
        allgather(&self.world, mine)
    }

    /// Gathers from the ranks of this host, in their order.
    pub fn allgather_on_host<T: Pod>(&self, mine: T) -> Vec<T> {
        allgather(self.host.get_or_init(|| self.world.split_shared(self.rank as i32)), mine)
    }

    pub fn all_on_host(&self, holds: bool) -> bool {
        !self.allgather_on_host(u8::from(holds)).contains(&0)
    }

    pub fn text_of_rank_zero(&self, text: String) -> String {
        let (root, mut len) = (self.world.process_at_rank(0), text.len() as u64);
        root.broadcast_into(&mut len);
        let mut bytes = text.into_bytes();
        bytes.resize(len as usize, 0);
        root.broadcast_into(&mut bytes[..]);
        String::from_utf8_lossy(&bytes).into()
    }

    /// Of the ranks that have something to say, the lowest says it. Tells whether any had.
    pub fn say_once(&self, message: Option<String>) -> bool {
        let speaking = self.allgather(u8::from(message.is_some()));
        let first = speaking.iter().position(|&speaks| speaks == 1);
        if let Some(message) = message.filter(|_| first == Some(self.rank)) {
            match speaking.iter().filter(|&&speaks| speaks == 1).count() - 1 {
                0 => job::say(message),
                others => job::say(format_args!("{message} (Likewise on {others} more rank(s).)")),
            }
        }
        first.is_some()
    }

    /// Fails on every rank, with one message, if it failed on any.
    pub fn agree<T>(&self, result: Result<T, String>, code: u8) -> Result<T, ExitCode> {
        let any_failed = self.say_once(result.as_ref().err().cloned());
        result.ok().filter(|_| !any_failed).ok_or(ExitCode::from(code))
    }
}
