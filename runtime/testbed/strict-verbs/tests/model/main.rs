//! The model catches what it should, and reorders what it says.

mod rig;

use rdma_sys::ibv_wr_opcode::{
    IBV_WR_ATOMIC_FETCH_AND_ADD as ADD, IBV_WR_RDMA_READ as READ, IBV_WR_RDMA_WRITE as WRITE,
    IBV_WR_SEND_WITH_IMM as SEND,
};
use rdma_sys::{ibv_qp_state::*, ibv_wc_status::*, *};
use rig::{ALL_ACCESS, Rig, SIGNALLED, WORDS, case, on_model, rerun, stderr_of_success};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, process::Stdio, ptr, thread, time::Duration};

/// The expected message, and the mistake.
const VIOLATIONS: &[(&str, fn())] = &[
    ("send queue overflow", || {
        let rig = Rig::looped();
        (0..4).for_each(|_| rig.post(READ, 0, 1, 1, 0));
        thread::sleep(Duration::from_millis(20));
        rig.post(READ, 0, 1, 1, 0);
    }),
    ("CQ overrun", || {
        let rig = Rig::looped();
        for _ in 0..3 {
            rig.post_receive(1, 1);
            rig.post(SEND, 0, 0, 1, SIGNALLED);
        }
    }),
    ("receiver not ready", || Rig::looped().run(SEND, 0, 0, 1)),
    ("over-long message", || Rig::looped().run(WRITE, 0, 200, 129)),
    ("over-long inline", || Rig::looped().post(WRITE, 0, 8, 8, ibv_send_flags::IBV_SEND_INLINE.0)),
    ("out of bounds of the lkey", || Rig::looped().run(WRITE, WORDS - 1, 0, 2)),
    ("out of bounds of the rkey", || Rig::looped().run(READ, 0, WORDS - 1, 2)),
    ("bad rkey", || {
        let mut rig = Rig::looped();
        rig.peer[3] = rig.lkey().into();
        rig.run(WRITE, 0, 1, 1);
    }),
    ("request in flight", || {
        let rig = Rig::looped();
        rig.post(WRITE, 0, 1, 1, SIGNALLED);
        // SAFETY: the region is live.
        unsafe { ibv_dereg_mr(rig.mr) };
    }),
    ("not yet RTR", || Rig::new().connected_to(Some(Rig::new().own)).run(WRITE, 0, 1, 1)),
    ("null bad_wr", || {
        // SAFETY: the QP is live.
        unsafe { ibv_post_send(Rig::looped().qp, &mut std::mem::zeroed(), ptr::null_mut()) };
    }),
    ("wrong state transition", || Rig::new().modify(IBV_QPS_RTS, |_, _| {})),
    ("missing attribute", || Rig::new().modify(IBV_QPS_RTR, |_, mask| *mask = ibv_qp_attr_mask::IBV_QP_AV)),
    ("path_mtu 4", || Rig::new().modify(IBV_QPS_RTR, |attr, _| attr.path_mtu += 1)),
    ("retry_cnt 10", || {
        let rig = Rig::new();
        rig.modify(IBV_QPS_RTR, |_, _| {});
        rig.modify(IBV_QPS_RTS, |attr, _| attr.retry_cnt = 10);
    }),
    ("read-only memory", || {
        // SAFETY: registering touches no memory.
        unsafe { ibv_reg_mr(Rig::new().pd, c"text".as_ptr() as _, 4, ALL_ACCESS as _) };
    }),
];

#[test]
fn violations_abort_with_their_cause() {
    if let Some(case) = case() {
        // SAFETY: only turns off this process's core dump.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) };
        VIOLATIONS.iter().find(|(message, _)| *message == case).unwrap().1();
        // The NIC may be the one to notice.
        return thread::sleep(Duration::from_secs(30));
    }
    for (message, _) in VIOLATIONS {
        let folder = tempfile::tempdir().unwrap();
        let output = rerun(folder.path(), message, &[]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.starts_with("strict-verbs: ") && stderr.contains(message), "{message}: {stderr}");
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    }
}

/// Asserts that the attempt, given a new number each time, succeeds sooner or later.
fn happens(attempt: impl FnMut(u64) -> bool) {
    assert!((1..100_000).any(attempt));
}

#[test]
fn an_acknowledged_write_is_invisible_until_pushed() {
    on_model(&[("HIDE_US", "1000000000")], |rig| {
        rig.word(0).store(7, SeqCst);
        rig.post_receive(9, 1);
        for (target, push) in [(1, READ), (2, ADD), (3, SEND)] {
            rig.run(WRITE, 0, target, 1);
            assert_eq!(rig.word(target).load(SeqCst), 0);
            rig.run(push, 7, 8, 1);
            assert_eq!(rig.word(target).load(SeqCst), 7);
        }
    });
}

#[test]
fn the_end_of_a_write_lands_before_its_start() {
    on_model(&[], |rig| {
        happens(|round| {
            (0..128).for_each(|index| rig.word(index).store(round, SeqCst));
            rig.run(WRITE, 0, 128, 128);
            while rig.word(255).load(SeqCst) != round {
                thread::yield_now();
            }
            rig.word(128).load(SeqCst) != round
        })
    });
}

