//! The `STRICT_VERBS_*` variables, which the crate's documentation describes.

use crate::{device::Kind, hosts::Placement};
use std::{env, str::FromStr, sync::LazyLock, time::Duration};

pub struct Settings {
    pub seed: u64,
    pub max_qp_wr: u32,
    pub max_srq_wr: u32,
    pub max_cqe: i32,
    pub max_sge: u32,
    pub max_msg_sz: u32,
    pub max_inline: u32,
    pub grant_inline: u32,
    pub max_qp: Option<i32>,
    pub pkeys: Vec<u16>,
    pub grh_required: bool,
    pub decoys: Vec<Kind>,
    pub read_depth: u8,
    /// As an `ibv_mtu` code.
    pub mtu: u32,
    pub switch_mtu: u32,
    pub hide_us: u64,
    pub pin_limit: u64,
    pub refuse_from: u64,
    pub atomics: bool,
    pub allow_rnr: bool,
    pub hosts: u16,
    pub placement: Placement,
    pub down_time: Option<Duration>,
    pub flip_byte: bool,
    pub signal_passes: bool,
    pub repeat: usize,
    pub stray_completion: bool,
    pub events: Vec<u32>,
    pub event_port: i32,
    pub counts: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    seed: number("SEED", 1),
    max_qp_wr: number("MAX_QP_WR", 4),
    max_srq_wr: number("MAX_SRQ_WR", 64),
    max_cqe: number("MAX_CQE", 65536),
    max_sge: number("MAX_SGE", 2),
    max_msg_sz: number("MAX_MSG_SZ", 1024),
    max_inline: number("MAX_INLINE", 60),
    grant_inline: number("GRANT_INLINE", u32::MAX),
    max_qp: Some(number("MAX_QP", 0)).filter(|&limit| limit > 0),
    pkeys: list("PKEYS", "ffff", |key| u16::from_str_radix(key, 16).ok()),
    grh_required: number("GRH_REQUIRED", 0) != 0,
    decoys: list("DECOYS", "", |name| {
        [Kind::NoSrq, Kind::Ethernet, Kind::Iwarp, Kind::Twin]
            .into_iter()
            .find(|kind| kind.name().to_str() == Ok(name))
    }),
    read_depth: number("READ_DEPTH", 2),
    mtu: match number("MTU", 1024u32) {
        bytes @ (256 | 512 | 1024 | 2048 | 4096) => bytes.ilog2() - 7,
        _ => violation!("STRICT_VERBS_MTU must be a power of two from 256 to 4096"),
    },
    switch_mtu: number("SWITCH_MTU", 4096),
    hide_us: number("HIDE_US", 3000),
    pin_limit: number("PIN_LIMIT", u64::MAX),
    refuse_from: number("REFUSE_FROM", u64::MAX),
    atomics: number("ATOMICS", 1) != 0,
    allow_rnr: number("ALLOW_RNR", 0) != 0,
    hosts: number("HOSTS", 0),
    placement: match env::var("STRICT_VERBS_PLACEMENT").as_deref() {
        Ok("even") | Err(_) => Placement::Even,
        Ok("uneven") => Placement::Uneven,
        Ok("round-robin") => Placement::RoundRobin,
        Ok(_) => violation!("STRICT_VERBS_PLACEMENT must be even, uneven or round-robin"),
    },
    down_time: Some(Duration::from_millis(number("DOWN_MS", 0))).filter(|time| !time.is_zero()),
    flip_byte: number("FLIP_BYTE", 0) != 0,
    signal_passes: number("SIGNAL_PASSES", 0) != 0,
    repeat: number("REPEAT", 0),
    stray_completion: number("STRAY_COMPLETION", 0) != 0,
    events: list("EVENTS", "", |kind| kind.parse().ok()),
    event_port: number("EVENT_PORT", 1),
    counts: number("COUNTS", 0) != 0,
});

fn list<T>(name: &str, default: &str, parse: impl Fn(&str) -> Option<T>) -> Vec<T> {
    let text = env::var(format!("STRICT_VERBS_{name}")).unwrap_or(default.into());
    let item = |item| parse(item).unwrap_or_else(|| violation!("STRICT_VERBS_{name} cannot hold {item:?}"));
    text.split_terminator(',').map(item).collect()
}

fn number<T: FromStr>(name: &str, default: T) -> T {
    let Some(text) = env::var_os(format!("STRICT_VERBS_{name}")) else {
        return default;
    };
    let value = text.to_str().and_then(|text| text.parse().ok());
    value.unwrap_or_else(|| violation!("STRICT_VERBS_{name}={text:?} is not a number in range"))
}
