//! Which of its port's partitions a connection is in.

use rdma_sys::ibv_query_pkey;

use super::ports::Port;

/// The bit of a key that marks a full member. The rest names the partition, or is 0 in an empty entry.
const FULL: u16 = 0x8000;
const DEFAULT: u16 = 0xffff;

/// An index in the port's table: of the partition with this key if one is given, and a full member if any is.
pub fn choose(port: &Port, key: Option<u16>) -> Result<u16, String> {
    let entries = (0..port.link.pkey_tbl_len).filter_map(|index| Some((index, entry(port, index)?)));
    let wanted =
        entries.filter(|&(_, entry)| entry & !FULL != 0 && key.is_none_or(|key| is_same(key, entry)));
    let mut limited = None;
    for (index, entry) in wanted {
        if entry & FULL != 0 {
            return Ok(index);
        }
        limited.get_or_insert(index);
    }
    match (limited, key) {
        (None, Some(key)) => {
            Err(format!("{} is not in partition {key:#x}. Correct or unset SPMD_PKEY.", port.facts.device))
        }
        _ => Ok(limited.unwrap_or(0)),
    }
}

/// The key at an index that [`choose`] gave. Some devices have no table.
pub fn key_at(port: &Port, index: u16) -> u16 {
    entry(port, index).unwrap_or(DEFAULT)
}

/// Why ports with these keys would drop each other's packets, if they would.
pub fn conflict(own: u16, theirs: u16) -> Option<String> {
    if !is_same(own, theirs) {
        return Some(format!("this port is in partition {own:#x} and that rank's in {theirs:#x}"));
    }
    ((own | theirs) & FULL == 0).then(|| format!("both ports are limited members of partition {own:#x}"))
}

fn is_same(one: u16, other: u16) -> bool {
    (one ^ other) & !FULL == 0
}

fn entry(port: &Port, index: u16) -> Option<u16> {
    let mut entry = 0;
    // SAFETY: the context is open, and the call checks the index.
    let code = unsafe { ibv_query_pkey(port.context.raw, port.facts.number, index.into(), &mut entry) };
    (code == 0).then_some(u16::from_be(entry))
}

#[cfg(test)]
mod tests {
    #[test]
    fn ports_talk_within_a_partition_if_one_is_a_full_member() {
        for (own, theirs, talk) in
            [(0xffff, 0xffff, true), (2, 0x8002, true), (2, 2, false), (0x8001, 0x8002, false)]
        {
            assert_eq!(super::conflict(own, theirs).is_none(), talk, "{own:#x} {theirs:#x}");
        }
    }
}
