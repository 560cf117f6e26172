//! Finds the RDMA ports of this host and puts the usable ones in order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::fs::read_to_string;
use std::io;
use std::mem::zeroed;
use std::net::Ipv6Addr;
use std::sync::Arc;

use rdma_sys::*;

use super::objects::{Owned, check};
use crate::settings::Settings;
use crate::transport::RdmaPort;

const ETHERNET: u8 = 2;
/// Its ports call themselves Ethernet, but connect only through a connection manager.
const IWARP: &str = "iWARP";

pub struct Port {
    pub facts: RdmaPort,
    pub context: Arc<Owned<ibv_context>>,
    pub device: ibv_device_attr,
    pub link: ibv_port_attr,
}

impl Port {
    pub fn has_atomics(&self) -> bool {
        self.device.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE
    }
}

/// The host's ports, and the indices of those that may be used, best first.
pub fn find(settings: &Settings) -> (Vec<Port>, Result<Vec<usize>, String>) {
    let (ports, complaints) = list(settings.gid_index);
    let usable = usable(&Vec::from_iter(ports.iter().map(|port| &port.facts)), complaints, settings);
    (ports, usable)
}

/// Every port that could be asked, and a complaint for each device that could not.
fn list(gid_index: Option<u8>) -> (Vec<Port>, Vec<String>) {
    let (mut ports, mut complaints, mut count) = (Vec::new(), Vec::new(), 0);
    // SAFETY: the list has `count` devices, which stay valid until it is freed.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return (ports, complaints);
        }
        for &device in std::slice::from_raw_parts(list, count as usize) {
            let name = text(ibv_get_device_name(device));
            let is_iwarp = (*device).transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP;
            let context = Owned::new(ibv_open_device(device), ibv_close_device);
            match context.and_then(|context| ports_of(&name, is_iwarp, &Arc::new(context), gid_index)) {
                Ok(found) => ports.extend(found),
                Err(cause) => complaints.push(format!("{name} cannot be opened ({cause})")),
            }
        }
        ibv_free_device_list(list);
    }
    (ports, complaints)
}

/// # Safety
/// `string` is a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

fn sysfs(device: &str, file: &str) -> Option<String> {
    Some(read_to_string(format!("/sys/class/infiniband/{device}/{file}")).ok()?.trim().into())
}

fn ports_of(
    name: &str,
    is_iwarp: bool,
    context: &Arc<Owned<ibv_context>>,
    gid_index: Option<u8>,
) -> io::Result<Vec<Port>> {
    // SAFETY: the attributes are plain integers with a C string, and the context is open.
    let (device, firmware) = unsafe {
        let mut device: ibv_device_attr = zeroed();
        check(ibv_query_device(context.raw, &mut device))?;
        (device, text(device.fw_ver.as_ptr()))
    };
    let describe = |number: u8| {
        let link = context.query_port(number)?;
        let ethernet = link.link_layer == ETHERNET;
        let entry = |index: u8| {
            let kind = sysfs(name, &format!("ports/{number}/gid_attrs/types/{index}"));
            Some((index, gid_at(context, number, index)?, kind.is_some_and(|kind| kind.contains("v2"))))
        };
        let gid = match gid_index {
            Some(index) => entry(index),
            None if ethernet => best_gid((0..=u8::MAX).take(link.gid_tbl_len as usize).filter_map(entry)),
            None => entry(0),
        };
        let rate = sysfs(name, &format!("ports/{number}/rate"));
        let facts = RdmaPort {
            device: name.into(),
            number,
            active: link.state == ibv_port_state::IBV_PORT_ACTIVE,
            link_layer: if is_iwarp {
                IWARP
            } else if ethernet {
                "Ethernet"
            } else {
                "InfiniBand"
            }
            .into(),
            gbit_per_s: rate.and_then(|rate| rate.split(' ').next()?.parse().ok()),
            mtu: 128 << link.active_mtu.min(5),
            gid_index: gid.map(|gid| gid.0),
            gid: gid.map(|gid| gid.1),
            firmware: firmware.clone(),
            numa_node: sysfs(name, "device/numa_node").and_then(|node| node.parse().ok()),
            // Only the kernel's software devices name the network interface that they sit on.
            software: sysfs(name, "parent").is_some(),
            shared_receive_queue: device.max_srq > 0 && device.max_srq_wr > 0,
        };
        Ok(Port { facts, context: context.clone(), device, link })
    };
    (1..=device.phys_port_cnt).map(describe).collect()
}

/// `None` for a hole in the table.
fn gid_at(context: &Owned<ibv_context>, port: u8, index: u8) -> Option<Ipv6Addr> {
    let mut gid = ibv_gid { raw: [0; 16] };
    // SAFETY: the context is open, and any bytes are a GID.
    let address = unsafe {
        check(ibv_query_gid(context.raw, port, index.into(), &mut gid)).ok()?;
        Ipv6Addr::from(gid.raw)
    };
    (address.to_bits() as u64 != 0).then_some(address)
}

/// RoCE v2 before v1; then IPv4, global IPv6, and link-local last, since it is not routed.
fn best_gid(entries: impl Iterator<Item = (u8, Ipv6Addr, bool)>) -> Option<(u8, Ipv6Addr, bool)> {
    entries.min_by_key(|&(_, gid, v2)| {
        let ipv4 = gid.to_ipv4_mapped();
        let link_local = gid.is_unicast_link_local() || ipv4.is_some_and(|ip| ip.is_link_local());
        (link_local, !v2, ipv4.is_none())
    })
}

