//! `spmd::Heap` as the allocator of a program that has no runtime.

use std::alloc::{Layout, alloc, dealloc};
use std::hint::black_box;
use std::io::{Read, Write, pipe};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

#[global_allocator]
static HEAP: spmd::Heap = spmd::Heap::new();

const MIB: usize = 1 << 20;

/// The ranges of the arena's mappings.
fn shared() -> Vec<std::ops::Range<usize>> {
    let range = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:spmd")).map(range).collect()
}

fn is_shared(data: &[u8]) -> bool {
    shared().iter().any(|range| range.contains(&data.as_ptr().addr()))
}

/// One of the sizes in /proc/self/status, in bytes.
fn status(key: &str) -> usize {
    let text = std::fs::read_to_string("/proc/self/status").unwrap();
    text.split_whitespace().skip_while(|word| *word != key).nth(1).unwrap().parse::<usize>().unwrap() << 10
}

fn all(data: &[u8], value: u8) -> bool {
    data.chunks(4096).all(|chunk| chunk == &[value; 4096][..chunk.len()])
}

fn limit(resource: Resource, most: usize) {
    setrlimit(resource, Rlimit { current: Some(most as u64), ..getrlimit(resource) }).unwrap();
}

/// Returns a wait for the child, which fails if `body` did or takes a minute.
fn fork(body: impl FnOnce()) -> Box<dyn FnOnce()> {
    // SAFETY: the child uses only the allocator and system calls, and never returns.
    let child = Pid::from_raw(unsafe { libc::fork() }).unwrap_or_else(|| unsafe {
        libc::alarm(60);
        libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
    });
    Box::new(move || {
        assert_eq!(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0))
    })
}

/// Away from the other tests' blocks, and free to lower its limits.
fn in_a_process(body: impl FnOnce()) {
    fork(body)()
}

#[test]
fn only_large_blocks_are_shared_and_any_alignment_is_kept() {
    assert_eq!([32 << 10, (32 << 10) - 1].map(|len| is_shared(&vec![1; len])), [true, false]);
    for align in [8, 4096, 8192, 4 * MIB] {
        let layout = Layout::from_size_align(MIB + 1, align).unwrap();
        // SAFETY: the size is not zero, and the memory is freed with its own layout.
        unsafe {
            let start = alloc(layout);
            assert!(!start.is_null() && start.addr().is_multiple_of(align));
            start.write_bytes(1, layout.size());
            dealloc(start, layout);
        }
    }
}

/// Makes, resizes and frees vectors, each of one value, and passes some on through `pool`.
fn churn(seed: u64, pool: &std::sync::Mutex<Vec<(u8, Vec<u8>)>>) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..400 {
        let (len, value) = (2f64.powf(13.0 + 8.0 * random.f64()) as usize, random.u8(1..));
        let taken = pool.lock().unwrap().pop_if(|_| random.u8(..4) > 0);
        let (old, mut data) = taken.unwrap_or_else(|| (0, vec![0; len / 2]));
        data.reserve_exact(len.saturating_sub(data.len()));
        data.resize(len, old);
        data.shrink_to_fit();
        assert!(all(&data, old), "{len} bytes");
        data.fill(value);
        pool.lock().unwrap().extend((random.u8(..4) > 0).then_some((value, data)));
    }
}

#[test]
fn threads_resize_and_free_each_others_blocks() {
    let pool = &std::sync::Mutex::default();
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed, pool))));
}

#[test]
fn freed_blocks_are_reused_and_few_are_kept() {
    in_a_process(|| {
        let starts = [MIB, MIB - 5000].map(|len| {
            let block = black_box(vec![1u8; len]);
            block.as_ptr().addr()
        });
        assert_eq!(starts[0], starts[1]);
        drop(black_box(Vec::from_iter((1..60).map(|mib| Vec::<u8>::with_capacity(mib * MIB)))));
        let kept: usize = shared().iter().map(|range| range.len()).sum();
        assert!((64 * MIB..=129 * MIB).contains(&kept), "{kept}");
    });
}

