//! The process's one NIC: its state, under one lock, and the thread that drives it.

use crate::completion::{CompletionQueue, ReceiveQueue};
use crate::events::Events;
use crate::memory::Memory;
use crate::outage::Outage;
use crate::queue_pair::QueuePair;
use crate::responder::answer;
use crate::settings::SETTINGS;
use crate::wire::{self, DONE, GONE, Packet, Wire};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixDatagram;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

macro_rules! counts {
    ($($name:ident)*) => {
        /// The crate's documentation says what they count.
        #[derive(Default, PartialEq)]
        pub struct Counts {
            $(pub $name: u64,)*
        }

        impl std::fmt::Display for Counts {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                $(write!(f, " {}={}", stringify!($name), self.$name)?;)*
                Ok(())
            }
        }
    };
}

counts!(send write read fetch_add cmp_swap signalled registrations bytes doorbells queue_pairs most_posted most_unread most_pinned relaxed);

/// What all queue pairs use.
pub struct Shared {
    pub wire: Wire,
    pub memory: Memory,
    pub cqs: BTreeMap<u32, CompletionQueue>,
    pub srqs: BTreeMap<u32, ReceiveQueue>,
    pub counts: Counts,
    pub events: Events,
    pub outage: Outage,
    pub random: fastrand::Rng,
    alarm: Option<Instant>,
}

impl Shared {
    /// Mostly now, sometimes after microseconds, rarely after up to a millisecond.
    pub fn a_little_later(&mut self) -> Instant {
        let longest = match self.random.u8(..) {
            0 => 1000,
            1..64 => 40,
            _ => 0,
        };
        Instant::now() + Duration::from_micros(self.random.u64(..=longest))
    }

    /// Whether the time has come. If not, the NIC will wake for it.
    pub fn has_come(&mut self, time: Instant) -> bool {
        let come = time <= Instant::now();
        if !come {
            self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
        }
        come
    }

    pub fn cq(&mut self, handle: u32) -> &mut CompletionQueue {
        self.cqs.get_mut(&handle).unwrap_or_else(|| violation!("use of a destroyed CQ"))
    }

    pub fn srq(&mut self, handle: u32) -> &mut ReceiveQueue {
        self.srqs.get_mut(&handle).unwrap_or_else(|| violation!("use of a destroyed SRQ"))
    }
}

pub struct Nic {
    pub shared: Shared,
    pub qps: BTreeMap<u32, QueuePair>,
    pub destroyed_qps: BTreeSet<u32>,
    last_handle: u32,
    doorbell_rung: bool,
}

static NIC: LazyLock<Mutex<Nic>> = LazyLock::new(|| {
    let wire = Wire::join();
    let lid = wire.lid;
    let shared = Shared {
        wire,
        memory: Memory::default(),
        cqs: BTreeMap::new(),
        srqs: BTreeMap::new(),
        counts: Counts::default(),
        events: Events::default(),
        outage: Outage::Ahead,
        random: fastrand::Rng::with_seed(SETTINGS.seed ^ (u64::from(lid) << 48)),
        alarm: None,
    };
    std::thread::spawn(|| {
        let _ = std::panic::catch_unwind(run);
        violation!("the NIC's thread panicked")
    });
    Mutex::new(Nic {
        shared,
        qps: BTreeMap::new(),
        destroyed_qps: BTreeSet::new(),
        // Numbers differ between NICs, so that using another rank's key or QP number shows.
        last_handle: u32::from(lid) << 16,
        doorbell_rung: false,
    })
});

/// The program's end, and the NIC's.
static DOORBELL: LazyLock<(UnixDatagram, UnixDatagram)> =
    LazyLock::new(|| UnixDatagram::pair().expect("a socket pair"));

pub fn nic() -> MutexGuard<'static, Nic> {
    NIC.lock().unwrap_or_else(|_| violation!("the NIC's thread panicked"))
}

/// Releases the NIC and wakes its thread.
pub fn ring_doorbell(mut nic: MutexGuard<Nic>) {
    let already_rung = std::mem::replace(&mut nic.doorbell_rung, true);
    drop(nic);
    if !already_rung {
        DOORBELL.0.send(&[0]).expect("ringing the doorbell");
    }
}

fn run() {
    // SAFETY: sets this thread's timer slack, whose default of 50 us would swamp the short delays.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 5000 as libc::c_ulong) };
    let mut polled = vec![wire::interest(&DOORBELL.1, libc::POLLIN)];
    loop {
        let mut nic = nic();
        if polled[0].revents != 0 {
            DOORBELL.1.recv(&mut [0]).expect("hearing the doorbell");
            nic.doorbell_rung = false;
        }
        if !nic.shared.is_port_down() {
            nic.shared.wire.receive(&polled).into_iter().for_each(|packet| nic.route(packet));
        }
        let Nic { shared, qps, .. } = &mut *nic;
        for qp in qps.values_mut() {
            qp.advance_sends(shared);
            qp.serve(shared);
        }
        polled = vec![wire::interest(&DOORBELL.1, libc::POLLIN)];
        if !shared.is_port_down() {
            // Under the lock, so that a program can't see a message and exit before it is acknowledged.
            shared.wire.flush();
            polled.extend(shared.wire.interests());
        }
        let alarm = shared.alarm.take();
        drop(nic);
        wire::wait(&mut polled, alarm.map(|time| time.saturating_duration_since(Instant::now())));
    }
}

impl Nic {
    pub fn new_handle(&mut self) -> u32 {
        self.last_handle += 1;
        self.last_handle
    }

    pub fn qp(&mut self, number: u32) -> (&mut QueuePair, &mut Shared) {
        let qp = self.qps.get_mut(&number).unwrap_or_else(|| violation!("use of a destroyed QP"));
        (qp, &mut self.shared)
    }

    fn route(&mut self, packet: Packet) {
        let number = packet.header.to_qp;
        match (self.qps.get_mut(&number), packet.header.opcode) {
            (Some(qp), DONE | GONE) => qp.take_answer(packet),
            (Some(_), _) if packet.header.length.min(128 << packet.header.mtu) > SETTINGS.switch_mtu => {
                answer(&mut self.shared, &packet.header, GONE, &[])
            }
            (Some(qp), _) => qp.take_request(packet),
            (None, DONE | GONE) => {}
            (None, _) => {
                require!(
                    self.destroyed_qps.contains(&number),
                    "a request for QP {number}, which never existed"
                );
                answer(&mut self.shared, &packet.header, GONE, &[]);
            }
        }
    }
}
