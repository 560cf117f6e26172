//! A minimal verbs program, and the means to run it on the model.

use rdma_sys::{ibv_qp_attr_mask as Mask, ibv_qp_state::*, *};
use std::process::{Command, Output};
use std::{env, mem::zeroed, path::Path, ptr};

pub const SIGNALLED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;
pub const ALL_ACCESS: u32 = 0xf;
pub const WORDS: usize = 1 << 17;

/// The case that this process was started to play, if any.
pub fn case() -> Option<String> {
    env::var("MODEL_CASE").ok()
}

/// A command that runs the calling test again, on the model.
pub fn rerun(folder: &Path, case: &str, settings: &[(&str, &str)]) -> Command {
    let program = env::current_exe().unwrap();
    let mut command = Command::new(&program);
    command
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .current_dir(folder)
        .env("LD_PRELOAD", program.with_file_name("libspmd_strict_verbs.so"))
        .env("STRICT_VERBS_DIR", folder)
        .env("MODEL_CASE", case)
        .envs(settings.iter().map(|(name, value)| (format!("STRICT_VERBS_{name}"), value)));
    command
}

pub fn stderr_of_success(output: Output) -> String {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    stderr
}

/// Runs the body on the model, with a QP connected to itself. The parent gets its stderr.
pub fn on_model(settings: &[(&str, &str)], body: impl FnOnce(&Rig)) -> Option<String> {
    if case().is_some() {
        body(&Rig::looped());
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    Some(stderr_of_success(rerun(folder.path(), "", settings).output().unwrap()))
}

/// Where a QP and its memory are: LID, QP number, address and rkey.
pub type Endpoint = [u64; 4];

pub struct Rig {
    pub pd: *mut ibv_pd,
    pub cq: *mut ibv_cq,
    pub qp: *mut ibv_qp,
    pub mr: *mut ibv_mr,
    pub own: Endpoint,
    pub peer: Endpoint,
}

impl Rig {
    /// A QP in INIT, with a CQ of 4 entries.
    pub fn new() -> Rig {
        // SAFETY: a hung test ends itself; the rest is the usual set-up, and nothing is freed.
        unsafe {
            libc::alarm(120);
            let device = *ibv_get_device_list(ptr::null_mut());
            assert_eq!(std::ffi::CStr::from_ptr(ibv_get_device_name(device)), c"strict0");
            let context = ibv_open_device(device);
            let mut port: ibv_port_attr = zeroed();
            assert_eq!(ibv_query_port(context, 1, (&raw mut port).cast()), 0);
            let pd = ibv_alloc_pd(context);
            let cq = ibv_create_cq(context, 4, ptr::null_mut(), ptr::null_mut(), 0);
            let mut srq: ibv_srq_init_attr = zeroed();
            (srq.attr.max_wr, srq.attr.max_sge) = (4, 1);
            let srq = ibv_create_srq(pd, &mut srq);
            let mut init = ibv_qp_init_attr {
                send_cq: cq,
                recv_cq: cq,
                srq,
                qp_type: ibv_qp_type::IBV_QPT_RC,
                ..zeroed()
            };
            (init.cap.max_send_wr, init.cap.max_send_sge, init.cap.max_inline_data) = (4, 1, 61);
            assert!(ibv_create_qp(pd, &mut init).is_null());
            init.cap.max_inline_data = 60;
            let qp = ibv_create_qp(pd, &mut init);
            let memory = vec![0u64; WORDS].leak().as_mut_ptr();
            let mr = ibv_reg_mr(pd, memory.cast(), WORDS * 8, ALL_ACCESS as _);
            let own = [port.lid.into(), (*qp).qp_num.into(), memory as u64, (*mr).rkey.into()];
            let rig = Rig { pd, cq, qp, mr, own, peer: own };
            rig.modify(IBV_QPS_INIT, |_, _| {});
            rig
        }
    }

    pub fn looped() -> Rig {
        Rig::new().connected_to(None)
    }

    pub fn connected_to(mut self, peer: Option<Endpoint>) -> Rig {
        self.peer = peer.unwrap_or(self.own);
        self.modify(IBV_QPS_RTR, |_, _| {});
        self.modify(IBV_QPS_RTS, |_, _| {});
        self
    }

    pub fn modify(&self, qp_state: u32, change: impl FnOnce(&mut ibv_qp_attr, &mut Mask)) {
        // SAFETY: the struct holds only integers.
        let mut attr =
            ibv_qp_attr { qp_state, port_num: 1, qp_access_flags: ALL_ACCESS, ..unsafe { zeroed() } };
        (attr.ah_attr.dlid, attr.dest_qp_num) = (self.peer[0] as u16, self.peer[1] as u32);
        (attr.ah_attr.port_num, attr.path_mtu) = (1, ibv_mtu::IBV_MTU_1024);
        (attr.max_rd_atomic, attr.max_dest_rd_atomic) = (2, 2);
        let mut mask = match qp_state {
            IBV_QPS_INIT => Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            IBV_QPS_RTR => {
                Mask::IBV_QP_AV
                    | Mask::IBV_QP_PATH_MTU
                    | Mask::IBV_QP_DEST_QPN
                    | Mask::IBV_QP_RQ_PSN
                    | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                    | Mask::IBV_QP_MIN_RNR_TIMER
            }
            _ => {
                Mask::IBV_QP_SQ_PSN
                    | Mask::IBV_QP_TIMEOUT
                    | Mask::IBV_QP_RETRY_CNT
                    | Mask::IBV_QP_RNR_RETRY
                    | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            }
        };
        change(&mut attr, &mut mask);
        // SAFETY: the QP is live.
        let status = unsafe { ibv_modify_qp(self.qp, &mut attr, (mask | Mask::IBV_QP_STATE).0 as _) };
        assert_eq!(status, 0);
    }

    pub fn word(&self, index: usize) -> &std::sync::atomic::AtomicU64 {
        assert!(index < WORDS);
        // SAFETY: in bounds of memory that is never freed.
        unsafe { &*((self.own[2] + index as u64 * 8) as *const _) }
    }

    fn buffer(&self, first: usize, words: usize) -> ibv_sge {
        ibv_sge { addr: self.own[2] + first as u64 * 8, length: words as u32 * 8, lkey: self.lkey() }
    }

    pub fn lkey(&self) -> u32 {
        // SAFETY: the region is live.
        unsafe { (*self.mr).lkey }
    }

    /// Positions and lengths are in words. An atomic adds 1.
    pub fn post(&self, opcode: u32, local: usize, remote: usize, words: usize, send_flags: u32) {
        let mut buffer = self.buffer(local, words);
        let (remote_addr, rkey) = (self.peer[2] + remote as u64 * 8, self.peer[3] as u32);
        // SAFETY: all zeros is a valid request, and the QP is live.
        unsafe {
            let mut wr = ibv_send_wr { opcode, send_flags, sg_list: &mut buffer, num_sge: 1, ..zeroed() };
            wr.imm_data_invalidated_rkey_union.imm_data = 77;
            if opcode == ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD {
                wr.wr.atomic = atomic_t { remote_addr, rkey, compare_add: 1, swap: 0 };
            } else {
                wr.wr.rdma = rdma_t { remote_addr, rkey };
            }
            assert_eq!(ibv_post_send(self.qp, &mut wr, &mut ptr::null_mut()), 0);
        }
    }

    pub fn post_receive(&self, first: usize, words: usize) {
        let mut buffer = self.buffer(first, words);
        let mut wr = ibv_recv_wr { wr_id: 0, next: ptr::null_mut(), sg_list: &mut buffer, num_sge: 1 };
        // SAFETY: the QP and its SRQ are live.
        let status = unsafe { ibv_post_srq_recv((*self.qp).srq, &mut wr, &mut ptr::null_mut()) };
        assert_eq!(status, 0);
    }

    pub fn completion(&self) -> ibv_wc {
        // SAFETY: the CQ is live, and there is room for one entry.
        unsafe {
            let mut entry = zeroed();
            while ibv_poll_cq(self.cq, 1, &mut entry) == 0 {}
            entry
        }
    }

    pub fn run(&self, opcode: u32, local: usize, remote: usize, words: usize) {
        self.post(opcode, local, remote, words, SIGNALLED);
        assert_eq!(self.completion().status, ibv_wc_status::IBV_WC_SUCCESS);
    }
}