#[test]
fn a_child_has_a_private_copy_as_of_the_fork() {
    let (mut data, (mut changed, mut tell)) = (vec![1u8; 3 * MIB], pipe().unwrap());
    let wait = fork(|| {
        changed.read_exact(&mut [0]).unwrap();
        assert!(all(&data, 1) && !is_shared(&data));
        data.fill(3);
        let mut own = vec![4; MIB];
        in_a_process(|| {
            assert!(all(&data, 3) && all(&own, 4));
            own.fill(5);
        });
        data.resize(9 * MIB, 3);
        assert!(all(&data, 3) && all(&own, 4) && is_shared(&data));
        drop(std::mem::take(&mut data));
    });
    data.fill(2);
    tell.write_all(&[0]).unwrap();
    wait();
    assert!(all(&data, 2));
}

#[test]
fn a_fork_copies_only_what_has_been_touched() {
    in_a_process(|| {
        let (mut sparse, before) = (vec![0u8; 1024 * MIB], status("RssAnon:"));
        sparse[700 * MIB + 1] = 7;
        in_a_process(|| {
            assert!(status("RssAnon:") < before + 8 * MIB);
            assert_eq!(black_box(&sparse)[700 * MIB..][..3], [0, 7, 0]);
        });
        assert!(status("RssShmem:") < 8 * MIB);
    });
}

#[test]
fn a_child_can_allocate_whatever_other_threads_were_doing() {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for len in (MIB / 16..MIB).step_by(9999).cycle().take_while(|_| !is_over.load(Ordering::Relaxed))
            {
                black_box(Vec::<u8>::with_capacity(len));
            }
        });
        let outcome = catch_unwind(|| (0..30).for_each(|_| in_a_process(|| assert!(all(&vec![1; MIB], 1)))));
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn a_command_gets_its_long_argument_with_or_without_pre_exec() {
    for forks in [false, true] {
        let (text, mut command) = ("x".repeat(100_000), Command::new("printf"));
        let mut seen = vec![1u8; MIB];
        let check = move || {
            if std::mem::take(&mut seen[MIB - 1]) == 1 {
                Ok(())
            } else {
                Err(std::io::ErrorKind::Other.into())
            }
        };
        if forks {
            // SAFETY: the closure only reads and writes its own memory.
            unsafe { command.pre_exec(check) };
        }
        command.args(["%s", &text]);
        (0..2).for_each(|_| assert!(command.output().unwrap().stdout == text.as_bytes()));
    }
}

#[test]
fn the_system_serves_where_a_limit_stops_the_arena() {
    for (resource, most) in [(Resource::Fsize, MIB), (Resource::Nofile, 0)] {
        in_a_process(|| {
            let before = getrlimit(resource);
            limit(resource, most);
            let mut data = vec![1; 2 * MIB];
            data.resize(5 * MIB, 1);
            setrlimit(resource, before).unwrap();
            assert!(all(&data, 1) && !is_shared(&data));
            assert!(is_shared(&data.clone()));
        });
    }
}

#[test]
fn most_mappings_are_left_to_others() {
    let most: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    in_a_process(|| {
        let count = most.min(70_000);
        let blocks = black_box(Vec::from_iter((0..count).map(|_| Vec::<u8>::with_capacity(32 << 10))));
        assert!(blocks.len() == count && shared().len() <= most / 4 + 10);
    });
}

#[test]
fn what_the_system_would_refuse_is_refused() {
    in_a_process(|| {
        let reserves = |len| black_box(Vec::<u8>::new()).try_reserve_exact(len).is_ok();
        assert!(!reserves(isize::MAX as usize) && !reserves(1 << 60));
        let overcommits = std::fs::read_to_string("/proc/sys/vm/overcommit_memory").unwrap().trim() == "1";
        assert_eq!(reserves(1 << 44), overcommits);
        // The second fits only once the first has really been freed.
        limit(Resource::As, status("VmSize:") + 150 * MIB);
        assert_eq!([100, 70, 200].map(|mib| reserves(mib * MIB)), [true, true, false]);
        // So do these, which are the system's.
        black_box(Vec::from_iter((0..10_000).map(|_| Vec::<u8>::with_capacity(12_000))));
    });
}

#[test]
fn a_vector_shrinks_without_room_for_a_copy() {
    in_a_process(|| {
        let mut data = vec![1u8; 16 * MIB];
        limit(Resource::As, status("VmSize:") + MIB);
        data.truncate(8 * MIB);
        data.shrink_to_fit();
        assert!(all(&data, 1));
    });
}
