//! The exported calls that make and destroy resources, and the three of the data path.
//!
//! Pointer arguments must be valid, as for libibverbs.

use crate::completion::{CompletionQueue, Frees, Receive, ReceiveQueue};
use crate::device::Kind;
use crate::memory::{LOCAL_WRITE, RELAXED_ORDERING, RKEY_BIT, Region};
use crate::nic::{nic, ring_doorbell};
use crate::queue_pair::QueuePair;
use crate::quota::Share;
use crate::settings::SETTINGS;
use libc::{EINVAL, ENOMEM, c_int, c_void};
use rdma_sys::{
    ibv_context, ibv_cq, ibv_mr, ibv_pd, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask, ibv_qp_init_attr,
};
use rdma_sys::{
    ibv_qp_type::IBV_QPT_RC, ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_srq, ibv_srq_init_attr, ibv_wc,
};
use std::{mem::zeroed, ptr, time::Instant};

pub fn allocate<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

fn fail<T>(errno: c_int) -> *mut T {
    // SAFETY: the address of this thread's errno is always valid.
    unsafe { *libc::__errno_location() = errno };
    ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    allocate(ibv_pd { context, handle: nic().new_handle() })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Box<ibv_pd>) -> c_int {
    let nic = nic();
    let mut users = (nic.qps.values().map(|qp| qp.pd))
        .chain(nic.shared.srqs.values().map(|srq| srq.pd))
        .chain(nic.shared.memory.regions.values().map(|region| region.pd));
    require!(users.all(|user| user != pd.handle), "deallocating a PD that is in use");
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(pd: &mut ibv_pd, addr: *mut c_void, length: usize, access: u32) -> *mut ibv_mr {
    let mut nic = nic();
    let (lkey, start) = (nic.new_handle(), addr as u64);
    let region = Region { pd: pd.handle, start, end: start.saturating_add(length as u64), access };
    if !nic.shared.memory.register(lkey, region) {
        drop(nic);
        return fail(ENOMEM);
    }
    nic.shared.counts.registrations += 1;
    nic.shared.counts.relaxed += u64::from(access & RELAXED_ORDERING != 0);
    nic.shared.counts.most_pinned = nic.shared.counts.most_pinned.max(nic.shared.memory.pinned());
    allocate(ibv_mr { context: pd.context, pd, addr, length, handle: lkey, lkey, rkey: lkey ^ RKEY_BIT })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Box<ibv_mr>) -> c_int {
    let nic = &mut *nic();
    for qp in nic.qps.values_mut() {
        let mut receives = nic.shared.srq(qp.srq).posted.iter().flat_map(|receive| &receive.buffers);
        require!(
            !qp.sends.uses(mr.lkey) && receives.all(|buffer| buffer.lkey != mr.lkey),
            "deregistering memory at {:?} with a request in flight",
            mr.addr
        );
        if qp.responder.hides(mr.rkey) {
            qp.responder.reveal_writes();
        }
    }
    require!(nic.shared.memory.regions.remove(&mr.lkey).is_some(), "deregistering memory twice");
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut c_void,
    vector: c_int,
) -> *mut ibv_cq {
    if !(1..=SETTINGS.max_cqe).contains(&cqe) || !channel.is_null() || vector != 0 {
        return fail(EINVAL);
    }
    let mut nic = nic();
    let handle = nic.new_handle();
    nic.shared.cqs.insert(handle, CompletionQueue { capacity: cqe as usize, entries: Default::default() });
    // SAFETY: all zeros is valid for the other fields.
    allocate(ibv_cq { context, cq_context, handle, cqe, ..unsafe { zeroed() } })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(cq: Box<ibv_cq>) -> c_int {
    let mut nic = nic();
    let mut users = nic.qps.values().flat_map(|qp| [qp.send_cq, qp.receive_cq]);
    require!(users.all(|user| user != cq.handle), "destroying a CQ that a QP uses");
    nic.shared.cqs.remove(&cq.handle);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_srq(pd: &mut ibv_pd, init: &ibv_srq_init_attr) -> *mut ibv_srq {
    let (free_slots, max_sge) = (init.attr.max_wr, init.attr.max_sge);
    if !(1..=Kind::of(pd.context).max_srq_wr()).contains(&free_slots) || max_sge > SETTINGS.max_sge {
        return fail(EINVAL);
    }
    let mut nic = nic();
    let handle = nic.new_handle();
    nic.shared
        .srqs
        .insert(handle, ReceiveQueue { pd: pd.handle, max_sge, free_slots, posted: Default::default() });
    // SAFETY: all zeros is valid for the other fields.
    allocate(ibv_srq {
        context: pd.context,
        srq_context: init.srq_context,
        pd,
        handle,
        ..unsafe { zeroed() }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_srq(srq: Box<ibv_srq>) -> c_int {
    let mut nic = nic();
    require!(nic.qps.values().all(|qp| qp.srq != srq.handle), "destroying an SRQ that a QP uses");
    nic.shared.srqs.remove(&srq.handle);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(pd: &mut ibv_pd, init: &mut ibv_qp_init_attr) -> *mut ibv_qp {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, mut cap, qp_type, sq_sig_all } = *init;
    require!(qp_type == IBV_QPT_RC && !srq.is_null(), "only RC with an SRQ is modelled");
    if cap.max_send_wr > SETTINGS.max_qp_wr
        || cap.max_send_sge > SETTINGS.max_sge
        || cap.max_inline_data > SETTINGS.max_inline
    {
        return fail(EINVAL);
    }
    let mut nic = nic();
    let Some(share) = Share::take(&nic.shared.wire.folder) else {
        drop(nic);
        return fail(ENOMEM);
    };
    cap.max_inline_data = cap.max_inline_data.min(SETTINGS.grant_inline);
    init.cap = cap;
    let number = nic.new_handle();
    // SAFETY: all zeros is valid for the other fields.
    let rest = unsafe { zeroed() };
    let made = allocate(ibv_qp {
        context: pd.context,
        qp_context,
        pd,
        send_cq,
        recv_cq,
        srq,
        qp_num: number,
        qp_type,
        ..rest
    });
    // SAFETY: the caller passes live queues.
    let handles = unsafe { ((*send_cq).handle, (*recv_cq).handle, (*srq).handle) };
    let qp = QueuePair {
        number,
        address: made as usize,
        _share: share,
        pd: pd.handle,
        send_cq: handles.0,
        receive_cq: handles.1,
        srq: handles.2,
        cap,
        signal_all: sq_sig_all != 0,
        connection: Default::default(),
        sends: Default::default(),
        responder: Default::default(),
        faults: Default::default(),
    };
    nic.qps.insert(number, qp);
    nic.shared.counts.queue_pairs += 1;
    made
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: &mut ibv_qp, attr: &ibv_qp_attr, mask: u32) -> c_int {
    let mut nic = nic();
    nic.qp(qp.qp_num).0.connection.modify(attr, ibv_qp_attr_mask(mask));
    qp.state = attr.qp_state;
    ring_doorbell(nic);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(qp: Box<ibv_qp>) -> c_int {
    let (mut nic, number) = (nic(), qp.qp_num);
    let (qp, shared) = nic.qp(number);
    qp.responder.shut_down(shared);
    // Drivers purge a destroyed QP's completions.
    let mut receives = 0;
    for cq in shared.cqs.values_mut() {
        cq.entries.retain(|completion| {
            let own = completion.entry.qp_num == number;
            receives += u32::from(own && matches!(completion.frees, Frees::ReceiveSlot));
            !own
        });
    }
    shared.srq(qp.srq).free_slots += receives;
    nic.qps.remove(&number);
    nic.destroyed_qps.insert(number);
    ring_doorbell(nic);
    0
}

/// Copies a request's list of buffers, less the empty ones.
unsafe fn buffers(list: *const ibv_sge, count: c_int, limit: u32) -> Vec<ibv_sge> {
    require!(count as u32 <= limit, "a request with {count} buffers on a queue that takes {limit}");
    // SAFETY: the caller's list has `count` entries.
    let list = (0..count as usize).map(|index| unsafe { list.add(index).read() });
    list.filter(|buffer| buffer.length > 0).collect()
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    require!(!bad_wr.is_null(), "null bad_wr");
    let mut nic = nic();
    // SAFETY: the caller passes a live QP and a valid chain.
    unsafe {
        let (qp, shared) = nic.qp((*qp).qp_num);
        shared.counts.doorbells += 1;
        while let Some(wr) = next.as_ref() {
            qp.post(wr, buffers(wr.sg_list, wr.num_sge, qp.cap.max_send_sge), shared);
            next = wr.next;
        }
    }
    ring_doorbell(nic);
    0
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    mut next: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    require!(!bad_wr.is_null(), "null bad_wr");
    let mut nic = nic();
    // SAFETY: the caller passes a live SRQ and a valid chain.
    unsafe {
        while let Some(wr) = next.as_ref() {
            let queue = nic.shared.srq((*srq).handle);
            require!(queue.free_slots > 0, "receive queue overflow");
            require!(wr.num_sge > 0, "a receive without a buffer");
            queue.free_slots -= 1;
            let (pd, buffers) = (queue.pd, buffers(wr.sg_list, wr.num_sge, queue.max_sge));
            nic.shared.memory.check_local(pd, &buffers, LOCAL_WRITE);
            nic.shared.srq((*srq).handle).posted.push_back(Receive { wr_id: wr.wr_id, buffers });
            next = wr.next;
        }
    }
    if SETTINGS.allow_rnr {
        ring_doorbell(nic);
    }
    0
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: the caller passes a live CQ.
    let handle = unsafe { (*cq).handle };
    let (mut nic, now, mut count) = (nic(), Instant::now(), 0);
    while count < room
        && !nic.shared.events.is_silent
        && let Some(completion) = nic.shared.cq(handle).pop(now)
    {
        let (qp, shared) = nic.qp(completion.entry.qp_num);
        match completion.frees {
            Frees::SendSlotsThrough(sequence) => qp.sends.free_through(sequence),
            Frees::ReceiveSlot => shared.srq(qp.srq).free_slots += 1,
            Frees::Nothing => {}
        }
        // SAFETY: the caller's array has `room` entries.
        unsafe { out.add(count as usize).write(completion.entry) };
        count += 1;
    }
    drop(nic);
    if count == 0 {
        // Unlike a real NIC, this one needs the CPU that a polling loop would keep.
        std::thread::yield_now();
    }
    count
}
