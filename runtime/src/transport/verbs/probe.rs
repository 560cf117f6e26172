//! One end of a passing connection that carries one message, to show that two ports reach each other.
//!
//! The message fills a packet, since a switch whose MTU is too small drops only those.

use std::io;
use std::mem::zeroed;
use std::ptr::null_mut;

use rdma_sys::*;

use super::handshake::{GRH_REQUIRED, advance};
use super::networks::Candidate;
use super::objects::{Domain, Owned, Queues, check};
use super::partition;
use super::ports::Port;
use super::registration::{self, MemoryRegion};
use crate::memory::Span;
use crate::settings::Settings;
use crate::transport::Access;

/// 268 ms, on Soft-RoCE too: a repeated probe does no harm.
const ACK_TIMEOUT: u8 = 16;
/// Behind any connection's first, so that one which inherits the queue pair's number drops a late probe.
const SEQUENCE_NUMBER: u32 = 0xc0_0000;

const LARGEST_MTU: usize = 4096;

/// Fields drop in order: the queue pair before its queues, and those before the memory.
pub struct Probe {
    qp: Owned<ibv_qp>,
    queues: Queues,
    registration: MemoryRegion,
    memory: Vec<u8>,
    /// All but the destination.
    path: ibv_ah_attr,
    mtu: u32,
    largest_message: u32,
}

impl Probe {
    pub fn new(port: &Port, settings: &Settings) -> Result<Self, String> {
        let partition = partition::choose(port, settings.partition_key)?;
        Self::create(port, settings, partition)
            .map_err(|cause| registration::explain(&format!("make queues on {}", port.facts.device), &cause))
    }

    fn create(port: &Port, settings: &Settings, partition: u16) -> io::Result<Self> {
        use ibv_qp_attr_mask as Mask;
        let queues = Queues::new(Domain::new(port, settings)?, 1, 1)?;
        let mut memory = vec![0; LARGEST_MTU];
        // SAFETY: the bytes stay on the heap, untouched, for longer than their registration.
        let bytes = unsafe { Span::of_mut(&mut memory).lend() };
        let registration = queues.domain.register(bytes.source(), Access::LocalWrite)?;
        // SAFETY: all zeroes is valid for these blocks, and the queues and the memory outlive the pair.
        let (qp, mut path) = unsafe {
            queues.post_receive(0, bytes.start(), bytes.len(), registration.lkey)?;
            let mut attributes: ibv_qp_init_attr = zeroed();
            (attributes.send_cq, attributes.recv_cq) = (queues.cq.raw, queues.cq.raw);
            attributes.srq = queues.srq.raw;
            attributes.qp_type = ibv_qp_type::IBV_QPT_RC;
            (attributes.cap.max_send_wr, attributes.cap.max_send_sge) = (1, 1);
            let qp = ibv_create_qp(queues.domain.pd.raw, &mut attributes);
            (Owned::new(qp, ibv_destroy_qp)?, zeroed::<ibv_ah_attr>())
        };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        advance(&qp, ibv_qp_state::IBV_QPS_INIT, mask, |attributes| {
            attributes.pkey_index = partition;
            attributes.port_num = port.facts.number;
        })?;
        path.sl = settings.service_level;
        path.port_num = port.facts.number;
        let is_global = port.facts.link_layer == "Ethernet" || settings.gid_index.is_some();
        path.is_global = u8::from(is_global || port.link.flags & GRH_REQUIRED != 0);
        path.grh.sgid_index = port.facts.gid_index.unwrap_or(0);
        path.grh.hop_limit = u8::MAX;
        path.grh.traffic_class = settings.traffic_class;
        Ok(Self {
            qp,
            queues,
            registration,
            memory,
            path,
            mtu: port.link.active_mtu,
            largest_message: port.link.max_msg_sz,
        })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.qp.raw).qp_num }
    }

    /// On RoCE this looks for the peer's MAC address, and fails after a second without an answer.
    pub fn connect(&self, peer: &Candidate, number: u32) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let mask = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        advance(&self.qp, ibv_qp_state::IBV_QPS_RTR, mask, |attributes| {
            attributes.path_mtu = self.mtu.min(peer.mtu.into());
            attributes.dest_qp_num = number;
            attributes.rq_psn = SEQUENCE_NUMBER;
            // SAFETY: the block is plain integers.
            attributes.ah_attr = unsafe { (&raw const self.path).read() };
            attributes.ah_attr.dlid = peer.lid;
            attributes.ah_attr.is_global |= u8::from(peer.flags & GRH_REQUIRED != 0);
            attributes.ah_attr.grh.dgid = ibv_gid { raw: peer.gid };
        })?;
        let mask = Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        advance(&self.qp, ibv_qp_state::IBV_QPS_RTS, mask, |attributes| {
            attributes.timeout = ACK_TIMEOUT;
            attributes.retry_cnt = 7;
            attributes.sq_psn = SEQUENCE_NUMBER;
        })
    }

    /// Only one end sends, once both are connected. The acknowledgement proves the way back.
    pub fn send(&self, peer: &Candidate) -> io::Result<()> {
        let length = (128 << self.mtu.min(peer.mtu.into())).min(self.largest_message).min(LARGEST_MTU as u32);
        let mut piece = ibv_sge { addr: self.memory.as_ptr() as u64, length, lkey: self.registration.lkey };
        // SAFETY: all zeroes is a valid request, and the queue pair and the memory are alive.
        unsafe {
            let mut request: ibv_send_wr = zeroed();
            (request.sg_list, request.num_sge) = (&mut piece, 1);
            request.opcode = ibv_wr_opcode::IBV_WR_SEND;
            request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            check(ibv_post_send(self.qp.raw, &mut request, &mut null_mut()))
        }
    }

    /// Whether the message was acknowledged, when the NIC has finished with it. It tells only once.
    pub fn poll(&self) -> Option<bool> {
        // SAFETY: the queue is alive, and there is room for one completion.
        unsafe {
            let mut completion: ibv_wc = zeroed();
            let count = ibv_poll_cq(self.queues.cq.raw, 1, &mut completion);
            (count != 0).then_some(count == 1 && completion.status == ibv_wc_status::IBV_WC_SUCCESS)
        }
    }
}
