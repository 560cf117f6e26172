//! The exported calls that find, open and describe the device.
//!
//! Pointer arguments must be valid, as for libibverbs.

use crate::nic::{Counts, nic};
use crate::settings::SETTINGS;
use crate::verbs::{self, allocate};
use libc::{EINVAL, c_char, c_int, c_void};
use rdma_sys::{ibv_atomic_cap::*, ibv_context, ibv_device, ibv_device_attr, ibv_port_attr, verbs_context};
use std::{ffi::CStr, mem::offset_of, mem::zeroed, ptr, sync::LazyLock};

const NAME: &CStr = c"strict0";
const LINK_LAYER_INFINIBAND: u8 = 1;
const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

/// All lead to the same NIC, but a program should choose the first kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Strict,
    NoSrq,
    Ethernet,
    Iwarp,
    Twin,
}

impl Kind {
    pub fn name(self) -> &'static CStr {
        match self {
            Kind::Strict => NAME,
            Kind::NoSrq => c"nosrq0",
            Kind::Ethernet => c"ethernet0",
            Kind::Iwarp => c"iwarp0",
            Kind::Twin => c"strict1",
        }
    }

    pub fn of(context: *const ibv_context) -> Kind {
        // SAFETY: the caller passes an open context, whose device is one of `DEVICES`.
        unsafe { (*(*context).device.cast::<Device>()).1 }
    }

    pub fn max_srq_wr(self) -> u32 {
        if self == Kind::NoSrq { 0 } else { SETTINGS.max_srq_wr }
    }
}

#[repr(C)]
struct Device(ibv_device, Kind);

/// The decoys, the device, and the null that ends a list.
static DEVICES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let device = |&kind: &Kind| {
        // SAFETY: all zeros is a valid device.
        let mut device: ibv_device = unsafe { zeroed() };
        device.node_type = rdma_sys::ibv_node_type::IBV_NODE_CA;
        if kind == Kind::Iwarp {
            device.transport_type = rdma_sys::ibv_transport_type::IBV_TRANSPORT_IWARP;
        }
        copy_text(&mut device.name, kind.name());
        allocate(Device(device, kind)) as usize
    };
    SETTINGS.decoys.iter().chain(&[Kind::Strict]).map(device).chain([0]).collect()
});

pub fn gid_of(lid: u16) -> [u8; 16] {
    ((0xfe80 << 112) | u128::from(lid)).to_be_bytes()
}

fn copy_text(field: &mut [c_char], text: &CStr) {
    field[..text.count_bytes()].copy_from_slice(bytemuck::cast_slice(text.to_bytes()));
}

/// MPI libraries look for devices too, and would use calls that are not modelled.
fn caller_is_the_program() -> bool {
    let object_of = |address: *const c_void| {
        // SAFETY: `dladdr` takes any address and only fills in the struct.
        unsafe {
            let mut info: libc::Dl_info = zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        }
    };
    let mut frames = [ptr::null_mut(); 16];
    // SAFETY: the array has the length given, and `getauxval` has no preconditions.
    let (count, entry) =
        unsafe { (libc::backtrace(frames.as_mut_ptr(), 16), libc::getauxval(libc::AT_ENTRY)) };
    let own = object_of(NAME.as_ptr().cast());
    let mut objects = frames[..count as usize].iter().map(|&frame| object_of(frame));
    objects.find(|&object| object != own) == Some(object_of(entry as _))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Option<&mut c_int>) -> *const usize {
    let visible = if caller_is_the_program() { DEVICES.len() - 1 } else { 0 };
    if let Some(count) = count {
        *count = visible as c_int;
    }
    DEVICES[DEVICES.len() - 1 - visible..].as_ptr()
}

