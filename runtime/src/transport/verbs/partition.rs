//! Which of its port's partitions a connection is in.

use rdma_sys::ibv_query_pkey;

use super::ports::Port;

/// The index in the port's table of the partition with this key, or else of the default one.
pub fn choose(port: &Port, key: Option<u16>) -> Result<u16, String> {
    key.map_or(Ok(0), |key| {
        let name = &port.facts.device;
        index_of(port, key)
            .ok_or_else(|| format!("{name} is not in partition {key:#x}. Correct or unset SPMD_PKEY."))
    })
}

/// Where the port's table has this partition, whether as a full or a limited member.
fn index_of(port: &Port, key: u16) -> Option<u16> {
    (0..port.link.pkey_tbl_len).find(|&index| {
        let mut entry = 0;
        // SAFETY: the context is open and the index is inside the table.
        let code = unsafe { ibv_query_pkey(port.context.raw, port.facts.number, index.into(), &mut entry) };
        code == 0 && (u16::from_be(entry) ^ key) & 0x7fff == 0
    })
}
