//! A reliable connection and its state machine.

use crate::{
    device::gid_of, faults::Faults, quota::Share, requester::SendQueue, responder::Responder,
    settings::SETTINGS,
};
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_cap, ibv_qp_state::*};

#[derive(Default)]
pub struct Connection {
    pub state: u32,
    pub access: u32,
    pub pkey: u16,
    pub peer_lid: u16,
    pub peer_qp: u32,
    pub mtu: u8,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub read_depth: u8,
    pub responder_depth: u8,
    pub timeout: u8,
    pub retries: u8,
}

pub struct QueuePair {
    pub number: u32,
    /// Of the program's `ibv_qp`.
    pub address: usize,
    pub _share: Share,
    pub pd: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: u32,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    pub connection: Connection,
    pub sends: SendQueue,
    pub responder: Responder,
    pub faults: Faults,
}

impl Connection {
    pub fn modify(&mut self, attr: &ibv_qp_attr, mask: Mask) {
        let (from, to) = (self.state, attr.qp_state);
        let (required, optional) = masks(from, to);
        let missing = (required | Mask::IBV_QP_STATE).0 & !mask.0;
        require!(missing == 0, "QP state {from} to {to}: missing attribute mask {missing:#x}");
        let extra = mask.0 & !(required | optional | Mask::IBV_QP_STATE).0;
        require!(extra == 0, "QP state {from} to {to}: attribute mask {extra:#x} is not allowed");

        let given = |bit: Mask| mask.0 & bit.0 != 0;
        let depth = u32::from(SETTINGS.read_depth);
        for (bit, name, value, range) in [
            (Mask::IBV_QP_PORT, "port_num", attr.port_num.into(), 1..=1),
            (
                Mask::IBV_QP_PKEY_INDEX,
                "pkey_index",
                attr.pkey_index.into(),
                0..=SETTINGS.pkeys.len() as u32 - 1,
            ),
            (Mask::IBV_QP_AV, "ah_attr.port_num", attr.ah_attr.port_num.into(), 1..=1),
            (Mask::IBV_QP_AV, "ah_attr.dlid", attr.ah_attr.dlid.into(), 1..=0xbfff),
            (Mask::IBV_QP_AV, "ah_attr.sl", attr.ah_attr.sl.into(), 0..=15),
            (Mask::IBV_QP_PATH_MTU, "path_mtu", attr.path_mtu, 1..=SETTINGS.mtu),
            (Mask::IBV_QP_RQ_PSN, "rq_psn", attr.rq_psn, 0..=0xff_ffff),
            (Mask::IBV_QP_SQ_PSN, "sq_psn", attr.sq_psn, 0..=0xff_ffff),
            (Mask::IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer.into(), 0..=31),
            (Mask::IBV_QP_TIMEOUT, "timeout", attr.timeout.into(), 0..=31),
            (Mask::IBV_QP_RETRY_CNT, "retry_cnt", attr.retry_cnt.into(), 0..=7),
            (Mask::IBV_QP_RNR_RETRY, "rnr_retry", attr.rnr_retry.into(), 0..=7),
            (Mask::IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr.max_rd_atomic.into(), 0..=depth),
            (
                Mask::IBV_QP_MAX_DEST_RD_ATOMIC,
                "max_dest_rd_atomic",
                attr.max_dest_rd_atomic.into(),
                0..=depth,
            ),
        ] {
            require!(!given(bit) || range.contains(&value), "{name} {value} is outside {range:?}");
        }

        self.state = to;
        if given(Mask::IBV_QP_ACCESS_FLAGS) {
            self.access = attr.qp_access_flags;
        }
        if given(Mask::IBV_QP_PKEY_INDEX) {
            self.pkey = SETTINGS.pkeys[usize::from(attr.pkey_index)];
            require!(self.pkey & 0x7fff != 0, "pkey_index {} names an empty entry", attr.pkey_index);
        }
        if to == IBV_QPS_RTR {
            let path = &attr.ah_attr;
            require!(path.is_global != 0 || !SETTINGS.grh_required, "this port needs a global route");
            // SAFETY: any bytes are a GID.
            let dgid = unsafe { path.grh.dgid.raw };
            require!(
                path.is_global == 0 || dgid == gid_of(path.dlid),
                "dgid is not that of LID {}",
                path.dlid
            );
            self.peer_lid = attr.ah_attr.dlid;
            self.peer_qp = attr.dest_qp_num;
            self.mtu = attr.path_mtu as u8;
            self.receive_psn = attr.rq_psn;
            self.responder_depth = attr.max_dest_rd_atomic;
        } else if to == IBV_QPS_RTS {
            self.send_psn = attr.sq_psn;
            self.read_depth = attr.max_rd_atomic;
            (self.timeout, self.retries) = (attr.timeout, attr.retry_cnt);
        }
    }
}

/// The required and the optional attributes of a transition.
fn masks(from: u32, to: u32) -> (Mask, Mask) {
    match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_INIT) => {
            (Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS, Mask(0))
        }
        (IBV_QPS_INIT, IBV_QPS_RTR) => (
            Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN
                | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                | Mask::IBV_QP_MIN_RNR_TIMER,
            Mask::IBV_QP_ACCESS_FLAGS | Mask::IBV_QP_PKEY_INDEX,
        ),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (
            Mask::IBV_QP_SQ_PSN
                | Mask::IBV_QP_TIMEOUT
                | Mask::IBV_QP_RETRY_CNT
                | Mask::IBV_QP_RNR_RETRY
                | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
            Mask::IBV_QP_CUR_STATE | Mask::IBV_QP_ACCESS_FLAGS | Mask::IBV_QP_MIN_RNR_TIMER,
        ),
        (_, IBV_QPS_ERR) => (Mask(0), Mask(0)),
        _ => violation!("wrong state transition of a QP, from {from} to {to}"),
    }
}