/// The list is static.
#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_list: *const usize) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: &ibv_device) -> *const c_char {
    device.name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    // SAFETY: all zeros is a valid context.
    let mut extended: verbs_context = unsafe { zeroed() };
    extended.sz = size_of::<verbs_context>();
    extended.query_port = Some(query_port);
    let context = &mut extended.context;
    (context.device, context.cmd_fd, context.num_comp_vectors) = (device, -1, 1);
    context.async_fd = crate::events::descriptor();
    context.abi_compat = usize::MAX as _;
    context.ops.post_send = Some(verbs::post_send);
    context.ops.post_srq_recv = Some(verbs::post_srq_recv);
    context.ops.poll_cq = Some(verbs::poll_cq);
    allocate(extended).wrapping_byte_add(offset_of!(verbs_context, context)).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: `ibv_open_device` allocated the struct around it.
    drop(unsafe {
        Box::from_raw(context.byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>())
    });
    let shared = &mut nic().shared;
    require!(shared.events.unacknowledged == 0, "an asynchronous event was never acknowledged");
    let counts = std::mem::take(&mut shared.counts);
    if SETTINGS.counts && counts != Counts::default() {
        crate::print_line(format!("strict-verbs counts: lid={}{counts}", shared.wire.lid));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(context: &ibv_context, out: *mut ibv_device_attr) -> c_int {
    let max_srq_wr = Kind::of(context).max_srq_wr() as c_int;
    let mut attr = ibv_device_attr {
        node_guid: u64::from(nic().shared.wire.lid).to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: 4096,
        max_qp: SETTINGS.max_qp.unwrap_or(1 << 16),
        max_qp_wr: SETTINGS.max_qp_wr as c_int,
        max_sge: SETTINGS.max_sge as c_int,
        max_sge_rd: SETTINGS.max_sge as c_int,
        max_cq: 1 << 16,
        max_cqe: SETTINGS.max_cqe,
        max_mr: 1 << 20,
        max_pd: 1 << 16,
        max_qp_rd_atom: SETTINGS.read_depth.into(),
        max_qp_init_rd_atom: SETTINGS.read_depth.into(),
        max_res_rd_atom: c_int::from(SETTINGS.read_depth) << 16,
        atomic_cap: if SETTINGS.atomics { IBV_ATOMIC_HCA } else { IBV_ATOMIC_NONE },
        max_srq: if max_srq_wr > 0 { 1 << 16 } else { 0 },
        max_srq_wr,
        max_srq_sge: SETTINGS.max_sge as c_int,
        max_pkeys: SETTINGS.pkeys.len() as u16,
        phys_port_cnt: 1,
        // SAFETY: the struct holds only integers.
        ..unsafe { zeroed() }
    };
    copy_text(&mut attr.fw_ver, c"strict");
    // SAFETY: the caller passes room for the struct.
    unsafe { out.write(attr) };
    0
}

/// The exported symbol fills in an older, shorter struct.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(context: *mut ibv_context, port: u8, out: *mut ibv_port_attr) -> c_int {
    // SAFETY: the caller passes room for at least that struct.
    unsafe { query_port(context, port, out, offset_of!(ibv_port_attr, flags)) }
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    out: *mut ibv_port_attr,
    room: usize,
) -> c_int {
    if port != 1 {
        return EINVAL;
    }
    let attr = ibv_port_attr {
        state: rdma_sys::ibv_port_state::IBV_PORT_ACTIVE,
        max_mtu: rdma_sys::ibv_mtu::IBV_MTU_4096,
        active_mtu: SETTINGS.mtu,
        gid_tbl_len: 1,
        max_msg_sz: SETTINGS.max_msg_sz,
        pkey_tbl_len: SETTINGS.pkeys.len() as u16,
        lid: nic().shared.wire.lid,
        // One lane at the lowest speed, with the link up.
        active_width: 1,
        active_speed: 1,
        phys_state: 5,
        link_layer: if matches!(Kind::of(context), Kind::Ethernet | Kind::Iwarp) {
            LINK_LAYER_ETHERNET
        } else {
            LINK_LAYER_INFINIBAND
        },
        flags: if SETTINGS.grh_required { GRH_REQUIRED } else { 0 },
        // SAFETY: the struct holds only integers.
        ..unsafe { zeroed() }
    };
    let length = room.min(size_of_val(&attr));
    // SAFETY: the caller passes so much room.
    unsafe { ptr::copy_nonoverlapping((&raw const attr).cast::<u8>(), out.cast(), length) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(_: &ibv_context, port: u8, index: c_int, gid: &mut [u8; 16]) -> c_int {
    *gid = gid_of(nic().shared.wire.lid);
    if (port, index) == (1, 0) { 0 } else { -1 }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(_: &ibv_context, port: u8, index: c_int, pkey: &mut u16) -> c_int {
    let Some(entry) = SETTINGS.pkeys.get(index as usize).filter(|_| port == 1) else { return -1 };
    *pkey = entry.to_be();
    0
}