#[test]
fn a_write_overtakes_a_read_unless_fenced() {
    on_model(&[], |rig| {
        let overtakes = |round, flags| {
            rig.word(0).store(round, SeqCst);
            rig.post(READ, 2, 1, 1, 0);
            rig.post(WRITE, 0, 1, 1, SIGNALLED | flags);
            rig.completion();
            rig.word(2).load(SeqCst) == round
        };
        happens(|round| overtakes(round, 0));
        assert!(!(200_000..200_500).any(|round| overtakes(round, ibv_send_flags::IBV_SEND_FENCE.0)));
    });
}

#[test]
fn a_source_is_read_late_unless_inline() {
    on_model(&[], |rig| {
        let read_late = |round, flags| {
            rig.word(0).store(0, SeqCst);
            rig.post(WRITE, 0, 1, 1, flags);
            rig.word(0).store(round, SeqCst);
            rig.run(READ, 2, 1, 1);
            rig.word(2).load(SeqCst) == round
        };
        happens(|round| read_late(round, 0));
        assert!(!(1..500).any(|round| read_late(round, ibv_send_flags::IBV_SEND_INLINE.0)));
    });
}

#[test]
fn atomics_lose_updates_only_against_the_cpu() {
    on_model(&[], |rig| {
        for count in 0..100 {
            rig.run(ADD, 0, 1, 1);
            assert_eq!(rig.word(0).load(SeqCst), count);
        }
        happens(|_| {
            let mut expected = rig.word(1).load(SeqCst) + 1;
            rig.post(ADD, 0, 1, 1, SIGNALLED);
            for _ in 0..10_000 {
                rig.word(1).fetch_add(1, SeqCst);
                expected += 1;
            }
            rig.completion();
            rig.word(1).load(SeqCst) != expected
        });
    });
}

#[test]
fn settings_allow_waiting_sends_limit_pinning_and_count() {
    let settings = [("ALLOW_RNR", "1"), ("PIN_LIMIT", "1500000"), ("COUNTS", "1")];
    let stderr = on_model(&settings, |rig| {
        rig.word(0).store(7, SeqCst);
        rig.post(SEND, 0, 0, 1, 0);
        thread::sleep(Duration::from_millis(20));
        rig.post_receive(1, 2);
        let entry = rig.completion();
        assert_eq!((entry.byte_len, rig.word(1).load(SeqCst)), (8, 7));
        // SAFETY: the send had immediate data, and the resources are live.
        unsafe {
            assert_eq!(entry.imm_data_invalidated_rkey_union.imm_data, 77);
            assert!(ibv_reg_mr(rig.pd, (*rig.mr).addr, WORDS * 8, 0).is_null());
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOMEM));
            ibv_close_device((*rig.pd).context);
        }
    });
    if let Some(stderr) = stderr {
        let counts = "lid=1 send=1 write=0 read=0 fetch_add=0 cmp_swap=0 signalled=0 registrations=1 bytes=8 doorbells=1 ";
        assert!(stderr.starts_with(&format!("strict-verbs counts: {counts}")), "{stderr}");
    }
}

#[test]
fn a_destroyed_peer_gives_retry_exceeded_and_then_flushes() {
    on_model(&[], |other| {
        // SAFETY: the QP is live, and not used again.
        unsafe { ibv_destroy_qp(other.qp) };
        let rig = Rig::new().connected_to(Some(other.own));
        (0..2).for_each(|_| rig.post(WRITE, 0, 1, 1, 0));
        assert_eq!(rig.completion().status, IBV_WC_RETRY_EXC_ERR);
        assert_eq!(rig.completion().status, IBV_WC_WR_FLUSH_ERR);
    });
}

/// Trades values with the other process, and so also waits for it.
fn exchange(side: &str, step: &str, own: rig::Endpoint) -> rig::Endpoint {
    fs::write(format!("{step}-{side}"), bytemuck::bytes_of(&own)).unwrap();
    let other = format!("{step}-{}", if side == "a" { "b" } else { "a" });
    loop {
        match fs::read(&other).map(|bytes| bytemuck::try_pod_read_unaligned(&bytes)) {
            Ok(Ok(endpoint)) => return endpoint,
            _ => thread::sleep(Duration::from_millis(1)),
        }
    }
}

#[test]
fn two_processes_flood_each_other_and_one_exits() {
    let Some(side) = case() else {
        let folder = tempfile::tempdir().unwrap();
        let children = ["a", "b"].map(|side| {
            let mut command = rerun(folder.path(), side, &[("MAX_MSG_SZ", "1000000")]);
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        });
        for output in children.map(|child| child.wait_with_output().unwrap()) {
            stderr_of_success(output);
        }
        return;
    };
    let rig = Rig::new();
    let peer = exchange(&side, "address", rig.own);
    let rig = rig.connected_to(Some(peer));
    exchange(&side, "connected", rig.own);
    // Each write is larger than a socket's buffer.
    let half = WORDS / 2;
    (0..half).for_each(|index| rig.word(index).store(rig.own[0] + index as u64, SeqCst));
    for _ in 0..20 {
        (0..3).for_each(|_| rig.post(WRITE, 0, half, half, 0));
        rig.run(READ, 0, half, 1);
    }
    exchange(&side, "flooded", rig.own);
    assert!((0..half).all(|index| rig.word(half + index).load(SeqCst) == peer[0] + index as u64));
    if side == "a" {
        happens(|_| {
            rig.post(READ, 0, 0, 1, SIGNALLED);
            rig.completion().status == IBV_WC_RETRY_EXC_ERR
        });
    }
}
