//! Discovery on sysfs trees shaped like real machines, and the system call on software events.

use std::hint::black_box;
use std::path::Path;
use std::{fs, io};

use perf_event::events::Software;
use spmd_harness::scratch;

use super::memory::Direction::{self, Read, Write};
use super::memory::discover;
use super::perf::{Interval, refusal};
use super::process::encodings;
use super::sysfs::Encoding;
use super::{CpuEvent, MemoryTraffic, ProcessCounter};
use crate::platform::{Family, family_in};

const PERF_TYPE_SOFTWARE: u32 = 1;
const EVENT_AND_UMASK: &str = "format/event config:0-7 format/umask config:8-15";

/// `files` alternates paths and contents. A later file replaces an earlier one.
fn pmu(devices: &Path, name: &str, number: u32, files: &str) {
    let files = format!("type {number} {files}");
    for pair in files.split_whitespace().collect::<Vec<_>>().chunks(2) {
        let path = devices.join(name).join(pair[0]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{}\n", pair[1])).unwrap();
    }
}

/// The files of an event that counts 64 bytes, as Intel's driver writes them.
fn event(name: &str, terms: &str) -> String {
    format!(" events/{name} {terms} events/{name}.scale 6.103515625e-5 events/{name}.unit MiB ")
}

fn desktop() -> String {
    let events = event("data_reads", "event=0x01") + &event("data_writes", "event=0x02");
    format!("cpumask 0 format/event config:0-7 {events} {}", event("gt_requests", "event=0x03"))
}

/// The type, CPU, direction and `config` of each source. All must count 64 bytes.
fn found(devices: &Path) -> Vec<(u32, usize, Direction, u64)> {
    let sources = discover(devices, Family::Other).unwrap();
    assert!(sources.iter().all(|source| source.bytes_per_count == 64.0), "{sources:?}");
    sources.iter().map(|s| (s.event.pmu_type, s.cpu, s.direction, s.event.config[0])).collect()
}

#[test]
fn an_intel_desktop_has_one_controller() {
    let devices = scratch();
    pmu(devices.path(), "uncore_imc", 12, &desktop());
    pmu(devices.path(), "uncore_cbox_0", 13, &format!("cpumask 0 {EVENT_AND_UMASK}"));
    assert_eq!(found(devices.path()), [(12, 0, Read, 1), (12, 0, Write, 2)]);
}

#[test]
fn a_recent_desktop_has_free_running_counters() {
    let devices = scratch();
    let events = event("data_read", "event=0xff,umask=0x20") + &event("data_write", "event=0xff,umask=0x30");
    for unit in 0..2 {
        let files = format!("cpumask 0 {EVENT_AND_UMASK}");
        pmu(devices.path(), &format!("uncore_imc_{unit}"), 10 + unit, &files);
        pmu(devices.path(), &format!("uncore_imc_free_running_{unit}"), 20 + unit, &(files + &events));
    }
    let expected = [20, 21].map(|unit| [(unit, 0, Read, 0x20ff), (unit, 0, Write, 0x30ff)]);
    assert_eq!(found(devices.path()), expected.concat());
}

#[test]
fn a_xeon_is_counted_once_on_every_channel_of_both_sockets() {
    let devices = scratch();
    let files = format!("cpumask 0,28 {EVENT_AND_UMASK} format/edge config:18")
        + &event("cas_count_read", "event=0x04,umask=0x03")
        + &event("cas_count_write", "event=0x04,umask=0x0c");
    let mut expected = Vec::new();
    for channel in 0..8 {
        pmu(devices.path(), &format!("uncore_imc_{channel}"), 30 + channel, &files);
        for (direction, config) in [(Read, 0x0304), (Write, 0x0c04)] {
            expected.extend([0, 28].map(|cpu| (30 + channel, cpu, direction, config)));
        }
    }
    let same_traffic = event("data_read", "event=0xff") + &event("data_write", "event=0xff");
    let same_traffic = format!("cpumask 0,28 {EVENT_AND_UMASK} {same_traffic}");
    pmu(devices.path(), "uncore_imc_free_running_0", 50, &same_traffic);
    assert_eq!(found(devices.path()), expected);
}

#[test]
fn both_halves_of_a_channel_are_counted() {
    let devices = scratch();
    let mut files = format!("cpumask 0 {EVENT_AND_UMASK}");
    for half in 0..2 {
        files += &event(&format!("cas_count_read_sch{half}"), &format!("event={},umask=0xcf", 5 + half));
        files += &event(&format!("cas_count_write_sch{half}"), &format!("event={},umask=0xf0", 5 + half));
    }
    pmu(devices.path(), "uncore_imc_0", 9, &files);
    let expected = [(9, 0, Read, 0xcf05), (9, 0, Write, 0xf005), (9, 0, Read, 0xcf06), (9, 0, Write, 0xf006)];
    assert_eq!(found(devices.path()), expected);
}

#[test]
fn the_cpu_corrects_what_the_kernel_names() {
    let family = |vendor, family, model| {
        let text =
            format!("processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n");
        family_in(&procfs::FromRead::from_read(text.as_bytes()).unwrap())
    };
    let (devices, unit) = (scratch(), format!("cpumask 0 {EVENT_AND_UMASK}"));
    let names =
        event("cas_count_read", "event=5,umask=0xcf") + &event("cas_count_write", "event=5,umask=0xf0");
    pmu(devices.path(), "uncore_imc_0", 9, &(unit.clone() + &names));
    let reads = |model| {
        let sources = discover(devices.path(), family("GenuineIntel", 6, model)).unwrap();
        Vec::from_iter(
            sources
                .iter()
                .filter(|s| s.direction == Read)
                .map(|s| (s.event.pmu_type, s.event.config[0], s.bytes_per_count)),
        )
    };
    assert_eq!(reads(173), [(9, 0xcf05, 64.0), (9, 0xcf06, 64.0)]);
    pmu(devices.path(), "uncore_hbm_0", 10, &unit);
    assert_eq!(reads(143), [(9, 0xcf05, 64.0), (10, 0xcf05, 32.0)]);
    let misses = encodings(devices.path(), family("AuthenticAMD", 25, 1), CpuEvent::CacheMisses).unwrap();
    assert_eq!(misses, [Encoding { pmu_type: 4, config: [0x4843, 0, 0] }]);
}

#[test]
fn hbm_is_counted_without_its_name_and_never_left_out() {
    let (devices, unit) = (scratch(), format!("cpumask 0 {EVENT_AND_UMASK}"));
    let names =
        event("cas_count_read", "event=5,umask=0xcf") + &event("cas_count_write", "event=5,umask=0xf0");
    pmu(devices.path(), "uncore_imc_0", 9, &(unit.clone() + &names));
    let units = |model: u32, name: &str| {
        let text = format!(
            "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: {model}\nmodel name\t: {name}\n"
        );
        let sources =
            discover(devices.path(), family_in(&procfs::FromRead::from_read(text.as_bytes()).unwrap()));
        sources.map(|all| Vec::from_iter(all.iter().step_by(2).map(|source| source.event.pmu_type)))
    };
    let max = "Intel(R) Xeon(R) CPU Max 9480";
    assert!(units(143, max).unwrap_err().contains("has HBM"));
    assert_eq!(units(143, "Intel(R) Xeon(R) Platinum 8480+").unwrap(), [9]);
    pmu(devices.path(), "uncore_type_14_0", 10, &unit);
    assert_eq!((units(143, max).unwrap(), units(207, "Emerald Rapids").unwrap()), (vec![9, 10], vec![9]));
}

#[test]
fn an_amd_server_has_a_unit_for_each_channel_and_no_named_events() {
    let devices = scratch();
    pmu(devices.path(), "amd_df", 11, "cpumask 0,96 format/event config:0-7,32-37");
    for channel in 0..24 {
        let files =
            format!("cpumask {} format/event config:0-7 format/rdwrmask config:8-9", channel / 12 * 96);
        pmu(devices.path(), &format!("amd_umc_{channel}"), 20 + channel, &files);
    }
    let mut sources = found(devices.path());
    sources.sort_by_key(|source| source.0);
    let both =
        |n: u32| [(Read, 0x10a), (Write, 0x20a)].map(|(way, c)| (20 + n, n as usize / 12 * 96, way, c));
    assert_eq!(sources, Vec::from_iter((0..24).flat_map(both)));
}

#[test]
fn a_machine_with_none_says_so() {
    let devices = scratch();
    pmu(devices.path(), "software", 1, "");
    pmu(devices.path(), "msr", 7, "events/tsc event=0x00 format/event config:0-63");
    for folder in [devices.path(), &devices.path().join("absent")] {
        let reason = MemoryTraffic::open_in(folder).err().unwrap();
        assert!(reason.contains("no memory controller counters") && reason.contains("amd_uncore"));
    }
}

#[test]
fn split_fields_flags_and_other_units_are_understood() {
    let devices = scratch();
    let files = desktop()
        + "cpumask 2-3 format/umask config:8-15,32-55 format/edge config:18 format/filter config1:4-7
           events/data_reads event=4,umask=0x1cf,edge,filter=10
           events/data_reads.scale 32 events/data_reads.unit bytes";
    pmu(devices.path(), "uncore_imc", 12, &files);
    let sources = discover(devices.path(), Family::Other).unwrap();
    assert_eq!(sources[0].event.config, [0x1_0004_cf04, 0xa0, 0]);
    assert_eq!((sources[0].bytes_per_count, sources[0].cpu, sources[1].cpu), (32.0, 2, 3));
}

#[test]
fn a_description_that_makes_no_sense_is_refused() {
    for (damage, reason) in [
        ("type x", "`x` in"),
        ("cpumask all", "uncore_imc/cpumask"),
        ("format/event config:60-64", "format/event"),
        ("events/data_reads event=0x100", "`event=0x100` does not fit"),
        ("events/data_reads umask=1", "format/umask is missing"),
        ("events/data_reads.scale nan", "data_reads.scale"),
        ("events/data_writes.unit Joules", "`Joules`"),
    ] {
        let devices = scratch();
        pmu(devices.path(), "uncore_imc", 12, &(desktop() + damage));
        let error = discover(devices.path(), Family::Other).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_hybrid_cpu_is_counted_on_each_kind_of_core() {
    let devices = scratch();
    let configs = |event| {
        Vec::from_iter(encodings(devices.path(), Family::Other, event).unwrap().iter().map(|e| e.config[0]))
    };
    pmu(devices.path(), "cpu_core", 4, "cpus 0-15");
    assert_eq!(
        [CpuEvent::Cycles, CpuEvent::Instructions, CpuEvent::CacheMisses].map(configs),
        [[0], [1], [3]]
    );
    pmu(devices.path(), "cpu_atom", 10, "cpus 16-23");
    assert_eq!(configs(CpuEvent::Instructions), [10 << 32 | 1, 4 << 32 | 1]);
}

#[test]
fn counts_are_scaled_only_for_time_that_nothing_counted() {
    let seen = |count, running_ns| Interval { count, enabled_ns: 100, running_ns };
    assert_eq!(seen(50, 100).scaled(), Some(50.0));
    assert_eq!(seen(50, 25).scaled(), Some(200.0));
    assert_eq!(seen(0, 0).scaled(), None);
    assert_eq!((seen(50, 75) + seen(10, 25)).scaled(), Some(60.0));
    assert_eq!((seen(50, 100) + seen(0, 0)).scaled(), Some(50.0));
    assert_eq!((seen(50, 25) + seen(10, 25)).scaled(), Some(120.0));
}

#[test]
fn a_refusal_names_its_remedy() {
    let reason = |code| refusal(&io::Error::from_raw_os_error(code), 0);
    assert!(reason(libc::EACCES).contains("perf_event_paranoid=0"));
    assert!(reason(libc::ENOENT).contains("no such hardware counter"));
}

/// Whether the kernel lets this user count is up to the machine, so both outcomes are checked.
fn permitted<T>(opened: Result<T, String>) -> Option<T> {
    opened
        .inspect_err(|reason| {
            assert!(reason.contains("no permission"), "{reason}");
            println!("only the refusal was checked: {reason}");
        })
        .ok()
}

#[test]
fn the_kernel_counts_this_threads_page_faults() {
    let faults = Encoding { pmu_type: PERF_TYPE_SOFTWARE, config: [Software::PAGE_FAULTS.into(), 0, 0] };
    let Some(mut counter) = permitted(ProcessCounter::open_all(&[faults])) else { return };
    // So large that the allocator maps fresh pages, and at least 16 even if they are huge.
    black_box(vec![1_u8; 64 << 20]);
    let (busy, idle) = (counter.lap().unwrap().unwrap(), counter.lap().unwrap().unwrap());
    assert!(busy >= 16.0 && idle < busy, "{busy}, {idle}");
}

#[test]
fn the_kernel_counts_for_a_controller_made_of_software_events() {
    let devices = scratch();
    let (clock, nothing) = (u64::from(Software::CPU_CLOCK), u64::from(Software::DUMMY));
    let cpu = rustix::thread::sched_getcpu();
    let files = format!("cpumask {cpu} events/data_reads event={clock} events/data_writes event={nothing}");
    pmu(devices.path(), "uncore_imc", PERF_TYPE_SOFTWARE, &(desktop() + &files));
    let Some(mut traffic) = permitted(MemoryTraffic::open_in(devices.path())) else { return };
    let (first, second) = (traffic.read().unwrap(), traffic.read().unwrap());
    assert!(0.0 < first.read_bytes && first.read_bytes < second.read_bytes, "{first:?}, {second:?}");
    assert_eq!(second.write_bytes, 0.0);
}
