//! Makes reliable connections.
//!
//! Either end may start, or both at once. Each sends its [`Hello`] once. On the other's it readies
//! its queue pair and says so with an empty packet; on the other's empty packet it may post.
//!
//! An end without a queue pair to spare sends a refusal in place of its `Hello`. Nothing has been posted by
//! then, so the pair can take another route with its packets in order.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rdma_sys::*;

use super::connection::{Connection, LARGEST_INLINE};
use super::credits::Credits;
use super::objects::{Owned, check};
use super::signalled::SEND_QUEUE_DEPTH;
use super::{Verbs, partition, registration};
use crate::job;
use crate::memory::Source;
use crate::transport::{Header, MpiLink, RemoteAddress};

/// NICs differ, and tell only by refusing.
const INLINE_SIZES: [u32; 6] = [LARGEST_INLINE as u32, 128, 92, 60, 32, 0];
/// A lost packet is sent again after this time, doubled as often as a queue pair is told.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);
/// 4.3 s. A busy host delays Soft-RoCE's acknowledgements, and resending packets that were only
/// late can make it (Linux 6.1) deliver them twice.
const SOFTWARE_ACK_TIMEOUT: u8 = 20;
/// The most that three bits hold. For receiver-not-ready it means for ever.
const RETRIES: u8 = 7;
/// 0.64 ms.
const NOT_READY_PAUSE: u8 = 12;
const REFUSAL: [u8; 1] = [0];
/// `IBV_QPF_GRH_REQUIRED`, in a port's flags.
pub const GRH_REQUIRED: u8 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    gid: [u8; 16],
    /// Where the sender wants its credits returned.
    credit_address: u64,
    credit_key: u32,
    queue_pair: u32,
    lid: u32,
    mtu: u32,
    read_depth: u32,
    window: u32,
    partition_key: u32,
    port_flags: u32,
}

/// The least for which the last try comes `retry_time` after the first.
fn ack_timeout(retry_time: Duration) -> u8 {
    (1..31).find(|&power| TIMEOUT_UNIT * (1 << power) * u32::from(RETRIES) >= retry_time).unwrap_or(31)
}

impl Verbs {
    #[cold]
    pub fn connect(&mut self, peer: usize) {
        if self.connections[peer].is_some() || self.budget.is_refused(peer) {
            return;
        }
        self.connecting.push(peer);
        match self.budget.has_room().then(|| self.create_with_room()) {
            Some(Ok(connection)) => self.greet(peer, connection),
            Some(Err(cause)) if self.budget.is_unlimited() => job::abort(self.explain_creation(peer, &cause)),
            failed => {
                self.budget.refuse(peer, failed.and_then(Result::err));
                self.handshakes.push_back((peer, REFUSAL.into()));
            }
        }
    }

    /// NICs count a connection's queues as locked memory, which cached memory regions may have used up.
    pub(super) fn create_with_room(&mut self) -> io::Result<Connection> {
        self.create().or_else(|_| {
            self.registrations.forget_cached();
            self.create()
        })
    }

    pub(super) fn greet(&mut self, peer: usize, connection: Connection) {
        let hello = Hello {
            gid: self.port.facts.gid.map_or([0; 16], |gid| gid.octets()),
            credit_address: self.slots.credit_byte(peer) as u64,
            credit_key: self.slots.credit_key(),
            // SAFETY: the queue pair is alive.
            queue_pair: unsafe { (*connection.qp.raw).qp_num },
            lid: self.port.link.lid.into(),
            mtu: self.port.link.active_mtu,
            read_depth: self.port.device.max_qp_rd_atom.clamp(1, 255) as u32,
            window: self.pool.floor(),
            partition_key: self.partition_key().into(),
            port_flags: self.port.link.flags.into(),
        };
        self.connections[peer] = Some(Box::new(connection));
        self.budget.held += 1;
        self.handshakes.push_back((peer, bytemuck::bytes_of(&hello).into()));
    }

    pub fn connecting(&self) -> Option<usize> {
        self.connecting.first().copied()
    }

