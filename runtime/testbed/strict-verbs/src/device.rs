//! The exported calls that find, open and describe the device.
//!
//! Pointer arguments must be valid, as for libibverbs.

use crate::nic::{Counts, nic};
use crate::settings::SETTINGS;
use crate::verbs::{self, allocate};
use libc::{EINVAL, c_char, c_int, c_void};
use rdma_sys::{ibv_atomic_cap::*, ibv_context, ibv_device, ibv_device_attr, ibv_port_attr};
use std::{ffi::CStr, mem::zeroed, ptr, sync::LazyLock};

const NAME: &CStr = c"strict0";
const LINK_LAYER_INFINIBAND: u8 = 1;

/// The device, and the null that ends a list.
static DEVICES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    // SAFETY: all zeros is a valid device.
    let mut device: ibv_device = unsafe { zeroed() };
    device.node_type = rdma_sys::ibv_node_type::IBV_NODE_CA;
    copy_text(&mut device.name, NAME);
    [allocate(device) as usize, 0]
});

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
    let visible = caller_is_the_program();
    if let Some(count) = count {
        *count = visible.into();
    }
    DEVICES[usize::from(!visible)..].as_ptr()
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
    let mut context =
        ibv_context { device, cmd_fd: -1, async_fd: -1, num_comp_vectors: 1, ..unsafe { zeroed() } };
    context.ops.post_send = Some(verbs::post_send);
    context.ops.post_srq_recv = Some(verbs::post_srq_recv);
    context.ops.poll_cq = Some(verbs::poll_cq);
    allocate(context)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(_: Box<ibv_context>) -> c_int {
    let shared = &mut nic().shared;
    let counts = std::mem::take(&mut shared.counts);
    if SETTINGS.counts && counts != Counts::default() {
        crate::print_line(format!("strict-verbs counts: lid={}{counts}", shared.wire.lid));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(_: &ibv_context, out: *mut ibv_device_attr) -> c_int {
    let mut attr = ibv_device_attr {
        node_guid: u64::from(nic().shared.wire.lid).to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: 4096,
        max_qp: 1 << 16,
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
        max_srq: 1 << 16,
        max_srq_wr: SETTINGS.max_srq_wr as c_int,
        max_srq_sge: SETTINGS.max_sge as c_int,
        max_pkeys: 1,
        phys_port_cnt: 1,
        // SAFETY: the struct holds only integers.
        ..unsafe { zeroed() }
    };
    copy_text(&mut attr.fw_ver, c"strict");
    // SAFETY: the caller passes room for the struct.
    unsafe { out.write(attr) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(_: &ibv_context, port: u8, out: *mut ibv_port_attr) -> c_int {
    if port != 1 {
        return EINVAL;
    }
    let attr = ibv_port_attr {
        state: rdma_sys::ibv_port_state::IBV_PORT_ACTIVE,
        max_mtu: rdma_sys::ibv_mtu::IBV_MTU_4096,
        active_mtu: SETTINGS.mtu,
        gid_tbl_len: 1,
        max_msg_sz: SETTINGS.max_msg_sz,
        pkey_tbl_len: 1,
        lid: nic().shared.wire.lid,
        // One lane at the lowest speed, with the link up.
        active_width: 1,
        active_speed: 1,
        phys_state: 5,
        link_layer: LINK_LAYER_INFINIBAND,
        // SAFETY: the struct holds only integers.
        ..unsafe { zeroed() }
    };
    // The exported symbol fills in an older, shorter struct.
    let length = std::mem::offset_of!(ibv_port_attr, flags);
    // SAFETY: the caller passes room for at least that struct.
    unsafe { ptr::copy_nonoverlapping((&raw const attr).cast::<u8>(), out.cast(), length) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(_: &ibv_context, port: u8, index: c_int, gid: &mut [u8; 16]) -> c_int {
    *gid = ((0xfe80 << 112) | u128::from(nic().shared.wire.lid)).to_be_bytes();
    if (port, index) == (1, 0) { 0 } else { -1 }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(_: &ibv_context, port: u8, index: c_int, pkey: &mut u16) -> c_int {
    *pkey = 0xffff;
    if (port, index) == (1, 0) { 0 } else { -1 }
}
