//! Makes one machine count as several hosts, through MPI's profiling interface.

use crate::settings::SETTINGS;
use libc::{c_int, c_void};
use std::ffi::CStr;

#[derive(Clone, Copy)]
pub enum Placement {
    Even,
    /// The blocks grow as 1, 3, 5 ...
    Uneven,
    RoundRobin,
}

/// A pointer in Open MPI and an int in MPICH. Either travels in one register.
type Handle = usize;

/// Looked up late, so that the library links no MPI and serves any.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn mpi_function<F>(name: &CStr) -> F {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    require!(!address.is_null(), "the program's MPI has no {name:?}");
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

/// How a program asks which ranks share its host.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_split_type(
    group: Handle,
    kind: c_int,
    key: c_int,
    info: Handle,
    part: *mut c_void,
) -> c_int {
    type SplitType = unsafe extern "C" fn(Handle, c_int, c_int, Handle, *mut c_void) -> c_int;
    type Split = unsafe extern "C" fn(Handle, c_int, c_int, *mut c_void) -> c_int;
    type Query = unsafe extern "C" fn(Handle, &mut c_int) -> c_int;
    let (hosts, mut rank, mut size) = (c_int::from(SETTINGS.hosts), 0, 1);
    // SAFETY: these are the standard's signatures, and the arguments are the caller's.
    unsafe {
        if hosts == 0 {
            return mpi_function::<SplitType>(c"PMPI_Comm_split_type")(group, kind, key, info, part);
        }
        mpi_function::<Query>(c"PMPI_Comm_rank")(group, &mut rank);
        mpi_function::<Query>(c"PMPI_Comm_size")(group, &mut size);
        let host = match SETTINGS.placement {
            Placement::Even => rank * hosts / size,
            Placement::Uneven => (rank * hosts * hosts / size).isqrt(),
            Placement::RoundRobin => rank % hosts,
        };
        mpi_function::<Split>(c"PMPI_Comm_split")(group, host, key, part)
    }
}