    /// Takes the steps that have come through MPI, and sends this rank's own. Tells `reroute` of each pair
    /// that gets no connection.
    pub fn shake_hands(&mut self, mpi: &mut MpiLink, mut reroute: impl FnMut(usize)) {
        while let Some((peer, step)) = mpi.handshakes.pop_front() {
            self.on_handshake(peer, &step);
        }
        for (peer, step) in self.handshakes.drain(..) {
            mpi.send(peer, Header::LINKS_OWN, Source::of(&step));
        }
        self.connecting.extract_if(.., |&mut peer| self.budget.is_refused(peer)).for_each(&mut reroute);
    }

    fn on_handshake(&mut self, peer: usize, step: &[u8]) {
        if step == REFUSAL && !self.budget.is_refused(peer) {
            match self.connections[peer].take() {
                Some(_) => self.budget.held -= 1,
                None => self.connecting.push(peer),
            }
            self.budget.note_refusal(peer);
        }
        self.connect(peer);
        if self.budget.is_refused(peer) {
            return;
        }
        if step.is_empty() {
            self.connecting.retain(|&other| other != peer);
            let connection = self.connection(peer);
            (connection.room, connection.is_ready) = (connection.depth, true);
            return;
        }
        let hello: Hello = Source::of(step).read();
        if let Some(conflict) = partition::conflict(self.partition_key(), hello.partition_key as u16) {
            job::abort(format_args!(
                "cannot connect {}:{} to rank {peer}: {conflict}. Set SPMD_PKEY to a partition of which \
                 both are full members, or use the transport mpi.",
                self.port.facts.device, self.port.facts.number
            ));
        }
        // On RoCE this asks the network for the peer's MAC address.
        let (start, mut ready) = (Instant::now(), self.make_ready(peer, &hello));
        while ready.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::TimedOut)
            && start.elapsed() < self.settings.retry_time
        {
            ready = self.make_ready(peer, &hello);
        }
        if let Err(cause) = ready {
            job::abort(format_args!(
                "cannot connect {} to rank {peer}: {cause}. Check that both ports are on one \
                 network, and name a device and GID index that reach it.",
                self.port.facts.device
            ));
        }
        self.handshakes.push_back((peer, Vec::new()));
    }

    fn partition_key(&self) -> u16 {
        partition::key_at(&self.port, self.partition_index)
    }

    /// Drivers give the same errors for a lack of queue pairs as for other causes, and no rank knows
    /// how many its neighbours hold. So this names `max_qp` whenever the job could have reached it.
    pub(super) fn explain_creation(&self, peer: usize, cause: &io::Error) -> String {
        let usual = registration::explain(&format!("make an RDMA connection for rank {peer}"), cause);
        let (size, limit) = (self.connections.len(), self.port.device.max_qp as usize);
        if size * size <= limit || !matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EINVAL)) {
            return usual;
        }
        let lazy = if self.connects_lazily() { "" } else { "set SPMD_CONNECT=lazy, " };
        format!(
            "a job of {size} ranks may be too large for the NIC: {} allows {limit} queue pairs (max_qp) \
             for all ranks of this host together, and this rank holds {}. If that is the limit met, \
             {lazy}run fewer ranks on each host, or use the transport auto. The failure was: {usual}",
            self.port.facts.device,
            self.connections.iter().flatten().count()
        )
    }

    fn create(&self) -> io::Result<Connection> {
        let depth = (SEND_QUEUE_DEPTH as u32).min(self.port.device.max_qp_wr as u32);
        let create_with = |inline: u32| {
            // SAFETY: all zeroes is a valid attribute block, and the queues outlive the pair.
            unsafe {
                let mut attributes: ibv_qp_init_attr = zeroed();
                attributes.send_cq = self.queues.cq.raw;
                attributes.recv_cq = self.queues.cq.raw;
                attributes.srq = self.queues.srq.raw;
                attributes.qp_type = ibv_qp_type::IBV_QPT_RC;
                attributes.cap.max_send_wr = depth;
                attributes.cap.max_send_sge = 1;
                attributes.cap.max_inline_data = inline;
                let qp = ibv_create_qp(self.queues.domain.pd.raw, &mut attributes);
                // The driver writes back what it granted, which may be less.
                Owned::new(qp, ibv_destroy_qp)
                    .map(|qp| (qp, attributes.cap.max_inline_data.min(inline) as usize))
            }
        };
        let [largest, smaller @ ..] = INLINE_SIZES;
        let (qp, inline) =
            smaller.iter().fold(create_with(largest), |made, &size| made.or_else(|_| create_with(size)))?;
        let mask = ibv_qp_attr_mask::IBV_QP_PKEY_INDEX
            | ibv_qp_attr_mask::IBV_QP_PORT
            | ibv_qp_attr_mask::IBV_QP_ACCESS_FLAGS;
        advance(&qp, ibv_qp_state::IBV_QPS_INIT, mask, |attributes| {
            attributes.pkey_index = self.partition_index;
            attributes.port_num = self.port.facts.number;
            attributes.qp_access_flags = self.queues.domain.full_access.0;
        })?;
        Ok(Connection::new(qp, inline, depth))
    }

    fn make_ready(&mut self, peer: usize, hello: &Hello) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let connection = self.connections[peer].as_mut().expect("made on first contact");
        let credit_byte = RemoteAddress { address: hello.credit_address, key: hello.credit_key.into() };
        connection.credits = Credits::new(self.pool.floor(), hello.window, credit_byte);
        let (port, settings) = (&self.port, &self.settings);
        let mask = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        advance(&connection.qp, ibv_qp_state::IBV_QPS_RTR, mask, |attributes| {
            // A larger MTU than either end's connects, then fails on the first long message.
            attributes.path_mtu = hello.mtu.min(port.link.active_mtu);
            attributes.dest_qp_num = hello.queue_pair;
            attributes.max_dest_rd_atomic = port.device.max_qp_rd_atom.clamp(1, 255) as u8;
            attributes.min_rnr_timer = NOT_READY_PAUSE;
            let path = &mut attributes.ah_attr;
            path.dlid = hello.lid as u16;
            path.sl = settings.service_level;
            path.port_num = port.facts.number;
            let is_required = (port.link.flags | hello.port_flags as u8) & GRH_REQUIRED != 0;
            if is_required || port.facts.link_layer == "Ethernet" || settings.gid_index.is_some() {
                path.is_global = 1;
                path.grh.dgid = ibv_gid { raw: hello.gid };
                path.grh.sgid_index = port.facts.gid_index.unwrap_or(0);
                path.grh.hop_limit = u8::MAX;
                path.grh.traffic_class = settings.traffic_class;
            }
        })?;
        let mask = Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        advance(&connection.qp, ibv_qp_state::IBV_QPS_RTS, mask, |attributes| {
            let least = if port.facts.software { SOFTWARE_ACK_TIMEOUT } else { 0 };
            attributes.timeout = ack_timeout(settings.retry_time).max(least);
            attributes.retry_cnt = RETRIES;
            attributes.rnr_retry = RETRIES;
            attributes.max_rd_atomic =
                hello.read_depth.min(port.device.max_qp_init_rd_atom.max(1) as u32) as u8;
        })
    }
}

pub(super) fn advance(
    qp: &Owned<ibv_qp>,
    state: ibv_qp_state::Type,
    mask: ibv_qp_attr_mask,
    fill: impl FnOnce(&mut ibv_qp_attr),
) -> io::Result<()> {
    // SAFETY: all zeroes is a valid attribute block.
    let mut attributes: ibv_qp_attr = unsafe { zeroed() };
    attributes.qp_state = state;
    fill(&mut attributes);
    let mask = mask | ibv_qp_attr_mask::IBV_QP_STATE;
    // SAFETY: the queue pair is alive.
    check(unsafe { ibv_modify_qp(qp.raw, &mut attributes, mask.0 as c_int) })
}
