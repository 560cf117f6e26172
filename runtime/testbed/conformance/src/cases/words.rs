//! A word is read or written in one access. A race shows a second one only once in many millions,
//! so the accesses are counted: each faults on a protected page, and is then single-stepped.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libc::{PROT_NONE, PROT_READ, PROT_WRITE, SIGSEGV, SIGTRAP, c_int, c_void};
use spmd::{Pod, Result};

use super::{Case, case};
use crate::context::Context;

pub const CASES: &[Case] = &[case!(take_one_access).on_request()];

const TRAP_FLAG: i64 = 1 << 8;
static PAGE: AtomicUsize = AtomicUsize::new(0);
static ACCESSES: AtomicUsize = AtomicUsize::new(0);

fn protect(access: c_int) {
    // SAFETY: the page belongs to a region that only this case uses.
    assert_eq!(unsafe { libc::mprotect(PAGE.load(SeqCst) as *mut c_void, 1, access) }, 0);
}

extern "C" fn step(signal: c_int, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the interrupted context.
    let flags = unsafe { &mut (*context).uc_mcontext.gregs[libc::REG_EFL as usize] };
    *flags ^= TRAP_FLAG;
    ACCESSES.fetch_add((signal == SIGSEGV).into(), SeqCst);
    protect(if signal == SIGSEGV { PROT_READ | PROT_WRITE } else { PROT_NONE });
}

fn accesses(body: &dyn Fn()) -> usize {
    // SAFETY: all zeroes is a valid action, and the handler has the signature that its flag asks for.
    unsafe {
        let mut actions: [libc::sigaction; 3] = std::mem::zeroed();
        let [stepping, on_fault, on_trap] = &mut actions;
        (stepping.sa_sigaction, stepping.sa_flags) = (step as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(SIGSEGV, stepping, on_fault);
        libc::sigaction(SIGTRAP, stepping, on_trap);
        protect(PROT_NONE);
        body();
        protect(PROT_READ | PROT_WRITE);
        libc::sigaction(SIGSEGV, on_fault, std::ptr::null_mut());
        libc::sigaction(SIGTRAP, on_trap, std::ptr::null_mut());
    }
    ACCESSES.swap(0, SeqCst)
}

fn count<T: Pod>(cx: &Context, value: T) -> Result<()> {
    let mut region = cx.world.region::<T>(1)?;
    PAGE.store(region.exclusive(|elements| elements.as_ptr() as usize)?, SeqCst);
    // The length is hidden from the optimiser, as it is in most programs.
    let (word, one) = (region.at(cx.me), std::hint::black_box(1));
    let counts = [
        accesses(&|| cx.world.put(word, &[value][..one]).unwrap()),
        accesses(&|| cx.world.get(word, &mut [value][..one]).unwrap()),
        accesses(&|| region.local().store(0, value)),
        accesses(&|| _ = region.local().load(0)),
    ];
    assert_eq!(counts, [1; 4], "put, get, store and load of {} bytes", size_of::<T>());
    region.free()
}

fn take_one_access(cx: &Context) -> Result<()> {
    count(cx, 1u64)?;
    count(cx, 1u32)?;
    count(cx, 1u16)?;
    count(cx, 1u8)
}