/// Less is better. Ethernet as fast as the InfiniBand beside it often leads to storage.
pub fn preference(port: &RdmaPort) -> (bool, Reverse<u32>, bool) {
    (port.software, Reverse(port.gbit_per_s.unwrap_or(0.0) as u32), port.link_layer == "Ethernet")
}

/// The indices of the ports that may be used, best first, or why there is none.
fn usable(
    ports: &[&RdmaPort],
    mut complaints: Vec<String>,
    settings: &Settings,
) -> Result<Vec<usize>, String> {
    let is_called = |port: &RdmaPort, (name, number): &(String, Option<u8>)| {
        *name == port.device && number.is_none_or(|number| number == port.number)
    };
    let works = |port: &RdmaPort| {
        port.shared_receive_queue && port.active && port.gid.is_some() && port.link_layer != IWARP
    };
    let mut usable = Vec::from_iter((0..ports.len()).filter(|&index| works(ports[index])));
    usable.sort_by_key(|&index| preference(ports[index]));
    // Each name stands for one port, which must work.
    let best_of = |name| usable.iter().copied().find(|&index| is_called(ports[index], name));
    let failed = settings.device.iter().find(|name| best_of(name).is_none());
    if failed.is_none() && !usable.is_empty() {
        let named = BTreeSet::from_iter(settings.device.iter().filter_map(best_of));
        return Ok(if named.is_empty() { usable } else { named.into_iter().collect() });
    }
    if ports.is_empty() && complaints.is_empty() {
        return Err("this host has no RDMA device. Check that `ibv_devices` lists one, or use the transport auto, shm or mpi.".into());
    }
    let candidates = || ports.iter().filter(|port| failed.is_none_or(|name| is_called(port, name)));
    if let (Some((name, number)), None) = (failed, candidates().next()) {
        let number = number.map_or(String::new(), |number| format!(":{number}"));
        complaints.extend(ports.iter().map(|port| port.name()));
        let known = complaints.join(", ");
        return Err(format!(
            "there is no RDMA device {name}{number}. This host has: {known}. Name one of those, or none."
        ));
    }
    complaints.extend(candidates().map(|port| match (port.active, settings.gid_index) {
        _ if port.link_layer == IWARP => {
            format!("{} is iWARP (use another device, or the transport mpi)", port.name())
        }
        _ if !port.shared_receive_queue => {
            format!("{} has no shared receive queue (use another device, or the transport mpi)", port.name())
        }
        (false, _) => {
            format!("{} is down (check its cable, its interface and the subnet manager)", port.name())
        }
        (true, Some(index)) => {
            format!("{} has no GID at index {index} (pick one from `ibv_devinfo -v`, or none)", port.name())
        }
        (true, None) => format!("{} has no GID (give its interface an address)", port.name()),
    }));
    Err(format!("no RDMA port is usable: {}.", complaints.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, active: bool, rate: f64, software: bool) -> RdmaPort {
        RdmaPort {
            device: device.into(),
            number: 1,
            active,
            link_layer: "Ethernet".into(),
            gbit_per_s: Some(rate),
            mtu: 1024,
            gid_index: Some(0),
            gid: Some(Ipv6Addr::LOCALHOST),
            firmware: String::new(),
            numa_node: None,
            software,
            shared_receive_queue: true,
        }
    }

    #[test]
    fn the_fastest_usable_port_comes_first_unless_one_is_named() {
        let ports = [
            port("down", false, 400.0, false),
            port("soft", true, 200.0, true),
            port("slow", true, 25.0, false),
            port("fast", true, 100.0, false),
            RdmaPort { link_layer: "InfiniBand".into(), ..port("ib", true, 100.0, false) },
            RdmaPort { shared_receive_queue: false, ..port("plain", true, 400.0, false) },
        ];
        let pick = |names: Option<&str>| {
            let device =
                names.iter().flat_map(|names| names.split(',')).map(|name| (name.into(), None)).collect();
            let settings = Settings { device, ..Settings::default() };
            usable(&ports.each_ref(), Vec::new(), &settings)
        };
        assert_eq!(pick(None), Ok(vec![4, 3, 2, 1]));
        assert_eq!(pick(Some("soft")), Ok(vec![1]));
        assert_eq!(pick(Some("fast,slow,fast")), Ok(vec![2, 3]));
        assert!(pick(Some("fast,down")).unwrap_err().contains("down:1 is down"));
        assert!(pick(Some("plain")).unwrap_err().contains("plain:1 has no shared receive queue"));
        assert!(pick(Some("down")).unwrap_err().contains("down:1 is down"));
        assert!(pick(Some("typo")).unwrap_err().contains("has: down:1, soft:1, slow:1, fast:1"));
    }

    #[test]
    fn omni_path_is_known_by_name() {
        let known = ["hfi1_0", "opap94s0", "mlx5_0", "ibp94s0"]
            .map(|name| port(name, true, 100.0, false).is_omni_path());
        assert_eq!(known, [true, true, false, false]);
    }

    #[test]
    fn gids_are_preferred_in_order() {
        let mut table = vec![
            (0, "fe80::1", false),
            (1, "fe80::1", true),
            (2, "::ffff:192.0.2.1", false),
            (5, "2001:db8::1", true),
            (7, "::ffff:192.0.2.1", true),
        ];
        while let Some(&(expected, ..)) = table.last() {
            let entries = table.iter().map(|&(index, gid, v2)| (index, gid.parse().unwrap(), v2));
            assert_eq!(best_gid(entries).unwrap().0, expected);
            table.pop();
        }
    }
}
